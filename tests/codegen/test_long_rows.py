import numpy as np
import pytest

import fusescope as fs
from fusescope.examples.workloads import layernorm, softmax


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1, 515), (9, 1027), (9, 4099), (5, 70_001)])
def test_rows_of_odd_length_are_peeled_and_read_as_vectors(shape, dtype):
    def function(x, scale):
        y = x * scale
        return y - y.max(axis=1, keepdims=True), y.argmin(axis=1)

    rng = np.random.default_rng(0)
    arguments = [rng.standard_normal(size).astype(dtype) for size in (shape, shape[1])]
    program = fs.compile(function, *arguments, target="h100")
    (kernel,) = program.kernels
    assert kernel.schedule["vector"] * np.dtype(dtype).itemsize == 16
    assert kernel.inspect().local_bytes == 0
    np.testing.assert_equal(program(*arguments), function(*arguments))


def test_a_peeled_row_stays_in_registers_and_passes_the_checking_mode():
    specs = [fs.spec(shape, np.float32) for shape in ((7, 2051), 2051, 2051)]
    program = fs.compile(layernorm, *specs, target="h100")
    assert program.kernels[0].bytes == (2 * 7 + 2) * 2051 * 4
    assert program.check().ok


@pytest.mark.parametrize("length", [70_000, 70_001])
def test_an_online_sum_of_exponentials_keeps_the_special_values(length, compile_here):
    x = np.random.default_rng(0).standard_normal((7, length), np.float32) * 30
    x[0, :60_000] = x[1, :-1] = x[2] = x[3, 5:] = -np.inf
    x[4, 9], x[5, 50_000] = np.inf, np.nan
    x[6].sort()
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(compile_here(softmax, x)(x), softmax(x), rtol=2e-5, atol=1e-30)


def test_a_softmax_too_long_for_registers_reads_its_row_only_twice():
    x = fs.spec((512, 70_000), np.float32)
    assert fs.compile(softmax, x, target="h100").kernels[0].bytes == 3 * 512 * 70_000 * 4
