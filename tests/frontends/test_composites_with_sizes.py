"""A composite that is built once with named sizes equals the one built for each size."""

import numpy as np
import pytest

from fusescope.errors import SizeNeededError
from fusescope.frontends.composites import (
    attention,
    contractions,
    convolution,
    grids,
    layers,
    movement,
    pooling,
    resizing,
    statistics,
)
from fusescope.frontends.composites.draws import Draws
from fusescope.frontends.composites.logsumexp import logsumexp
from fusescope.frontends.composites.searching import search_sorted
from fusescope.frontends.composites.sorting import median, ranked
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import FLOAT64, INT64
from fusescope.ir.evaluator import evaluate
from fusescope.ir.resizing import at_sizes
from fusescope.ir.sizes import Guards, named, recording

ONES = (1, 1)
WEIGHTS = np.linspace(-1, 1, 36).reshape(2, 2, 3, 3)


def causal(b, x):
    n = x.shape[2]
    key = b.concat([x, x], 2)
    return attention.attention(b, x, key, key, visible=attention.causal_mask(b, n, 2 * n, n))


def same_convolution(b, x):
    pads = convolution.same_pads(x.shape[2:], (3, 3), (2, 2), ONES)
    return convolution.convolution(b, x, b.constant(WEIGHTS), None, (2, 2), pads, ONES)


def transposed(b, x):
    return convolution.transposed_convolution(
        b, x, b.constant(WEIGHTS), None, (2, 2), [ONES] * 2, ONES
    )


def average(*settings, counts=False, **more):
    return lambda b, x: pooling.average_pool(b, x, pooling.Windows(*settings, **more), counts)


def padded(mode, before, after):
    return lambda b, x: movement.pad_from_inside(
        b, x, [(0, 0), (0, 0), (before, after), (0, 0)], mode
    )


def resized(rule):
    def build(b, x):
        return resizing.linear(b, x, {2: resizing.positions(rule, x.shape[2], 2 * x.shape[3], b)})

    return build


def searched(b, x):
    return search_sorted(b, ranked(b, b.reshape(x, [x.size]), 0)[0], b.constant(WEIGHTS), True)


def sampled(b, x):
    grid = b.broadcast(b.constant(3 * WEIGHTS.reshape(3, 6, 2)), [x.shape[0], 3, 6, 2])
    return grids.grid_sample(b, x, grid, grids.Sampling("linear", "reflection", True))


ANY, BOTH = "True", "h >= 1 and w >= 1"
CASES = {
    "attention": (causal, ANY),
    "softmax": (lambda b, x: layers.log_softmax(b, x, [2]), ANY),
    "logsumexp": (lambda b, x: logsumexp(b, x, [2, 3]), ANY),
    "group_norm": (lambda b, x: layers.group_norm(b, x, 2, None, None, 1e-5), ANY),
    "variance": (lambda b, x: statistics.variance(b, x, [2], correction=1.5), ANY),
    "einsum": (lambda b, x: contractions.einsum(b, "nchw,ndhv->nwv", [x, x]), ANY),
    "roll": (lambda b, x: movement.roll(b, movement.roll(b, x, 2, -3), 3, x.shape[3] // 2), ANY),
    "tile": (lambda b, x: movement.tile(b, x, [x.shape[0], 2]), ANY),
    "triangle": (lambda b, x: movement.triangle(b, x, x.shape[3] - x.shape[2], True), ANY),
    "sort": (lambda b, x: ranked(b, x, 2)[1], ANY),
    "draws": (lambda b, x: Draws(b, b.constant(5, INT64), int).uniform(x.shape, FLOAT64), ANY),
    "search": (searched, "n * h * w < 2**15"),
    "median": (lambda b, x: median(b, x, [2], False, FLOAT64), "h >= 1"),
    "diagonal": (lambda b, x: movement.diagonal(b, x, 2, 3), "h <= w"),
    "reflect": (padded("reflect", 2, 1), "h >= 3"),
    "symmetric": (padded("symmetric", 2, 1), "h >= 2"),
    "wrap": (padded("wrap", 2, 1), "h >= 2"),
    "edge": (padded("edge", 2, 1), "h >= 1"),
    "laps": (padded("reflect", 20, 30), "1 <= h <= 20"),
    "convolution": (same_convolution, BOTH),
    "transposed": (transposed, BOTH),
    "average": (average((3, 3), (2, 1), [ONES] * 2), BOTH),
    "overhang": (average((2, 2), (2, 2), [(0, 0)] * 2, counts=True, ceil_mode=True), BOTH),
    "adaptive": (lambda b, x: pooling.adaptive_pool(b, x, (3, 2), "mean"), BOTH),
    "adaptive_max": (lambda b, x: pooling.adaptive_pool(b, x, (1, 4), "max"), BOTH),
    "half_pixel": (resized("half_pixel"), ANY),
    "align_corners": (resized("align_corners"), ANY),
    "grid": (sampled, ANY),
}
NEED_PIXELS = ("attention", "half_pixel", "align_corners", "grid")


def built(build, n, h, w):
    builder = Builder("test")
    return builder.finish([build(builder, builder.input("x", (n, 2, h, w), FLOAT64))])


@pytest.mark.parametrize("name", CASES)
def test_one_graph_serves_all_sizes_with_only_the_guards_that_it_needs(name):
    build, expected = CASES[name]
    with recording(Guards(is_tracing=True)) as guards:
        graph = built(build, named("n", 2), named("h", 6), named("w", 6))
    for n, h, w in [(0, 3, 4), (1, 1, 1), (2, 0, 3), (2, 3, 0), (3, 2, 5), (1, 7, 12), (2, 9, 4)]:
        sizes = {"n": n, "h": h, "w": w}
        passes = all(guard.holds(sizes) for guard in guards)
        assert passes == eval(expected, {}, sizes), (sizes, list(guards))
        if passes and (h * w or name not in NEED_PIXELS):
            x = np.random.default_rng(0).normal(size=(n, 2, h, w))
            (ours,), (theirs,) = (
                evaluate(each, [x]) for each in (at_sizes(graph, sizes), built(build, n, h, w))
            )
            np.testing.assert_allclose(ours, theirs, atol=1e-12, strict=True, err_msg=f"{sizes}")


def test_an_array_for_each_element_is_refused():
    with pytest.raises(SizeNeededError, match="makes `n` arrays"):
        built(lambda b, x: movement.unstack(b, x, 0), named("n", 2), 3, 3)
