import itertools
import operator
import random

import numpy as np
import pytest

from fusescope.errors import SizeNeededError
from fusescope.ir import index
from fusescope.ir.builder import Builder
from fusescope.ir.calls import SizeArgument
from fusescope.ir.dtypes import FLOAT32
from fusescope.ir.graph import Graph
from fusescope.ir.resizing import refined
from fusescope.ir.sizes import Guards, at_most, common_divisor, evaluated, named, recording

M, N = named("m", 12), named("n", 5)
POINTS = [{"m": m, "n": n} for m, n in itertools.product([0, 1, 2, 3, 7, 8, 12], repeat=2)]


def formula(rng, depth):
    """A function of two numbers, which may be sizes."""
    if not depth:
        k = rng.randint(1, 5)
        return rng.choice([lambda m, n: m, lambda m, n: n, lambda m, n: k])
    op = rng.choice([operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod])
    a, b = formula(rng, depth - 1), formula(rng, rng.randrange(depth))
    return lambda m, n: op(a(m, n), b(m, n))


def traced(function):
    with recording(Guards(is_tracing=True)) as guards:
        return function(M, N), list(guards)


def cases(count):
    rng = random.Random(0)
    for _ in range(count):
        function = formula(rng, 3)
        try:
            function(12, 5)
        except ZeroDivisionError:
            continue
        yield function


def values_of(function, guards):
    for sizes in POINTS:
        if all(guard.holds(sizes) for guard in guards):
            try:
                yield sizes, function(**sizes)
            except ZeroDivisionError:  # of a quotient that cancels
                continue


def test_arithmetic_text_and_proofs_agree_with_python_wherever_the_guards_hold():
    for function in cases(300):
        size, guards = traced(function)
        for sizes, value in values_of(function, guards):
            assert evaluated(size, sizes) == eval(str(size), sizes.copy()) == value
            assert value >= 0 or not at_most(0, size)


@pytest.mark.parametrize("relation", [operator.le, operator.gt, operator.eq])
def test_a_comparison_keeps_its_outcome_and_its_graph_wherever_its_guard_holds(relation):
    builder = Builder("f")
    builder.input("x", (M, N), FLOAT32)
    for function in cases(120):
        outcome, guards = traced(lambda m, n, f=function: relation(f(m, n), 3))
        graph = Graph("f", (*builder.nodes.values(),), (), guards=(*guards,))
        graph = refined(graph, {"m": 12, "n": 5})
        for sizes, value in values_of(function, graph.guards):
            assert relation(value, 3) == outcome
            assert evaluated(graph["x"].shape, sizes) == (sizes["m"], sizes["n"])
            for size, real in zip(graph["x"].shape, sizes.values(), strict=True):
                assert not at_most(size, real - 1) and not at_most(real + 1, size)


def test_what_always_holds_needs_no_guard():
    def facts(m, n):
        return m // 2 * 2 <= m, m <= (m + 3) // 4 * 4, m * n // n == m, 2 * m != 1, m % 4 < 4

    assert traced(facts) == ((True,) * 5, [])


def test_guards_and_sizes_read_as_they_would_be_written():
    _, guards = traced(lambda m, n: (m > 1, m % 4 == 0, m // 2 < 100, n < m))
    assert list(map(str, guards)) == ["m >= 2", "m % 4 == 0", "m <= 199", "m >= n + 1"]
    assert str(M * (N - 2) * 64) == "m * (n - 2) * 64"


def test_a_factor_of_unknown_sign_is_never_a_divisor():
    assert common_divisor((M - N) * (N - 20) * 6, (N - 20) * 4) == 2
    assert common_divisor((M + N) * N * 6, (M + N) * 4) == (M + N) * 2


@pytest.mark.parametrize("use", [int, float, range, lambda n: [0] * n, lambda n: n in {1, 2}])
def test_a_need_for_the_value_is_refused(use):
    with pytest.raises(SizeNeededError, match="value of `n`"):
        traced(lambda m, n: use(n))


def value_of(expr, sizes, variables):
    total = evaluated(expr.constant, sizes)
    for atom, k in expr.terms:
        if isinstance(atom, index.Digit):
            of = value_of(atom.of, sizes, variables)
            assert of >= 0
            digit = of // evaluated(atom.stride, sizes)
            value = digit % evaluated(atom.extent, sizes) if atom.extent else digit
        else:
            value = variables[atom.name]
        total += evaluated(k, sizes) * value
    return total


def test_index_algebra_is_exact_at_every_size():
    rng, numbers = random.Random(1), [2, 4, M, N, M * N, 4 * N, M + N, M + 1]
    for _ in range(200):
        expr, steps = index.variable("i", M * N) + index.variable("j", N) * rng.choice(numbers), []
        start = expr
        for _ in range(3):
            op = rng.choice([operator.floordiv, operator.mod, operator.sub, operator.mul])
            steps.append((op, rng.choice(numbers)))
            expr = op(expr, steps[-1][1])
        for sizes in ({"m": 1, "n": 1}, {"m": 2, "n": 3}, {"m": 7, "n": 4}):
            place = {"i": rng.randrange(sizes["m"] * sizes["n"]), "j": rng.randrange(sizes["n"])}
            want = value_of(start, sizes, place)
            for op, number in steps:
                want = op(want, evaluated(number, sizes))
            assert value_of(expr, sizes, place) == want
            assert evaluated(expr.low, sizes) <= want <= evaluated(expr.high, sizes)


def test_a_row_and_a_column_come_back_from_their_offset():
    row, column = index.variable("row", M), index.variable("col", N)
    assert index.unflatten(row * N + column, (M, N)) == (row, column)


@pytest.mark.parametrize("divisor", [1, 2, 3, 7, 641, 4096, 50_257, 2**30 + 1, 2**31 - 1])
def test_an_inverse_divides_every_int_exactly(divisor):
    bits = SizeArgument("inverse", np.dtype("uint64"), N, is_inverse=True).at({"n": divisor}).bits
    last = (2**31 - 1) // divisor * divisor
    for n in (0, 1, divisor - 1, divisor, last - 1, last, 2**31 - 1):
        assert n * (bits & 0xFFFFFFFF) >> (bits >> 32) == n // divisor
