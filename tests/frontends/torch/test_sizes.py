"""Sizes that are given at run time: one trace, compared with eager PyTorch at several sizes."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim, export
from torch.nn import functional as F
from torch.utils._pytree import tree_map_only

import fusescope as fs
from fusescope.errors import SizeNeededError
from fusescope.examples.language_model import Architecture, Decoder
from fusescope.frontends.base import Call
from fusescope.frontends.dynamic import capture_with_sizes, passes
from fusescope.frontends.torch.source import open_source
from fusescope.frontends.tracing.python_functions import taking_sizes
from fusescope.ir.evaluator import evaluate

BOTH = {"x": {0: "b", 1: "n"}}
SIZES = [(4, 4), (3, 7), (1, 1), (2, 1), (0, 3)]
"""In the first, which is traced, both names and the fixed axis have one value."""


def rows(b, n):
    return (torch.randn(b, n, 4),)


def captured(function, args, dynamic=BOTH):
    return capture_with_sizes(open_source(function), Call(args, are_examples=True), dynamic)


def guards(capture):
    return {*map(repr, capture.named_graph.guards)}


def assert_serves(capture, function, args):
    ours, theirs = (tree_map_only(torch.Tensor, torch.clone, args) for _ in range(2))
    resized = capture.resized(call := Call(ours))
    assert passes(capture.named_graph.guards, resized.sizes)
    got = resized.run(lambda inputs: [*map(np.array, evaluate(resized.graph, inputs))], call)
    want = function(*theirs)
    torch.testing.assert_close([got, ours], [want, theirs], rtol=1e-4, atol=1e-4, equal_nan=True)


def written(x):
    y = x.transpose(0, 1).clone().mul_(2).unsqueeze_(0)
    x[..., 1:3] += 1
    return y


UNGUARDED = {
    "views": lambda x: (
        x.transpose(0, 1).reshape(-1, 4),
        x.flatten(1),
        x[None].expand(2, -1, -1, 4),
    ),
    "joins": lambda x: (
        torch.cat([x, x[..., :4]], 1).flip(1),
        torch.stack([x, x]),
        x.repeat(2, 3, 1),
    ),
    "reductions": lambda x: (x.mean(1), x.sum((0, 1)), x.softmax(1), x.cumsum(1), x.sort(1)[0]),
    "norms": lambda x: (F.layer_norm(x, x.shape[1:]), F.rms_norm(x, [4]), F.normalize(x, dim=1)),
    "products": lambda x: (x @ x.mT, torch.einsum("bik,bij->kj", x, x)),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    "values": lambda x: (x / len(x), x * math.sqrt(x.shape[1]), x.half() * (x.size(1) + 1) ** -0.5),
    "ranges": lambda x: (torch.arange(len(x), len(x) + x.shape[1]), torch.linspace(1, 3, len(x))),
    "tensors of sizes": lambda x: (torch.tensor(x.shape), x.new_full((len(x),), x.shape[1])),
    "returned sizes": lambda x: (x + 1, x.shape, {"count": x.numel(), "half": len(x) / 2}),
    "masks": lambda x: (x.new_ones(len(x), x.shape[1]).triu(1), torch.eye(len(x))),
    "writes": written,
    "classes": lambda x: F.one_hot(torch.arange(len(x)), len(x) + 1) * math.pow(len(x), 2),
    "gradient": lambda x: torch.func.grad(lambda x: (x.softmax(1) @ x.mT).square().mean())(x),
}


@pytest.mark.parametrize("name", UNGUARDED)
def test_one_trace_serves_every_size(name):
    function = UNGUARDED[name]
    capture = captured(function, rows(*SIZES[0]))
    assert guards(capture) == set()
    for sizes in SIZES:
        assert_serves(capture, function, rows(*sizes))


def test_a_size_is_an_int_to_the_users_code():
    def f(x):
        return x + 1 if isinstance(x.shape[0], int) and not isinstance(x, float) else x - 1

    assert_serves(captured(f, rows(3, 5)), f, rows(2, 7))


def test_one_compile_serves_an_empty_axis():
    def function(x):
        return [UNGUARDED[name](x) for name in ("views", "attention", "values")], x.mean(1)

    program = fs.compile(function, *rows(2, 3), dynamic=BOTH, target="cpu")
    for (x,) in rows(2, 0), rows(3, 5):
        torch.testing.assert_close(program(x), function(x), equal_nan=True)


def through_a_copy(x):
    x.transpose(0, 1).contiguous().zero_()
    return x + 1


def assigned(x):
    x[torch.arange(len(x)), x.shape[1] - 1] = len(x)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: (x[:, -1], x[:, 1:], x[:, x.shape[1] - 1]), {"n >= 1"}),
        (assigned, {"n >= 1"}),
        (lambda x: x.squeeze(1), {"n != 1"}),
        (lambda x: x.amax(1), {"n >= 1"}),
        (lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=x.size(1) > 1), {"n >= 2"}),
        (lambda x: x * x.transpose(0, 1).is_contiguous(), {"b >= 1", "n >= 1", "b != 1", "n != 1"}),
        (through_a_copy, {"b != 1", "n != 1"}),
        (
            lambda x: F.batch_norm(x.mT, *x.new_ones(2, 4), training=True),
            {"b * n >= 1", "b * n != 1"},
        ),
    ],
)
def test_a_guard_is_made_where_the_meaning_depends_on_a_size(function, expected):
    capture = captured(function, rows(4, 4))
    assert guards(capture) == expected
    assert_serves(capture, function, rows(3, 7))


@pytest.mark.parametrize("function", [lambda x: x.squeeze(1) + 1, through_a_copy])
def test_a_size_of_one_that_fails_a_guard_gets_its_own_meaning(function):
    assert_serves(captured(function, rows(3, 1)), function, rows(3, 1))


@pytest.mark.parametrize(
    "view", [lambda x: x.transpose(0, 1), lambda x: x[:, :2], lambda x: x[:, : len(x)]]
)
def test_a_write_through_reshape_reaches_the_base_at_the_sizes_where_it_is_a_view(view):
    def function(x):
        view(x).reshape(-1).zero_()
        return x + 1

    first = captured(function, rows(3, 5))
    assert_serves(first, function, rows(2, 7))
    for sizes in (1, 4), (2, 2), (3, 3):
        fits = passes(first.named_graph.guards, dict(zip("bn", sizes, strict=True)))
        assert_serves(first if fits else captured(function, rows(*sizes)), function, rows(*sizes))


def test_a_median_along_a_run_time_axis_compiles():
    program = fs.compile(lambda x: x.median(1).values, *rows(2, 5), dynamic=BOTH, target="cpu")
    for (x,) in rows(3, 1), rows(1, 8):
        torch.testing.assert_close(program(x), x.median(1).values)


@pytest.mark.parametrize("norm", [F.layer_norm, F.rms_norm])
def test_a_norms_fixed_shape_is_a_guard(norm):
    assert guards(captured(lambda x: norm(x, [5, 4]), rows(3, 5))) == {"n == 5"}


def test_len_takes_sizes_until_the_last_of_two_overlapping_traces_ends():
    first, second = (taking_sizes(SimpleNamespace(found={0: assigned})) for _ in range(2))
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert "len" in globals()
    assert "len" not in globals()


def test_a_failed_guard_leaves_the_other_sizes_open():
    def function(x):
        return x.squeeze(1) @ x[..., :4].mT.sum(0)

    capture = captured(function, rows(1, 1))
    assert "n == 1" in guards(capture)
    assert_serves(capture, function, rows(5, 1))


def test_a_dynamic_axis_of_one_broadcasts_under_a_guard():
    dynamic = {"x": {1: "n"}, "y": {1: "m"}}
    capture = captured(lambda x, y: x + y, (*rows(2, 5), *rows(2, 1)), dynamic)
    assert guards(capture) == {"m == 1"}
    assert_serves(capture, torch.add, (*rows(2, 3), *rows(2, 1)))


def test_strides_are_compared_by_their_order():
    def function(x):
        return x.mul_(2).sum(1)

    capture = captured(function, (torch.randn(5, 2, 4).transpose(0, 1),))
    assert capture.resized(Call((torch.randn(7, 3, 4).transpose(0, 1),))) is not None
    assert capture.resized(Call(rows(3, 7))) is None


@pytest.mark.parametrize(
    "function",
    [
        lambda x: [x[k] for k in range(len(x))],
        lambda x: [*x],
        lambda x: x.split(2),
        lambda x: x * int(x.shape[0]),
        lambda x: x * np.sqrt(x.shape[0]),
        lambda x: x * (x.shape[0] in {1, 2}),
        lambda x: x * torch.arange(len(x)).sum().item(),
        lambda x: torch.kron(x, x),
    ],
)
def test_a_need_for_the_value_is_refused_with_its_line(function):
    with pytest.raises(SizeNeededError, match=rf"test_sizes.py:{function.__code__.co_firstlineno}"):
        captured(function, rows(3, 5))
    assert "len" not in globals()
    assert math.__class__.__name__ == "module"


def test_a_transformer_layer_and_a_decoder():
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval()
    decoder = Decoder(Architecture(1, 24, 32, 4, 2, 50)).eval()

    def function(x, ids):
        return layer(x), decoder(ids)

    capture = captured(function, (*rows(2, 2), torch.ones(2, 2).long()), BOTH | {"ids": BOTH["x"]})
    assert guards(capture) == set()
    for b, n in SIZES[:4]:
        assert_serves(capture, function, (*rows(b, n), torch.randint(50, (b, n))))


def test_an_image_of_any_height_and_width_with_its_gradient():
    layers = [nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    model = nn.Sequential(*layers, nn.Upsample(scale_factor=2), nn.AdaptiveMaxPool2d((2, 3))).eval()

    def function(x):
        return torch.func.grad_and_value(lambda x: model(x).square().sum())(x)

    capture = captured(function, (torch.randn(2, 3, 8, 8),), {"x": {0: "b", 2: "h", 3: "w"}})
    for b, h, w in (2, 8, 8), (1, 13, 5), (3, 1, 2):
        assert_serves(capture, function, (torch.randn(b, 3, h, w),))


def test_one_compile_decodes_with_a_growing_cache():
    def step(x, cache):
        cache = torch.cat([cache, x * torch.arange(cache.shape[1], cache.shape[1] + 1)], 1)
        return F.scaled_dot_product_attention(x, cache, cache), cache

    (x,), (cache,) = rows(2, 1), rows(2, 0)
    program = fs.compile(step, x, cache, dynamic={"cache": {1: "past"}}, target="cpu")
    for _ in range(4):
        torch.testing.assert_close(program(x, cache), step(x, cache))
        assert program._build.resized(Call((x, cache))) is not None
        x, cache = step(x, cache)


def test_dropout_is_checked_against_the_same_draws():
    program = fs.compile(lambda x: F.dropout(x, 0.5), *rows(2, 5), dynamic=BOTH, target="cpu")
    assert program.check(*rows(3, 4)).ok


def test_an_exported_program_brings_its_dimensions():
    class Pairs(nn.Module):
        def forward(self, x, more):
            return x.sum(1) + more["flat"].view(-1, 2).sum(1, keepdim=True)

    def arguments(b, n):
        return *rows(b, n), {"flat": torch.randn(2 * b)}

    batch = Dim("batch", max=9)
    shapes = {0: batch, 1: Dim.AUTO}, {"flat": {0: 2 * batch}}
    exported = export(Pairs(), arguments(3, 5), dynamic_shapes=shapes)
    capture = captured(exported, (), True)
    assert capture.sizes == {"batch": 3, "x_1": 5, "more_flat_0": 6}
    assert_serves(capture, Pairs(), arguments(9, 2))
    for refused in {"batch": 10, "more_flat_0": 20}, {"batch": 4}:
        assert not passes(capture.named_graph.guards, capture.sizes | refused)
    with pytest.raises(fs.FusescopeError, match=r"size\(\)\[0\] <= 9"):
        captured(exported, arguments(10, 2), True)
