"""Imported first by a process that runs an exported module. It shuts fusescope out, and replaces
the calls that need a driver: memory is the host's and launches go to the emulator. CuPy's arrays,
NVRTC and PyTorch are the real ones."""

import contextlib
import ctypes
import os
import sys
import types
from pathlib import Path

import cupy
import numpy as np

sys.modules["fusescope"] = None

driver = ctypes.CDLL(os.environ["STAND_IN_DRIVER"])
runtime = cupy.cuda.runtime
compiled_with = []
synchronisations = []


def allocate(size):
    memory = np.full(size + 256, 0xFF, np.uint8)
    start = memory.ctypes.data - memory.ctypes.data % -256
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(start, size, memory, 0), 0)


def on_host(array):
    memory = (ctypes.c_char * array.nbytes).from_address(array.data.ptr)
    return np.frombuffer(memory, array.dtype).reshape(array.shape)


def to_device(values, blocking=False):
    array = cupy.empty(values.shape, values.dtype)
    on_host(array)[...] = values
    return array


class Array(cupy.ndarray):
    def __setitem__(self, index, values):
        on_host(self)[index] = on_host(values)

    def copy(self):
        return to_device(on_host(self))


class Function:
    def __init__(self, name):
        self.name = name

    def __call__(self, grid, block, pointers, shared_mem):
        assert all(type(pointer) is np.uint64 for pointer in pointers)
        assert shared_mem <= getattr(self, "max_dynamic_shared_size_bytes", 48 * 1024)
        cells = [ctypes.c_void_p(int(pointer)) for pointer in pointers]
        arguments = (ctypes.c_void_p * len(cells))(*map(ctypes.addressof, cells))
        sizes = [(ctypes.c_uint * 3)(*each) for each in (grid, block)]
        assert driver.emulated_launch(self.name.encode(), *sizes, shared_mem, arguments) == 0


class Module:
    def __init__(self, path):
        self.cubin = Path(path).read_bytes()

    def get_function(self, name):
        assert self.cubin.startswith(b"\x7fELF") and name.encode() in self.cubin
        return Function(name)


class Anything(contextlib.AbstractContextManager):
    """A device, a stream or an event."""

    compute_capability, ptr, cuda_stream = "90", 0, 0

    def __init__(self, *arguments, **options):
        pass

    def __exit__(self, *exception):
        pass

    def record(self):
        pass

    def synchronize(self):
        synchronisations.append(self)

    def elapsed_time(self, stop):
        return float("nan")


def compile_program(program, options, real=cupy.cuda.nvrtc.compileProgram):
    compiled_with.append(options)
    real(program, options)


def gemm(*arguments):
    kinds = "PiiiiiPPiiqPiiqPPiiqiii"
    types_of = {"P": ctypes.c_void_p, "i": ctypes.c_int, "q": ctypes.c_longlong}
    typed = [types_of[kind](value) for kind, value in zip(kinds, arguments, strict=True)]
    assert driver.cublasGemmStridedBatchedEx(*typed) == 0


cupy.cuda.set_allocator(allocate)
cupy.empty, cupy.asarray, cupy.asnumpy, cupy.RawModule = Array, to_device, on_host, Module
cupy.cuda.Device = cupy.cuda.Event = cupy.cuda.ExternalStream = Anything
cupy.cuda.get_current_stream, cupy.cuda.get_elapsed_time = Anything, Anything.elapsed_time
cupy.cuda.nvrtc.compileProgram = compile_program
runtime.getDevice = lambda: 0
runtime.getDeviceProperties = lambda device: {"name": b"the emulator"}
runtime.memsetAsync = lambda address, value, size, stream: ctypes.memset(address, value, size)
runtime.memcpyAsync = lambda to, source, size, kind, stream: ctypes.memmove(to, source, size)
cupy.cuda.cublas = types.SimpleNamespace(
    create=lambda: 0,
    setMathMode=lambda handle, mode: None,
    gemmStridedBatchedEx=gemm,
    CUBLAS_GEMM_DEFAULT=-1,
    CUBLAS_COMPUTE_32F=68,
    CUBLAS_COMPUTE_64F=70,
    CUBLAS_COMPUTE_32F_FAST_TF32=77,
)


def take_cpu_tensors(kernels):
    kernels.DEVICE_TYPE = "cpu"
    kernels._current_stream = Anything
