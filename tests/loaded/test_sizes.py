"""Launches and registered kernels whose grids, results and numbers follow from run-time sizes."""

import numpy as np
import pytest
import torch

import fusescope as fs
from fusescope.errors import ShapeError, SizeNeededError
from fusescope.frontends import registry
from support.loaded import numbers

DYNAMIC = {"x": {0: "n"}}
ROW_SUMS = """
extern "C" __global__ void row_sums(const float* x, float* out) {  // x_size is not needed
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= x_rows) return;
  out[row] = 0;
  for (int k = 0; k < x_columns; ++k) out[row] += x[row * x_columns + k];
}
"""


def assert_serves_all_sizes(function, expected, kind=np.asarray, dynamic=DYNAMIC):
    program = fs.compile(function, kind(numbers(5, 8)), dynamic=dynamic)
    sources = [each.source for each in program.kernels]
    for rows in (5, 0, 1, 37):
        x = numbers(rows, 8)
        np.testing.assert_allclose(program(kind(x.copy())), expected(x), rtol=1e-6, atol=1e-5)
        assert [each.source for each in program.kernels] == sources
    assert program.check(kind(numbers(3, 8))).ok


@pytest.mark.parametrize(("kind", "module"), [(np.asarray, np), (torch.from_numpy, torch)])
def test_a_grid_and_numbers_follow_the_call(axpy, twice, kind, module):
    def launch(x):
        n = x.shape[0] * x.shape[1]
        out, grid = module.empty_like(x), (n + 31) // 32
        twice[grid, 32](out, x, n)
        axpy[(grid, 1), 32](n, n / 8, x, out)
        return out + 1

    assert_serves_all_sizes(launch, lambda x: (2 + len(x)) * x + 1, kind)


def test_numpy_scalars_of_sizes_are_numbers(axpy):
    def launch(x):
        out = np.ones(x.size, np.float32)
        axpy[len(x), 8](np.int32(x.size), np.float32(len(x)), x, out)
        return out

    assert_serves_all_sizes(launch, lambda x: len(x) * x.ravel() + 1)


def test_a_triton_kernel_takes_a_size_but_not_as_a_constexpr():
    triton = pytest.importorskip("triton")
    from support.triton_kernels import add

    kernel = fs.load_kernel(add)

    def launch(x, block=32):
        out = np.empty_like(x)
        kernel[(triton.cdiv(x.size, 32),)](x, x, out, x.size, BLOCK=block)
        return out

    assert_serves_all_sizes(launch, lambda x: 2 * x)
    with pytest.raises(SizeNeededError, match="constexpr BLOCK of add"):
        fs.compile(lambda x: launch(x, x.size), numbers(4, 8), dynamic=DYNAMIC)


@pytest.mark.parametrize(
    ("launch", "error", "message"),
    [
        (lambda k, x, n: k[1, n](n, 1, x, x), SizeNeededError, "The block of axpy"),
        (lambda k, x, n: k[1, 32, 4 * n](n, 1, x, x), SizeNeededError, "shared memory of axpy"),
        (lambda k, x, n: k[1, 32](n / 2, 1, x, x), ShapeError, "takes a whole number"),
    ],
)
def test_what_must_be_fixed_is_refused(axpy, launch, error, message):
    with pytest.raises(error, match=message):
        fs.compile(lambda x: launch(axpy, x, x.shape[0]), numbers(4), dynamic=DYNAMIC)


@pytest.fixture
def register(monkeypatch):
    monkeypatch.setattr(registry, "REGISTERED", {})

    def row_sums(source=ROW_SUMS, launch=lambda x: ((x.shape[0] + 31) // 32, 32)):
        return fs.register_kernel(
            "row_sums",
            source,
            inputs=["x"],
            outputs=["out"],
            shapes=lambda x: x.shape[:1],
            launch=launch,
            reference=lambda x: x.sum(1),
        )

    return row_sums


def test_a_registered_kernel_gets_its_sizes_as_parameters(register):
    row_sums = register()
    assert_serves_all_sizes(lambda x: row_sums(x) * 2, lambda x: x.sum(1) * 2)


@pytest.mark.parametrize(
    "change",
    [
        {"launch": lambda x: (1, x.shape[0])},
        {"source": ROW_SUMS.replace("int row =", "__shared__ float s[x_rows]; int row =")},
        {"source": "__device__ int rows() { return x_rows; }" + ROW_SUMS},
    ],
)
def test_a_registered_kernel_that_needs_a_constant_is_refused(register, change):
    row_sums = register(**change)
    with pytest.raises(SizeNeededError, match="follows from n, given only at run time"):
        fs.compile(lambda x: row_sums(x), numbers(4, 8), dynamic=DYNAMIC)
