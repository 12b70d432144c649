"""Programs to export, and the stand-in driver that runs an export's kernels under the emulator."""

import importlib.util
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

import fusescope as fs
from fusescope.export.sizes import sizes_of
from fusescope.ir.calls import Scalar
from fusescope.plan import Code
from fusescope.runtime.compilers.ptx import ptx_of
from fusescope.runtime.compilers.toolchain import build_kernel, find_compiler
from fusescope.runtime.compilers.translation import ALONE
from fusescope.simulator.emulator.kernels import native_emulator
from support.launches import SCALARS, step, whole_numbers, with_scalars
from support.loaded import REDUCE, numbers

STAND_INS = Path(__file__).with_name("stand_ins")
WEIGHTS = np.random.default_rng(1).standard_normal((5, 24)).astype(np.float32)


def model(ids, table, state, heads, keys):
    """Weights, an index, a temporary, GEMMs, halves, a written argument, an empty output."""
    hidden = table[ids] * WEIGHTS
    state += hidden.sum(axis=0).astype(bfloat16)
    scores = heads @ keys[:, :, 1:].swapaxes(-1, -2)
    return np.tanh(hidden @ table.T), hidden.argmax(axis=1), ids, scores, table[:0] + 1


def model_arguments():
    random = np.random.default_rng(0)
    return [
        np.array([3, 0, -1, 3, 6], np.int32),
        random.standard_normal((7, 24)).astype(np.float32),
        random.standard_normal(24).astype(bfloat16),
        random.standard_normal((2, 3, 4, 8)).astype(np.float16),
        random.standard_normal((3, 5, 9)).astype(np.float16),
    ]


@pytest.fixture(scope="session")
def whole_model():
    """The program, its arguments, and what NumPy returns and leaves in `state`."""
    program = fs.compile(model, *model_arguments(), target="h100", matmul="library")
    after = model_arguments()
    return program, model_arguments(), [*model(*after), after[2]]


def launched(weights, gradient, velocity, x):
    """Scalars, an argument that is updated in place, and one whose old value is needed after."""
    old = weights.copy()
    step(weights, gradient, velocity)
    return old - weights, with_scalars(x)


@pytest.fixture(scope="session")
def launches():
    """The program, its arguments, and what NumPy returns and leaves in them."""
    before, after = ([*whole_numbers(), np.zeros(len(SCALARS))] for _ in range(2))
    return fs.compile(launched, *before, target="h100"), before, [*launched(*after), *after]


@pytest.fixture(scope="session")
def loaded():
    """A template that is launched twice, a struct by value, and an edit with standard names."""
    reduce = fs.load_kernel(REDUCE, "reduce<float, 32>")
    shift = fs.load_kernel("static __global__ void shift(float* y, float2 by) { *y += by.y; }")

    def total(x):
        parts, out = np.empty_like(x, shape=4), np.empty_like(x, shape=1)
        reduce[4, 32, 128](x, parts, x.size)
        reduce[1, 32, 128](parts, out, 4)
        shift[1, 1](out, np.array([0, 5], np.float32))
        return out * 2

    program = fs.compile(total, numbers(100), target="h100", reference=lambda x: 2 * x.sum() + 10)
    last = program.kernels[-1]
    return program.edit(last.name, last.source.replace("2.0f", "fminf(int64_t(2), FLT_MAX)"))


@pytest.fixture
def imported(stand_in, monkeypatch):
    """Imports a file of an export, to run on the stand-in GPU. CPU tensors play CUDA ones."""
    import cupy

    stand_in.become("h100")

    def ours():
        return [name for name in sys.modules if name.startswith("kernels_backward")]

    def imported(path):
        spec = importlib.util.spec_from_file_location(path.stem, path)
        monkeypatch.setitem(sys.modules, path.stem, module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        if hasattr(module, "DEVICE_TYPE"):
            stand_in.holds = lambda address: True
            for each in (module, *map(sys.modules.get, ours())):
                each.DEVICE_TYPE, each._current_stream = "cpu", lambda device: cupy.cuda.Stream()
        return module

    yield imported
    for name in ours():
        del sys.modules[name]


@dataclass
class Driver:
    library: Path
    include: list[str]

    def environment(self, program, folder):
        """For a process in which the kernels that `folder` holds run under the emulator."""
        compiler = find_compiler()
        lines = [native_emulator(compiler)._name]
        for launch in sizes_of(program._build).to_compile.launches:
            if launch.source is not None and not launch.name.endswith("_wide"):
                exported, name = launch, launch.name
                if launch.loaded:
                    name = ptx_of(launch, program._build.plan.target.architecture).entry
                else:
                    text = (folder / f"src/{name}.cu").read_text()
                    exported = replace(
                        launch, code=Code.written(name, text, launch.flags, "edited")
                    )
                library = build_kernel(compiler, exported, "emulator")
                sizes = (x.dtype.itemsize if isinstance(x, Scalar) else 8 for x in launch.arguments)
                lines.append(f"{name} {''.join(map(str, sizes))} {library}")
        listing = folder.with_name(f"{folder.name}.kernels")
        listing.write_text("\n".join(lines) + "\n")
        return os.environ | {
            "EMULATED_KERNELS": str(listing),
        }


def in_wheel(distribution, name):
    """A file of an installed wheel, which PATH need not lead to."""
    (file,) = [x for x in metadata.files(distribution) if x.match(name)]
    return Path(file.locate()).resolve()


@pytest.fixture(scope="session")
def toolkit(tmp_path_factory):
    """An environment in which nvcc, CMake and Ninja are the wheels', not the machine's."""
    nvcc = in_wheel("nvidia-cuda-nvcc", "bin/nvcc")
    programs = [nvcc, in_wheel("cmake", "data/bin/cmake"), in_wheel("ninja", "bin/ninja")]
    # The linker looks for libcudart.so, a symbolic link, which a wheel cannot hold.
    cudart = in_wheel("nvidia-cuda-runtime", "lib/libcudart.so.*")
    links = tmp_path_factory.mktemp("toolkit")
    (links / "libcudart.so").symlink_to(cudart)
    return os.environ | {
        "PATH": os.pathsep.join([*(str(x.parent) for x in programs), os.environ["PATH"]]),
        "CUDACXX": str(nvcc),
        "CMAKE_GENERATOR": "Ninja",
        "CMAKE_LIBRARY_PATH": str(links),
        "LIBRARY_PATH": f"{links}:{cudart.parent}",  # nvcc 13.0 itself looks in lib64
    }


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    headers = str(in_wheel("nvidia-cuda-runtime", "include/cuda_runtime.h").parent)
    include = ["-isystem", headers, "-isystem", f"{headers}/cccl", f"-I{STAND_INS}"]
    library = tmp_path_factory.mktemp("driver") / "libdriver.so"
    command = ["g++", "-std=c++17", "-shared", "-fPIC", *include, STAND_INS / "driver.cpp"]
    subprocess.run([*command, f'-DENTRY_SYMBOL="{ALONE}"', "-o", library, "-ldl"], check=True)
    return Driver(library, include)
