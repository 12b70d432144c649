"""What all the frontends share."""

import sys
from types import ModuleType

import numpy as np

import fusescope as fs


def test_a_program_runs_while_another_thread_is_still_importing_cupy(monkeypatch):
    x = np.arange(4, dtype=np.float32)
    program = fs.compile(lambda x, scale: x * scale, x, 2.0, target="cpu")
    monkeypatch.setitem(sys.modules, "cupy", ModuleType("cupy"))
    np.testing.assert_array_equal(program(x, 2.0), x * 2)
