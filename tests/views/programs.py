"""Small programs that the tests of the views, the controller and the browser share."""

import copy
from dataclasses import replace

import numpy as np

import fusescope as fs
from fusescope.ir.naming import name_nodes
from fusescope.pipeline import compile_graph

MARKUP = "<img src=x onerror=\"console.error('injected')\"></script>"
DOT = '"; }'
ROWS = np.random.default_rng(0).standard_normal((64, 256), dtype=np.float32)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def centred_twice(x):
    """Two kernels: the row sums need the sum of every column."""
    columns = x.sum(axis=0)
    y = (x - columns) * 0.5
    return y - y.sum(axis=1, keepdims=True)


def squash(x):
    return np.tanh(x)


def with_helper(x):
    a = squash(x)
    b = np.cos(a)
    again = np.tanh(x)
    return b * again


def norm_gelu_sum(x):
    """Two kernels, which both compute `centred`."""
    centred = x - x.mean(-1, keepdims=True)
    y = centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)
    return (0.5 * y * (1 + np.tanh(0.8 * y))).sum(axis=0)


def chain(ops):
    """Four ops and a reduction, over and over, along alternating axes."""

    def layers(x, bias):
        for layer in range(ops // 5):
            z = np.tanh(x * 1.01 + bias)
            x = z - z.sum(axis=layer % 2, keepdims=True)
        return x

    return fs.compile(layers, fs.spec((64, 128)), fs.spec((128,)), target="h100")


def compiled(function=softmax, x=ROWS, **options):
    return fs.compile(function, x, **{"target": "h100", **options})


def centred_if_long(x, weight):
    """Two kernels, and a guard."""
    if x.shape[1] > 1:
        x = x - x.sum(axis=1, keepdims=True) / x.shape[1]
    e = np.exp(x * weight)
    return e, e.max(axis=0)


def sized(**options):
    dynamic = {"x": {0: "batch", 1: "length"}, "weight": {0: "length"}}
    options = {"target": "h100", "dynamic": dynamic, **options}
    return fs.compile(centred_if_long, ROWS, ROWS[0], **options)


def hostile(listings=True):
    """Softmax with names that a model file could carry."""
    build = compiled()._build
    graph = replace(name_nodes(build.capture.graph, {"e": MARKUP, "sub": DOT}), name=MARKUP)
    capture = copy.copy(build.capture)
    capture.graph, capture.listings = graph, capture.listings * listings
    compilation = compile_graph(graph, build.options)
    return fs.Program(replace(build, capture=capture, compilation=compilation))
