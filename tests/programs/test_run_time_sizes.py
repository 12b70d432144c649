"""Programs are compiled for large examples, and so with the real schedules, then run on small."""

import inspect
import re

import numpy as np
import pytest

import fusescope as fs
from fusescope import nn
from fusescope.errors import OptionError, ShapeError
from fusescope.examples.workloads import WORKLOADS
from support.sizes import compiles_of, general_of, guards_of, in_variant

ROWS = {"x": {0: "batch", 1: "length"}}
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def rms_norm(x):
    return x / np.sqrt((x * x).sum(-1, keepdims=True) + 1e-6)


def with_every_axis(name, fixed=(), **options):
    workload = WORKLOADS[name]
    parameters = zip(
        inspect.signature(workload.function).parameters, workload.arguments, strict=True
    )
    dynamic = {
        name: {k: x for k, x in enumerate(argument.axes.split()) if x.isalpha() and x not in fixed}
        for name, argument in parameters
    }
    specs = workload.specs(workload.full, np.dtype("float32"))
    return fs.compile(workload.function, *specs, dynamic=dynamic, **options)


@pytest.mark.parametrize(
    "name, fixed",
    [
        ("bias_gelu", {}),
        ("cross_entropy", {}),
        ("full_reduction", {}),
        ("layernorm_backward", {"N": 2048}),
        ("transpose_add", {}),
        ("matmul_bias_residual", {}),
        ("attention", {"D": 64}),
    ],
)
def test_each_variant_of_a_workload_is_right_at_odd_sizes(name, fixed):
    program, workload = with_every_axis(name, fixed, target="h100"), WORKLOADS[name]
    inputs = workload.inputs({**workload.small, **fixed})
    assert max(map(len, general_of(program).variants)) <= 3
    for each in (program, in_variant(program, -1)):
        report = each.check(*inputs)
        assert report.ok, report
        assert compiles_of(each) == 1


def test_one_compile_serves_every_size(compile_here):
    def f(x):
        joined = np.concatenate([x, x * np.arange(x.shape[1], dtype="f")], 1)
        return rms_norm(x), joined.reshape(x.shape[0] * 2, x.shape[1]).T * x.shape[1] ** 0.5

    program = compile_here(f, normal(4, 256), dynamic=ROWS)
    for shape in [(4, 256), (0, 5), (3, 0), (1, 1), (2, 3), (5, 64), (2, 1031)]:
        x = normal(*shape)
        for ours, theirs in zip(program(x), f(x), strict=True):
            np.testing.assert_allclose(ours, theirs.astype("f"), rtol=1e-5, strict=True)
    assert compiles_of(program) == 1


@pytest.mark.parametrize("target", ["h100", "cpu"])
def test_a_gemm_takes_any_m_n_and_k(target):
    def f(a, b):
        return a @ b + 1

    dynamic = {"a": {0: "m", 1: "k"}, "b": {0: "k", 1: "n"}}
    program = fs.compile(
        f, fs.spec((32, 8192)), fs.spec((8192, 64)), dynamic=dynamic, target=target
    )
    for m, k, n in [(3, 0, 2), (0, 4, 4), (1, 1, 1), (33, 700, 8)]:
        a, b = normal(m, k), normal(k, n)
        np.testing.assert_allclose(program(a, b), f(a, b), atol=1e-3, strict=True)
    assert compiles_of(program) == 1


def test_the_source_names_its_sizes_and_says_where_they_come_from():
    (kernel,) = fs.compile(rms_norm, fs.spec((64, 1024)), dynamic=ROWS, target="h100").kernels
    assert "x[row * length + col]" in kernel.source
    (step,) = (step for step in kernel.steps if "length" in step.arguments)
    assert "length is axis 1 of x" in step.why
    assert ["int length" in kernel.source.split("\n")[k - 1] for k in step.lines] == [True]


def test_variants_are_for_alignment_row_length_and_wide_offsets():
    program = fs.compile(rms_norm, fs.spec((64, 1024)), dynamic=ROWS, target="h100")

    def source(*shape):
        return program._build_for((fs.spec(shape),), {}).plan.launches[0].source

    assert source(64, 1024) == source(1, 512) != source(64, 1023) == source(64, 4096)
    assert "long long length" in source(1 << 21, 1024)
    assert compiles_of(program) == 1


def test_no_kernel_divides_by_a_size():
    program = with_every_axis("bias_gelu", target="h100")
    assert "% by_" in program.kernels[0].source
    assert not re.search(r"\b(div|rem)\.[su]", program.kernels[0].inspect().ptx)


def test_a_failed_guard_traces_again_and_both_programs_are_kept():
    def f(x):
        return x * 2 if x.shape[1] > 1 else x + 1

    program = fs.compile(f, normal(2, 8), dynamic=ROWS, target="cpu")
    assert guards_of(program) == ["length >= 2"]
    for shape in [(2, 1), (3, 9), (5, 1), (1, 2)]:
        np.testing.assert_array_equal(program(x := normal(*shape)), f(x))
    assert compiles_of(program) == 2


@pytest.mark.parametrize("shape", [(1, 1), (0, 4)])
def test_an_example_of_0_or_1_fixes_nothing(shape):
    program = fs.compile(lambda x: x + x.sum(0), normal(*shape), dynamic=ROWS, target="cpu")
    np.testing.assert_allclose(program(x := normal(3, 5)), x + x.sum(0), atol=1e-6)
    assert compiles_of(program) == 1


def test_sizes_that_contradict_each_other_are_refused_by_name():
    program = fs.compile(
        lambda x, y: x + y, normal(3), normal(3), dynamic={"x": {0: "n"}, "y": {0: "n"}}
    )
    with pytest.raises(ShapeError, match="n is 3 on axis 0 of x, but 1 on axis 0 of y"):
        program(normal(3), normal(1))


@pytest.mark.parametrize(
    "dynamic, message",
    [
        (True, "declares none"),
        ({"y": {0: "n"}}, "no such array. Its arrays are: x"),
        ({"x": {2: "n"}}, "axis 2 of x, which has 2"),
        ({"x": {1: "n", -1: "m"}}, "two names"),
        ({"x": {0: "n; m"}}, "one word"),
        ({"x": [0]}, "by argument and axis"),
    ],
)
def test_a_wrong_option_is_refused(dynamic, message):
    with pytest.raises(OptionError, match=message):
        fs.compile(rms_norm, normal(2, 3), dynamic=dynamic)


@pytest.mark.parametrize("name", ["row", "int", "x", "out", "λ"])
def test_a_size_may_have_a_name_that_the_kernel_uses(name):
    program = fs.compile(rms_norm, normal(2, 40), dynamic={"x": {1: name}}, target="cpu")
    np.testing.assert_allclose(program(x := normal(2, 7)), rms_norm(x), rtol=1e-5)


def test_an_edit_follows_the_sizes_only_within_its_variant():
    program = fs.compile(lambda x: nn.softmax(x) * 2, normal(4, 64), dynamic=ROWS, target="h100")
    (kernel,) = program.kernels
    edited = program.edit(kernel.name, kernel.source.replace("2.0f", "3.0f"))
    np.testing.assert_allclose(edited(normal(9, 32)).sum(-1), 3, rtol=1e-5)
    with pytest.raises(OptionError, match="another variant"):
        edited(normal(9, 33))
    assert edited(normal(0, 64)).shape == (0, 64)


def test_a_window_whose_count_is_a_difference_of_sizes():
    def f(x, y):
        windows = np.lib.stride_tricks.sliding_window_view(x, y.shape)
        return windows.transpose(2, 3, 0, 1).reshape(y.size, -1) + 1

    dynamic = {"x": {0: "m", 1: "n"}, "y": {0: "a", 1: "b"}}
    program = fs.compile(f, normal(9, 8), normal(3, 2), dynamic=dynamic, target="cpu")
    x, y = normal(5, 7), normal(5, 3)
    np.testing.assert_array_equal(program(x, y), f(x, y))
    assert compiles_of(program) == 1


def test_sizes_that_defeat_a_proof_are_fixed_by_a_guard():
    def f(x):
        return np.cumsum(x, -1) if x.shape[0] <= 1 else x + 1

    program = fs.compile(f, normal(1, 8), dynamic={"x": {0: "n"}}, target="h100")
    for x in (normal(1, 8), normal(0, 8)):
        np.testing.assert_allclose(program(x), f(x), atol=1e-5, strict=True)


def test_a_size_that_a_guard_fixes_is_traced_as_a_number():
    def f(x):
        return x.reshape(x.shape[1], -1) if x.shape[0] == 1 else x

    program = fs.compile(f, normal(1, 8), dynamic=ROWS)
    assert guards_of(program) == ["batch == 1"]
    assert "batch" not in repr(program.graph) and "length" in repr(program.graph)


def test_a_sort_is_padded_to_the_width_that_it_guards():
    program = fs.compile(lambda x: np.argsort(x, kind="stable"), normal(2, 100), dynamic=ROWS)
    x = np.array([[np.nan, 3, np.inf, np.nan, -1]], "f")
    np.testing.assert_array_equal(program(x), [[4, 1, 2, 0, 3]])
    assert guards_of(program) == ["length <= 128"]


def test_a_sorter_takes_a_count_of_rows_that_no_int_holds():
    x = normal(8192, 2)
    program = fs.compile(lambda x: np.sort(x), x, dynamic={"x": {0: "n"}}, target="cpu")
    (kernel,) = program.kernels
    source, count = re.subn(r"\.sort<1>\(", r"\g<0>2147483648LL + ", kernel.source)
    assert count == 1
    np.testing.assert_array_equal(program.edit(kernel.name, source)(x), np.sort(x))


def test_an_assignment_takes_any_number_of_indices_and_its_error_has_the_sizes():
    def f(x, index, values):
        y = x + 1
        y[index] = values
        return y

    dynamic = {"x": {0: "n"}, "index": {0: "k"}, "values": {0: "k"}}
    program = fs.compile(f, normal(9), np.arange(4), normal(4), dynamic=dynamic, target="cpu")
    for index in np.array([2, -1, 2]), np.arange(0):
        given = normal(5), index, normal(len(index))
        np.testing.assert_array_equal(program(*given), f(*given))
    with pytest.raises(IndexError, match=r"axis of size n\. .* Here n = 5, k = 1\."):
        program(normal(5), np.array([5]), normal(1))
