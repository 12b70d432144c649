import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from fusescope.runtime import gpu
from fusescope.runtime.nvrtc import find_nvrtc


@pytest.fixture(params=["g++", "clang++"])
def compiler(request, monkeypatch):
    monkeypatch.setenv("CXX", request.param)
    return request.param


@pytest.fixture
def no_gpu(monkeypatch):
    """Keeps a test on the emulator even where there is a GPU."""
    monkeypatch.setenv("FUSESCOPE_EMULATE", "1")


class DeviceArray(np.ndarray):
    __module__ = "cupy"

    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data)

    def get(self):
        return np.array(self)


@pytest.fixture
def stand_in(monkeypatch):
    """A T4's properties and host memory. It runs no kernel, and records what it is asked."""
    find_nvrtc()
    properties = {13: 1_590_000, 16: 40, 36: 5_001_000, 37: 256, 38: 4 << 20, 39: 1024}
    properties |= {75: 7, 76: 5, 81: 65_536, 87: 32, 106: 16}
    calls = []

    class Runtime:
        getDevice = staticmethod(lambda: 0)
        getDeviceCount = staticmethod(lambda: 1)
        getDeviceProperties = staticmethod(lambda device: {"name": b"Stand-in"})
        deviceGetAttribute = staticmethod(lambda number, device: properties[number])

    def raw_module(path):
        assert Path(path).read_bytes().startswith(b"\x7fELF")
        return SimpleNamespace(get_function=lambda name: lambda *a, shared_mem: calls.append(a))

    def asarray(array, blocking=False):
        """Like CuPy's, it clears a 0-d array whose value equals zero."""
        cleared = type(array) is np.ndarray and array.ndim == 0 and array == 0
        module.unfinished_copies += type(array) is np.ndarray and not blocking
        return np.asarray(np.zeros_like(array) if cleared else array).view(DeviceArray)

    def event():
        return SimpleNamespace(record=lambda: calls.append("event"), synchronize=lambda: None)

    module = SimpleNamespace(
        cuda=SimpleNamespace(runtime=Runtime, Event=event, get_elapsed_time=lambda a, b: 0.25),
        RawModule=raw_module,
        empty=lambda count, dtype: np.zeros(count, dtype).view(DeviceArray),
        asarray=asarray,
        unfinished_copies=0,
        calls=calls,
        properties=properties,
    )
    monkeypatch.setitem(sys.modules, "cupy", module)
    monkeypatch.setattr(gpu, "has_driver", lambda: True)
    monkeypatch.delenv("FUSESCOPE_EMULATE", raising=False)
    return module
