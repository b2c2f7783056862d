"""Compiles the CPU allocator against the installed PyTorch, once for each build of it."""

import ctypes
import functools
import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import torch

from bfc._native import FOLDER

_SOURCE = FOLDER / "cpu_allocator.cc"


def _compiler() -> list[str]:
    named = shlex.split(os.environ.get("CXX", ""))
    for command in [named] if named else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    raise RuntimeError(
        'bfc.torch.install(device="cpu") compiles a small file against your PyTorch, and found no C++ compiler'
        + (f" at CXX={named[0]}" if named else "; install g++, or set CXX")
    )


def _flags() -> list[str]:
    home = Path(torch.__file__).parent
    # conda keeps the headers and libraries in the environment's own folders.
    headers = [home / "include", *(parent / "include" for parent in home.parents)]
    include = next((folder for folder in headers if (folder / "c10/core/CPUAllocator.h").is_file()), None)
    if include is None:
        raise RuntimeError(f"bfc needs PyTorch's C++ headers, which are not in {headers[0]}")
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    libraries = [f"-L{home / 'lib'}", f"-L{include.parent / 'lib'}", "-lc10"]
    return ["-std=c++20", "-O2", "-shared", "-fPIC", abi, "-isystem", str(include), str(_SOURCE), *libraries]


def _compile(flags: list[str], output: Path) -> None:
    command = [*_compiler(), *flags, "-o", str(output)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise RuntimeError(
            f"bfc could not compile its CPU allocator for PyTorch {torch.__version__}:\n"
            f"{shlex.join(command)}\n{done.stderr[-4000:]}"
        )


def _cache_folder() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("BFC_CACHE") or os.path.join(cache, "bfc"), "torch-cpu").absolute()


@functools.cache
def load_cpu_shim() -> ctypes.CDLL:
    flags = _flags()
    # The cache's key covers everything that the compiled file depends on. That includes the C library, which can differ
    # between hosts that share a home folder.
    build = (torch.__version__, torch.version.git_version, os.confstr("CS_GNU_LIBC_VERSION"), flags)
    key = hashlib.sha256(repr(build).encode() + _SOURCE.read_bytes()).hexdigest()[:20]
    cached = _cache_folder() / f"{key}.so"
    try:
        return ctypes.CDLL(str(cached))
    except OSError:  # The cached file is missing or damaged, so compile it.
        pass
    try:
        cached.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=cached.parent)
    except OSError:  # With no place for a cache, each process compiles.
        scratch = tempfile.TemporaryDirectory(prefix="bfc-")
    with scratch:
        built = Path(scratch.name, cached.name)
        _compile(flags, built)
        shim = ctypes.CDLL(str(built))
        if built.parent.parent == cached.parent:
            # Publish it by an atomic rename, since all the ranks of a job get here at once.
            built.replace(cached)
    return shim
