"""Streams on the fake driver, which must be first on LD_LIBRARY_PATH."""

import ctypes

_driver = ctypes.CDLL("libcuda.so.1")
assert hasattr(_driver, "bfc_fake_cuda")


def _call(name, version, *arguments):
    function = ctypes.c_void_p()
    assert _driver.cuGetProcAddress_v2(name.encode(), ctypes.byref(function), version, ctypes.c_uint64(0), None) == 0
    assert ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * len(arguments))(function.value)(*arguments) == 0, name


def _in_context(name, version, *arguments):
    context = ctypes.c_void_p()
    _call("cuInit", 2000, 0)
    _call("cuDevicePrimaryCtxRetain", 7000, ctypes.byref(context), 0)
    _call("cuCtxPushCurrent", 4000, context)
    _call(name, version, *arguments)
    _call("cuCtxPopCurrent", 4000, ctypes.byref(context))


def new_stream():
    stream = ctypes.c_void_p()
    _in_context("cuStreamCreate", 2000, ctypes.byref(stream), 1)
    return stream.value


def destroy_stream(stream):
    _in_context("cuStreamDestroy", 4000, stream)
