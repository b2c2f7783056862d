"""Real CuPy's allocation calls, on the fake driver. CuPy's runtime cannot run there, so the tests say which device
and stream are current."""

import gc
import os
import pickle
import threading
import types
import weakref

import pytest
from support import MiB, owners

import bfc

if "BFC_TEST_FAKE_DRIVER" not in os.environ:
    pytest.skip("needs the fake driver, and so CUDA's headers", allow_module_level=True)

import cupy
import fake_driver


class Stream:
    """Destroyed with its last reference, as CuPy's are."""

    def __init__(self):
        self.ptr = fake_driver.new_stream()
        weakref.finalize(self, fake_driver.destroy_stream, self.ptr)


@pytest.fixture
def current(monkeypatch):
    state = types.SimpleNamespace(device=0, stream=cupy.cuda.Stream.null)
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", lambda: 2)
    monkeypatch.setattr(cupy.cuda, "get_device_id", lambda: state.device)
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda: state.stream)
    bfc.cupy.install(limit="64MiB", max_logs=0)
    yield state
    for device in (0, 1):
        bfc.default_allocator(device).trim()
        assert bfc.default_allocator(device).stats().pool_bytes == 0


def test_an_array_and_its_views_hold_one_block(current):
    with bfc.label("grid"):
        view = cupy.ndarray((512, 512), dtype="float32")[1:]
    assert owners(bfc.default_allocator(0)) == {"grid": MiB}
    del view
    assert bfc.default_allocator(0).stats().bytes_in_use == 0
    assert cupy.cuda.alloc(0).ptr == 0


def test_a_block_goes_back_to_its_own_device_and_stream(current):
    first, second = Stream(), Stream()
    current.stream = first
    memory = cupy.cuda.alloc(8 * MiB)
    address = memory.ptr
    current.device, current.stream = 1, cupy.cuda.Stream.null
    elsewhere = cupy.cuda.alloc(MiB)
    assert (elsewhere.device_id, bfc.default_allocator(1).stats().bytes_in_use) == (1, MiB)
    del memory
    assert bfc.default_allocator(0).stats().pending_bytes == 8 * MiB

    current.device, current.stream = 0, second
    assert cupy.cuda.alloc(8 * MiB).ptr != address
    current.stream = first
    assert cupy.cuda.alloc(8 * MiB).ptr == address


def test_a_stream_lasts_until_its_blocks_are_freed(current):
    current.stream = Stream()
    memory, stream = cupy.cuda.alloc(MiB), weakref.ref(current.stream)
    current.stream = None
    assert stream() is not None
    del memory
    assert stream() is None


def test_a_stream_outlasts_an_array_in_its_own_reference_cycle(current):
    current.stream = Stream()
    cycle = [current.stream, cupy.cuda.alloc(MiB)]
    cycle.append(cycle)
    current.stream = None
    del cycle
    gc.collect()
    assert bfc.default_allocator(0).stats().bytes_in_use == 0


def test_another_threads_default_stream_is_not_taken_for_this_ones(current):
    current.stream, made = cupy.cuda.Stream.ptds, []
    thread = threading.Thread(target=lambda: made.append(cupy.cuda.alloc(8 * MiB)))
    thread.start()
    thread.join()
    address = made.pop().ptr
    other = cupy.cuda.alloc(8 * MiB)
    assert other.ptr != address
    current.stream = cupy.cuda.Stream.null
    assert cupy.cuda.alloc(8 * MiB).ptr == address


def test_a_failure_is_cupys_error_and_bfcs(current):
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError) as failure:
        cupy.cuda.alloc(65 * MiB)
    error = pickle.loads(pickle.dumps(failure.value))
    assert isinstance(error, bfc.OutOfMemoryError)
    assert error.verdict == "too_large" and error.dump_path.exists()


def test_garbage_is_collected_before_a_failure(current):
    gc.disable()
    try:
        cycle = [cupy.cuda.alloc(40 * MiB)]
        cycle.append(cycle)
        del cycle
        assert cupy.cuda.alloc(40 * MiB).ptr != 0
    finally:
        gc.enable()
