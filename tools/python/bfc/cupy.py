"""bfc as CuPy's allocator."""

import gc
import threading
from typing import Any, ClassVar

import cupy

from bfc import _errors
from bfc._allocator import configure
from bfc._native import library
from bfc._options import Value, join

__all__ = ["OutOfMemoryError", "install"]

# The handles cudaStreamLegacy and cudaStreamPerThread.
_LEGACY_STREAM = 1
_PER_THREAD_STREAM = 2

# vars(_thread) is a different object on each thread, and serves as the thread's identity. Thread ids will not do,
# because they are reused.
_thread = threading.local()


class OutOfMemoryError(_errors.OutOfMemoryError, cupy.cuda.memory.OutOfMemoryError):  # type: ignore[misc]
    """Caught as bfc's error and as CuPy's."""

    def __init__(self, message: str) -> None:
        MemoryError.__init__(self, message)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args


class _Allocation:
    """Frees a block in its stream's order, and keeps CuPy from destroying that stream until then."""

    __slots__ = ("_address", "_free", "_pool", "_thread")

    # Each allocation's stream, by the allocation's id. If the allocation held the reference itself, the garbage
    # collector could find both unreachable and destroy the stream before the block is freed on it.
    _streams: ClassVar[dict[int, Any]] = {}

    def __init__(self, pool: int, address: int, stream: Any) -> None:
        self._pool, self._address = pool, address
        self._streams[id(self)] = stream
        self._free = library().bfc_free_async
        self._thread = vars(_thread) if stream.ptr == _PER_THREAD_STREAM else None

    def __del__(self) -> None:
        kept = self._streams.pop(id(self))
        stream = kept.ptr
        # The per-thread handle means a different stream on each thread. If another thread frees the block, use the
        # legacy stream, which waits for all of them.
        if self._thread is not None and self._thread is not vars(_thread):
            stream = _LEGACY_STREAM
        self._free(self._pool, self._address, stream)


_pools: dict[int, int] = {}
_pools_lock = threading.RLock()


def _last_error() -> Exception:
    error = _errors.last_error()
    return OutOfMemoryError(str(error)) if isinstance(error, MemoryError) else error


def _open_pool(device: int) -> int:
    with _pools_lock:
        pool: int | None = library().bfc_default_allocator(device)
        if pool is None:
            raise _last_error()
        # CuPy enables peer access through the CUDA runtime, which does not cover a paged pool's memory, so grant it
        # here. Errors are ignored: they mean that the pool is not paged and needs no grant, or that the devices are not
        # peers.
        for other, peer in list(_pools.items()):
            library().bfc_grant_peer_access(pool, other)
            library().bfc_grant_peer_access(peer, device)
        _pools[device] = pool
        return pool


def _allocate(size: int) -> Any:
    device = cupy.cuda.get_device_id()
    address, allocation = 0, None
    if size != 0:
        pool = _pools.get(device) or _open_pool(device)
        stream = cupy.cuda.get_current_stream()
        address = library().bfc_try_allocate_async(pool, size, 0, stream.ptr)
        if address is None:
            # Unreachable arrays in reference cycles may hold the memory. CuPy's own pool also collects before it fails.
            gc.collect()
            address = library().bfc_allocate_async(pool, size, 0, stream.ptr)
        if address is None:
            raise _last_error()
        allocation = _Allocation(pool, address, stream)
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, size, allocation, device), 0)


def install(options: str = "", **keywords: Value) -> None:
    """Puts CuPy's arrays in each device's `bfc.default_allocator`. Earlier arrays stay where they are."""
    if text := join(options, keywords):
        configure(range(cupy.cuda.runtime.getDeviceCount()), text)
    cupy.cuda.set_allocator(_allocate)
