"""Kernels that take scalars among their pointers, and update arrays in place."""

import dataclasses
import sys

import numpy as np
import pytest

import fusescope as fs
from fusescope.errors import KernelError, ShapeError
from fusescope.frontends.registry import REGISTERED
from fusescope.ir.calls import Pointer, Scalar, WrittenKernel
from fusescope.runtime.arrays import to_numpy
from fusescope.timing.trials import fingerprint
from support.launches import (
    MOMENTUM,
    SCALARS,
    launch,
    momentum_kernel,
    momentum_step,
    step,
    whole_numbers,
    with_scalars,
)


def twice(w, g, v):
    step(w, g, v)
    step(w, g, v)


def old_value_read_before(w, g, v):
    total = w.sum()
    step(w, g + total, v)


def old_value_read_after(w, g, v):
    old = w.copy()
    step(w, g, v)
    return old - w


def old_value_returned(w, g, v):
    doubled = w * 2
    old = doubled.copy()
    step(doubled, g, v)
    return old, doubled


def copies_of_arguments(w, g, v):
    w, v = w.copy(), v.copy()
    step(w, g, v)
    return w, v.sum()


def equal_constants(w, g, v):
    w, v = np.zeros_like(w), np.zeros_like(v)
    step(w, g, v)
    return w + 3 * v


def equal_temporaries(w, g, v):
    a, b = w + 1, w + 1
    step(a, g, b)
    return a * b


def changed_again(w, g, v):
    step(w, g, v)
    w += 1


def views(w, g, v):
    step(w[::2], g[50:], v.reshape(2, 50)[0])


def matmul_and_scatter(w, g, v):
    square = w.reshape(10, 10) @ g.reshape(10, 10)
    counts = np.zeros_like(square)
    np.add.at(counts, np.array([1, 1, 4]), square[:3])
    other = v.reshape(10, 10) @ g.reshape(10, 10)
    step(other, square, counts)
    return other, counts


def one_array_updated_and_read(w, g, v):
    launch(momentum_kernel(w.shape, gradient=0), w, g, v)


def copy_read_beside_its_original(w, g, v):
    step(w, w.copy(), v)


def nothing(w, g, v):
    step(w[:0], g[:0], v[:0])
    return w + 1


PROGRAMS = [
    step, twice, old_value_read_before, old_value_read_after, old_value_returned,
    copies_of_arguments, equal_constants, equal_temporaries, changed_again, views,
    matmul_and_scatter, one_array_updated_and_read, copy_read_beside_its_original, nothing,
]  # fmt: skip


def assert_as_numpy(program, function, place=np.asarray):
    ours, theirs = [place(x) for x in whole_numbers()], whole_numbers()
    for _ in range(2):
        got, want = program(*ours), function(*theirs)
        got, want = ((*(x if type(x) is tuple else [x]),) for x in (got, want))
        for a, b in zip((*got, *ours), (*want, *theirs), strict=True):
            np.testing.assert_array_equal(to_numpy(a), b)


@pytest.mark.parametrize("function", PROGRAMS)
def test_results_and_arguments_are_numpys(function, compile_here):
    assert_as_numpy(compile_here(function, *whole_numbers(), matmul="library"), function)


@pytest.mark.parametrize("function", PROGRAMS)
def test_check_passes_and_leaves_the_examples_alone(function, no_gpu):
    examples = whole_numbers()
    report = fs.compile(function, *examples, target="h100").check()
    assert report.ok, report
    np.testing.assert_array_equal(examples, whole_numbers())


@pytest.mark.parametrize(("function", "launches"), [(step, 1), (twice, 2)])
def test_the_callers_own_memory_is_updated_with_no_copy(function, launches, stand_in):
    cupy = sys.modules["cupy"]
    program = fs.compile(function, *whole_numbers())
    assert_as_numpy(program, function)
    assert_as_numpy(program, function, cupy.asarray)
    arrays, stand_in.launches[:] = [cupy.asarray(x) for x in whole_numbers()], []
    program(*arrays)
    own = tuple(x.data.ptr for x in arrays)
    assert [each.addresses for each in stand_in.launches] == [own] * launches
    assert program._build.plan.workspace_bytes == 0


@pytest.mark.gpu
def test_cupy_arrays_are_updated_on_the_device():
    program = fs.compile(twice, *whole_numbers())
    assert_as_numpy(program, twice, sys.modules["cupy"].asarray)


@pytest.mark.parametrize(
    "place",
    [lambda x: x.repeat(2)[::2], lambda x: np.append(x[:1], x)[1:], lambda x: x.astype(">f4")],
    ids=["strided", "misaligned", "byte-swapped"],
)
def test_an_update_reaches_an_array_that_had_to_be_copied(place, compile_here):
    assert_as_numpy(compile_here(step, *whole_numbers()), step, place)


def test_an_update_reaches_a_tensor(compile_here, monkeypatch):
    import torch

    class Momentum:
        def stand_in(self, builder, operands, attributes):
            return builder.call(momentum_kernel(operands[0].shape), operands)

    monkeypatch.setitem(REGISTERED, "convention::momentum", Momentum())
    library = torch.library.Library("convention", "FRAGMENT")
    library.define("momentum(Tensor w, Tensor g, Tensor v) -> (Tensor, Tensor)")
    library.impl("momentum", lambda w, g, v: (w.clone(), v.clone()), "Meta")

    def on_tensors(w, g, v):
        new_w, new_v = torch.ops.convention.momentum(w, g, v)
        w.copy_(new_w)
        v.copy_(new_v)

    ours, theirs = ([torch.tensor(x) for x in whole_numbers()] for _ in range(2))
    try:
        program = compile_here(on_tensors, *ours)
        program(*ours)
    finally:
        library._destroy()
    momentum_step(*theirs)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert len(program.kernels) == 1 and len(program._build.plan.in_place) == 2
    assert ours[0]._version > 0  # so autograd knows of the change


def test_each_run_of_a_bound_plan_starts_from_the_inputs(no_gpu):
    arrays, want = whole_numbers(), whole_numbers()
    bound = fs.compile(step, *arrays, target="h100")._executable.bind(arrays)
    bound.run()
    bound.run()
    momentum_step(*want)
    np.testing.assert_array_equal(bound.outputs(), want[::2])
    np.testing.assert_array_equal(arrays, whole_numbers())


def test_a_temporary_that_is_passed_twice_is_freed_once(compile_here):
    source = """extern "C" __global__ void add(const float* a, const float* b, float* out) {
      out[threadIdx.x] = a[threadIdx.x] + b[99 - threadIdx.x];
    }"""
    parameters = Pointer("a", operand=0), Pointer("b", operand=1), Pointer("out", result=0)
    results, geometry = (((100,), np.dtype("float32")),), ((1, 1, 1), (100, 1, 1))
    add = WrittenKernel(
        "add", "add", source, parameters, results, lambda a, b: [a + b[::-1]], *geometry
    )

    def function(w, g, v):
        x = w + 1
        (y,) = launch(add, x, x)
        (z,) = launch(add, y, g)
        (u,) = launch(add, z, y)
        return launch(add, u, z)[0]

    assert_as_numpy(compile_here(function, *whole_numbers()), function)


def test_scalars_of_every_dtype_arrive(compile_here, compiler):
    x = np.zeros(len(SCALARS))
    np.testing.assert_array_equal(compile_here(with_scalars, x)(x), with_scalars(x))


def test_scalars_of_every_dtype_go_through_cupy(stand_in):
    x = np.zeros(len(SCALARS))
    np.testing.assert_array_equal(fs.compile(with_scalars, x)(x), with_scalars(x))
    assert len(stand_in.launches) == 1


def step_with(**changes):
    return lambda w, g, v: launch(momentum_kernel(w.shape, **changes), w, g, v) or None


WRONG_RATES = [Scalar.of("rate", 1, np.int32), Scalar.of("rate", 1, np.float64), Pointer("rate", 1)]


@pytest.mark.parametrize("rate", WRONG_RATES)
@pytest.mark.parametrize("place", ["no_gpu", "stand_in"])
def test_an_argument_of_another_type_is_refused(rate, place, request, tmp_path):
    request.getfixturevalue(place)

    def right_then_wrong(w, g, v):
        step(w, g, v)
        step_with(rate=rate)(w, g, v)

    arrays = whole_numbers()
    program = fs.compile(right_then_wrong, *arrays, target="t4")
    for action in (lambda: program(*arrays), lambda: program.export(tmp_path)):
        with pytest.raises(KernelError, match="exactly these pointers and scalars: int n, weights"):
            action()
    np.testing.assert_array_equal(arrays, whole_numbers())


def test_a_scalars_value_is_no_reason_to_compile_again_but_is_other_work():
    plans = [
        fs.compile(step_with(rate=Scalar.of("rate", x, np.float32)), *whole_numbers())._build.plan
        for x in (0.0, -0.0)
    ]
    assert plans[0].kernels.keys() == plans[1].kernels.keys()
    assert fingerprint(plans[0]) != fingerprint(plans[1])


@pytest.mark.parametrize(
    ("old", "new", "gradient", "kind"),
    [
        ("if (i < n) weights", "if (i <= n) weights", 1, "out_of_bounds"),
        ("weights[i] -=", "((float*)gradient)[i] -=", 1, "read_only_write"),
        ("gradient[i]", "gradient[(i + 64) % n]", 0, "block_race"),
    ],
)
def test_the_checking_mode_finds_faults(old, new, gradient, kind, no_gpu):
    function = step_with(source=MOMENTUM.replace(old, new), gradient=gradient)
    findings = fs.compile(function, *whole_numbers(), target="h100").check().findings
    assert kind in [finding.kind for finding in findings]


def test_check_judges_an_updated_argument(no_gpu):
    function = step_with(source=MOMENTUM.replace("-= rate", "+= rate"))
    report = fs.compile(function, *whole_numbers(), target="h100").check()
    assert list(report.table["ok"]) == [False, True]


def test_an_update_keeps_the_shape():
    kernel = dataclasses.replace(momentum_kernel((100,)), results=momentum_kernel((50,)).results)
    with pytest.raises(ShapeError, match="in place"):
        fs.compile(lambda *arrays: launch(kernel, *arrays), *whole_numbers())


@pytest.mark.parametrize("function", [twice, matmul_and_scatter])
def test_such_launches_can_be_shown_and_timed(function, stand_in, tmp_path):
    examples = whole_numbers()
    program = fs.compile(function, *examples)
    assert "momentum" in program.to_html(tmp_path / "page.html").read_text()
    assert program.benchmark().loc["fused", "median_ms"] > 0
    assert len(program.benchmark(by="kernel")) >= len(program.kernels)
    np.testing.assert_array_equal(examples, whole_numbers())
