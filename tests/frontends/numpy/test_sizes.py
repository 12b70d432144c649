"""One trace with run-time sizes equals NumPy at every size that passes the guards that it needs."""

import math
import warnings

import numpy as np
import pytest

import fusescope as fs
from frontends.numpy.evaluation import assert_same, program
from fusescope.errors import SizeNeededError
from fusescope.frontends import open_source
from fusescope.frontends.base import Call
from fusescope.frontends.dynamic import capture_with_sizes
from fusescope.ir.evaluator import evaluate

AXES = {"x": {0: "a", 1: "b", 2: "c"}, "i": {0: "k"}}
EXAMPLE = (4, 4, 4, 4)
SIZES = [
    EXAMPLE,
    (0, 3, 2, 0),
    (1, 1, 1, 1),
    (2, 0, 3, 0),
    (3, 2, 0, 2),
    (2, 1, 6, 3),
    (5, 9, 3, 7),
]

BY_CONDITION = {
    "True": """
        np.exp(x) * x[..., None].sum(-1) + x.mean(0) - x.var((1, 2), keepdims=True, ddof=1)
        x / b, x * (c + 1) ** -0.5, b - x, x > a, i + 0.5 * k, i < b, x ** a, i.astype(np.int64) * b
        x / np.sqrt(c), np.float32(c) * x, x * (c * np.float64(2)), np.int64(3) * c + i
        np.log(b + 1), np.greater(b, c), np.int64(b) // 2
        x / np.prod(x.shape), x.reshape(np.prod(x.shape)), np.array(x.shape), np.mean(x.shape)
        x.reshape(np.array(x.shape)[::-1]), np.zeros((np.int64(a) * 2, np.maximum(b, 0)))
        x / len(x), x * math.sqrt(c), x * math.pow(c, 2), np.ones(len(i)), x[: len(x)]
        np.zeros(np.ceil(c / 2).astype(int)), np.zeros(math.ceil(c / 4)), np.eye(-(-c // 4))
        np.zeros((a, 4)), np.ones(x.shape, x.dtype), np.full((b, 2), c), np.full_like(T, b)
        np.arange(c), np.arange(b, b + c), np.arange(0, c, 2, np.float32), np.arange(c, 0, -1)
        np.arange(0, c, 0.5), np.arange(0.0, b), np.arange(stop=b), np.arange(np.prod([a, b]))
        np.tri(b), np.tri(b, b + c, c, bool), np.eye(c), np.eye(b, c, 1), np.identity(a, int)
        np.linspace(0, 1, c), np.linspace(-b, a, c, False), np.logspace(0, 1, b), np.indices((a, b))
        y = np.zeros((b, c)); y += x.sum(0); y[:, ::2] *= 2; y
        y = np.ones(3); y[1] = b; y *= c; y, T * b, T[:, None] * np.ones(c), np.tile(T, (a, 1))
        x *= 2; x[:, ::2] += b; x.reshape(-1)[::3] = 1; x.T[...] -= 1; x.sum()
        y = x.transpose(1, 0, 2).reshape(b, a * c); y + 1, x.T.ravel(), x.flatten("F")
        x[::-1, ::2], x[:, : b // 2], x[:, b // 2 :], x[..., None, :], x[None].squeeze(0)
        np.concatenate([x, x], 1)[:, b:], np.stack([x, x], -1), np.hstack([x, x]), np.append(i, b)
        np.pad(x, 1), np.pad(x, ((0, b), (1, 0), (a, a)), constant_values=c), np.pad(i, (0, -k % 4))
        np.roll(x, 2, 1), np.roll(x, (1, -b), (0, 2)), np.roll(x, 5), np.flip(x), np.rot90(x)
        np.tile(x, (2, 1, b)), np.repeat(x, 2, 1), np.repeat(i, c), np.broadcast_to(i, (a, k))
        np.tril(x), np.triu(x, 1), np.triu(x, c - b), np.diag(i), np.where(x > 0, x, b)
        x @ x.mT, np.einsum("abc,adc->bd", x, x), np.tensordot(x, x, (0, 0)), np.outer(i, x)
        np.dot(i, i), np.kron(x, x), np.vecdot(x, x), np.trace(x @ x.mT, 0, 1, 2)
        y = x.sum(0) @ x.sum(0).T; d = np.einsum("ii->i", y); np.fill_diagonal(y, 3); d + 0, y
        np.cumsum(x, 1), np.cumprod(x), np.sort(x, 1), np.argsort(x), np.linalg.norm(x, axis=1)
        np.nanmean(x, 1), np.nanstd(x), np.clip(x, -b, c / 4), np.isclose(x, b), np.count_nonzero(x)
        x[:, i], T[i], np.take(x, i, 1), np.take_along_axis(x, np.argsort(x), 2), T[i % 2, None]
        np.add.at(x, (slice(None), i), 1); x[:, i] += 1; x[x > 1] = b; x[x < 0] *= 2; x + 0
        x[x > 0].sum(), x[x > 0].mean(), x[x.sum((1, 2)) > 0][:, None].sum(0), np.where(i)[0].sum()
        np.meshgrid(i, np.arange(b)), np.polyval([1, 2], x), np.select([x > 0], [x], b)
        x + 0, b, (a * c, c / 2), x.shape, x.size, np.size(x, 1)
        nn.layer_norm(x), nn.rms_norm(x, axis=1), nn.gelu(x)
        np.array_split(x, 2, 1), x[:, -b - 1 :: -1]
    """,
    "b >= 1": """
        x[:, 0], x[:, -1], x[:, b - 1], x[:, 1:] - x[:, :-1], np.diff(x, axis=1), np.arange(1, b)
        x.max(1), x.argmin(1), np.median(x, 1), np.quantile(x, [0.3, 0.8], 1), np.ptp(x, 1)
        np.nanmedian(x, 1), np.nanmax(x, 1), np.trapezoid(x, axis=1), x.take(i + 9, 1, mode="wrap")
        nn.softmax(x, 1), sp.logsumexp(x, 1), sp.log_softmax(x, 1), x[:, 0] + x.max(1, initial=0)
        x[:, 0] = 1; x[:, -1] += x[:, 0]; np.pad(x, ((0, 0), (2, 3), (0, 0)), "edge")
        np.pad(x, ((0, 0), (c, -b % 4), (0, 0)), "reflect")
        np.bincount(i % b, minlength=b), np.partition(x, 0, 1)
        nn.conv1d(x[:, None].sum(-1), T[:3].reshape(1, 1, 3), padding=1)
        nn.resize(nn.avg_pool(x.mT, 3, 2, 1, count_include_pad=False), 2 * b, "linear")
    """,
    "b >= 2": """
        x[:, :2], x[:, -2:], np.pad(x, ((0, 0), (1, 1), (0, 0)), "reflect")
        np.lib.stride_tricks.sliding_window_view(x, 2, 1), nn.max_pool(x.sum(-1)[:, None], 2)
        x + 1 if b > 1 else x
        x + 1 if np.prod([b, 2]) > 2 else x
    """,
    "b >= 3": "np.gradient(x, axis=1, edge_order=2)",
    "b <= 8": "x + T[:b, None], T[: np.minimum(b, 8)]",
    "b % 2 == 0": "np.split(x, 2, 1), x.reshape(a, 2, b // 2, c)",
    "b == c": "x + x.mT",
    "b <= c": "np.diagonal(x, 0, 1, 2)",
    "b * 16 <= 127": "i.astype(np.int8) + 16 * b",
    "k < 2**16": "np.searchsorted(np.sort(i), x), np.isin(x, i)",
    "k >= 1": "np.digitize(x, np.sort(i)), np.histogram(i, 3)",
}
CASES = [
    (line.strip(), when)
    for when, text in BY_CONDITION.items()
    for line in text.strip().splitlines()
]


def sized(text):
    function = program(f"a, b, c = x.shape; k = i.size; {text}")
    function.__globals__.update(math=math, nn=fs.nn)
    return function


def arguments(a, b, c, k):
    rng = np.random.default_rng(0)
    indices = rng.integers(-min(b, 4), min(b, 4) or 1, k, np.int32)
    return rng.standard_normal((a, b, c), np.float32), indices


def captured(function, example=EXAMPLE):
    call = Call(arguments(*example), are_examples=True)
    return capture_with_sizes(open_source(function), call, AXES)


def passes(capture, sizes):
    named = dict(zip("abck", sizes, strict=True))
    return all(guard.holds(named) for guard in capture.named_graph.guards)


def assert_alike(got, want):
    if type(want) in (tuple, list):
        assert type(got) is type(want)
        for pair in zip(got, want, strict=True):
            assert_alike(*pair)
    elif type(want) in (int, float):
        assert (type(got), got) == (type(want), want)
    else:
        assert_same(got, want)


def assert_like_numpy_at(capture, function, sizes):
    ours, theirs = arguments(*sizes), arguments(*sizes)
    capture = capture.resized(call := Call(ours))
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        got = capture.run(lambda inputs: [*map(np.array, evaluate(capture.graph, inputs))], call)
        assert_alike((got, ours), (function(*theirs), theirs))


@pytest.mark.parametrize(("text", "condition"), CASES)
def test_one_trace_matches_numpy_and_has_only_the_guards_that_it_needs(text, condition):
    capture = captured(function := sized(text))
    for sizes in SIZES:
        expected = eval(condition, dict(zip("abck", sizes, strict=True)))
        assert passes(capture, sizes) == expected, (sizes, capture.named_graph.guards)
        if expected:
            assert_like_numpy_at(capture, function, sizes)


@pytest.mark.parametrize("example", [EXAMPLE, (1, 3, 2, 2), (2, 1, 1, 1)])
@pytest.mark.parametrize("reshaped", ["x.swapaxes(0, 1).reshape(b * a, c)", "x[:, ::2].ravel()"])
def test_a_write_across_a_reshape_that_copies_only_at_some_sizes_is_guarded(reshaped, example):
    function = sized(f"y = {reshaped}; y += 1; x + 0")
    capture = captured(function, example)
    assert passes(capture, example)
    for sizes in filter(lambda sizes: passes(capture, sizes), [example, *SIZES]):
        assert_like_numpy_at(capture, function, sizes)


@pytest.mark.parametrize(
    "text",
    [
        "sum(x[j] for j in range(a))",
        "[row + 1 for row in x]",
        "x * float(b)",
        "x[: int(np.prod([a, 1]))]",
        "x * math.log(b)",
        "x * np.hanning(c)",
        "np.split(x, a)",
        "np.delete(x, 0, 1)",
        "x + [1, 2, 3, 4, 5][b]",
    ],
)
def test_what_needs_the_value_of_a_size_is_refused(text):
    with pytest.raises(SizeNeededError, match="only at run time"):
        captured(sized(text))


def test_a_refusal_that_the_function_swallows_still_counts():
    def function(x, i):
        try:
            return x * int(x.shape[0])
        except Exception:
            return x + 1

    with pytest.raises(SizeNeededError, match=r"int\(x.shape\[0\]\)"):
        captured(function)


def test_a_compiled_function_writes_returns_a_size_and_traces_again_for_a_failed_guard():
    def function(x, i):
        x *= np.linspace(0, 1, x.shape[2], dtype=x.dtype)
        scores = np.zeros((len(x), *i.shape), np.float32) + x.sum((1, 2))[:, None] * i
        return scores / math.sqrt(x.shape[2] + 1) if x.shape[1] > 1 else scores, x.size

    compiled = fs.compile(function, *arguments(*EXAMPLE), dynamic=AXES, target="cpu")
    for sizes in SIZES:
        ours, theirs = arguments(*sizes), arguments(*sizes)
        assert_alike((compiled(*ours), ours), (function(*theirs), theirs))


def test_len_and_math_are_as_they_were_after_a_trace():
    captured(function := sized("x * len(x) * math.sqrt(len([1, 2]) * b)"))
    assert "len" not in function.__globals__
    assert type(math) is type(warnings)
