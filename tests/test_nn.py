"""fs.nn against PyTorch: on real arrays, and compiled."""

import numpy as np
import pytest
import torch

import fusescope as fs
from fusescope import nn

F = torch.nn.functional
IMAGE, SIGNAL = (2, 6, 11, 9), (2, 6, 23)


def same(ours, theirs, *shapes, **options):
    return lambda *a: ours(*a, **options), lambda *a: theirs(*a, **options), shapes


LAYERS = {
    "conv": same(nn.conv2d, F.conv2d, IMAGE, (8, 6, 3, 2), (8,), stride=(2, 1), padding=(1, 2)),
    "dilated": same(nn.conv2d, F.conv2d, IMAGE, (8, 3, 3, 3), dilation=2, groups=2, padding="same"),
    "pointwise": same(nn.conv2d, F.conv2d, IMAGE, (8, 6, 1, 1)),
    "depthwise": same(nn.conv2d, F.conv2d, IMAGE, (6, 1, 3, 3), (6,), groups=6, padding=1),
    "conv1d": same(nn.conv1d, F.conv1d, SIGNAL, (4, 6, 5), stride=3, padding=2),
    "transposed": same(
        *(nn.conv_transpose2d, F.conv_transpose2d, IMAGE, (6, 2, 3, 3), (4,)),
        **{"stride": 2, "padding": (1, 3), "output_padding": 1, "groups": 2},
    ),
    "transposed1d": same(nn.conv_transpose1d, F.conv_transpose1d, SIGNAL, (6, 3, 2), dilation=2),
    "max": same(nn.max_pool, F.max_pool2d, IMAGE, kernel_size=3, stride=2, padding=1),
    "ceil": same(nn.max_pool, F.max_pool2d, IMAGE, kernel_size=2, padding=1, ceil_mode=True),
    "average": same(nn.avg_pool, F.avg_pool2d, IMAGE, kernel_size=4, padding=1, ceil_mode=True),
    "exclusive": same(
        nn.avg_pool, F.avg_pool1d, SIGNAL, kernel_size=3, padding=1, count_include_pad=False
    ),
    "adaptive": same(nn.adaptive_avg_pool, F.adaptive_avg_pool2d, IMAGE, output_size=(4, 3)),
    "adaptive max": same(nn.adaptive_max_pool, F.adaptive_max_pool1d, SIGNAL, output_size=5),
    "global": (nn.global_avg_pool, lambda x: x.mean((2, 3), keepdim=True), [IMAGE]),
    "nearest": same(nn.resize, F.interpolate, IMAGE, size=(22, 7)),
    "bilinear": same(nn.resize, F.interpolate, IMAGE, size=(16, 5), mode="bilinear"),
    "corners": same(nn.resize, F.interpolate, SIGNAL, size=40, mode="linear", align_corners=True),
    "batch norm": (
        lambda x, m, v, w: nn.batch_norm(x, m, abs(v), w),
        lambda x, m, v, w: F.batch_norm(x, m, abs(v), w),
        [IMAGE, (6,), (6,), (6,)],
    ),
    "layer norm": (nn.layer_norm, lambda x, *p: F.layer_norm(x, (23,), *p), [SIGNAL, (23,), (23,)]),
    "rms norm": (nn.rms_norm, lambda x, w: F.rms_norm(x, (23,), w, 1e-6), [SIGNAL, (23,)]),
    "group norm": (lambda x: nn.group_norm(x, 3), lambda x: F.group_norm(x, 3), [IMAGE]),
    "softmaxes": (
        lambda x: nn.softmax(x, 1) + nn.log_softmax(x, 1),
        lambda x: x.softmax(1) + x.log_softmax(1),
        [SIGNAL],
    ),
    "activations": (
        lambda x: nn.gelu(x) + nn.gelu(x, "tanh") * nn.silu(x) - nn.relu(x) * nn.sigmoid(x),
        lambda x: F.gelu(x) + F.gelu(x, approximate="tanh") * F.silu(x) - x.relu() * x.sigmoid(),
        [SIGNAL],
    ),
}


def random(shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_matches_pytorch_and_is_one_kernel(name, compile_here):
    ours, theirs, shapes = LAYERS[name]
    arguments = random(shapes)
    want = theirs(*map(torch.from_numpy, arguments)).numpy()
    np.testing.assert_allclose(ours(*arguments), want, atol=2e-5, strict=True)
    program = compile_here(ours, *arguments)
    np.testing.assert_allclose(program(*arguments), want, atol=2e-5, strict=True)
    assert len(program.with_options(matmul="generated").kernels) == 1


def test_a_whole_residual_block_is_one_convolution_kernel():
    def block(x, w, bias, mean, variance):
        return nn.relu(nn.batch_norm(nn.conv2d(x, w, bias, padding=1), mean, abs(variance) + 1) + x)

    arguments = random([(2, 16, 8, 8), (16, 16, 3, 3), (16,), (16,), (16,)], np.float16)
    program = fs.compile(block, *arguments)
    assert [kernel.kind for kernel in program.kernels] == ["convolution"]
    np.testing.assert_allclose(program(*arguments), block(*arguments), rtol=2e-3, atol=2e-2)
    assert "library" in [kernel.kind for kernel in program.with_options(target="cpu").kernels]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: nn.conv2d(x, np.ones((4, 5, 3, 3), np.float32)), "do not fit the input"),
        (lambda x: nn.conv1d(x, np.ones((4, 6, 3), np.float32)), "1 spatial"),
        (lambda x: nn.max_pool(x, 2, stride=0), "stride takes"),
        (lambda x: nn.max_pool(x, 12), "window of 12"),
        (lambda x: nn.resize(x, 4, mode="cubic"), "mode must be"),
    ],
)
def test_a_layer_that_does_not_fit_is_refused(function, message):
    (x,) = random([IMAGE])
    for attempt in (function, lambda x: fs.compile(function, x)):
        with pytest.raises(fs.FusescopeError, match=message):
            attempt(x)
