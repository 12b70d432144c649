"""The workloads of `workloads.py`, written in PyTorch. That module has their sizes and data."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fusescope.examples.workloads import WORKLOADS, Sizes
from fusescope.frontends.torch.tensors import meta_like, to_tensor
from fusescope.ir.dtypes import FLOAT32, DType

FUNCTIONS: dict[str, Callable[..., Any]] = {}


def inputs(name: str, sizes: Sizes, dtype: DType = FLOAT32) -> list[Tensor]:
    """The same seeded data that the NumPy version gets."""
    return [to_tensor(array) for array in WORKLOADS[name].inputs(sizes, dtype)]


def meta_inputs(name: str, sizes: Sizes, dtype: DType) -> list[Tensor]:
    return [meta_like(spec) for spec in WORKLOADS[name].specs(sizes, dtype)]


def workload(function: Callable[..., Any]) -> Callable[..., Any]:
    FUNCTIONS[function.__name__] = function
    return function


@workload
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    y = x + bias
    return 0.5 * y * (1.0 + torch.erf(y * 0.7071067811865476))


@workload
def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


@workload
def chain20(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    """Exactly twenty elementwise operations, with reused intermediates."""
    a = x * y + z
    b = torch.tanh(a) - 0.5 * x
    c = torch.sqrt(b * b + 1.0)
    d = torch.exp(-torch.abs(y)) / c
    e = torch.maximum(d, torch.sigmoid(a))
    f = torch.log(e + 1.0)
    return torch.where(z > 0.0, f, b) * y + d


@workload
def adam(param: Tensor, grad: Tensor, m: Tensor, v: Tensor) -> tuple[Tensor, ...]:
    lr, beta1, beta2, eps, step = 1e-3, 0.9, 0.999, 1e-8, 10
    m = beta1 * m + (1 - beta1) * grad
    v = beta2 * v + (1 - beta2) * grad * grad
    m_hat = m / (1 - beta1**step)
    v_hat = v / (1 - beta2**step)
    return param - lr * m_hat / (torch.sqrt(v_hat) + eps), m, v


@workload
def softmax(x: Tensor) -> Tensor:
    e = torch.exp(x - x.amax(-1, keepdim=True))
    return e / e.sum(-1, keepdim=True)


@workload
def masked_softmax(scores: Tensor, keep: Tensor) -> Tensor:
    return torch.softmax(torch.where(keep, scores * 0.125, float("-inf")), dim=-1)


@workload
def layernorm(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    centered = x - x.mean(-1, keepdim=True)
    var = (centered * centered).mean(-1, keepdim=True)
    return centered * torch.rsqrt(var + 1e-5) * gamma + beta


@workload
def residual_rmsnorm(x: Tensor, residual: Tensor, gamma: Tensor) -> tuple[Tensor, ...]:
    h = x + residual
    wide = h.to(torch.promote_types(h.dtype, torch.float32))
    normed = wide * torch.rsqrt((wide * wide).mean(-1, keepdim=True) + 1e-6)
    return normed.to(h.dtype) * gamma, h


@workload
def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    """Per-row loss, without the final mean."""
    return -torch.log_softmax(logits, dim=-1).gather(-1, target[:, None])[:, 0]


@workload
def column_sum(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(0)


@workload
def full_reduction(a: Tensor, b: Tensor) -> Tensor:
    diff = a - b
    return (diff * diff).mean()


@workload
def layernorm_backward(
    dy: Tensor, x: Tensor, gamma: Tensor, mean: Tensor, rstd: Tensor
) -> tuple[Tensor, ...]:
    """Row reductions (dx) and column reductions (dgamma, dbeta) of the same data."""
    x_hat = (x - mean) * rstd
    g = dy * gamma
    c1 = (g * x_hat).mean(-1, keepdim=True)
    c2 = g.mean(-1, keepdim=True)
    return (g - x_hat * c1 - c2) * rstd, (dy * x_hat).sum(0), dy.sum(0)


@workload
def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = x.shape[-1] // 2
    rotated = torch.cat([-x[..., half:], x[..., :half]], dim=-1)
    return x * cos + rotated * sin


@workload
def transpose_add(a: Tensor, b: Tensor) -> Tensor:
    return a + b.t()


@workload
def embedding_layernorm(
    ids: Tensor, table: Tensor, positions: Tensor, gamma: Tensor, beta: Tensor
) -> Tensor:
    h = functional.embedding(ids, table) + positions
    return functional.layer_norm(h, h.shape[-1:], gamma, beta)


@workload
def matmul_bias_gelu(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return functional.gelu(x @ w.t() + bias)


@workload
def matmul_bias_residual(
    x: Tensor, w: Tensor, bias: Tensor, residual: Tensor
) -> tuple[Tensor, ...]:
    y = x @ w.t() + bias
    return y + residual, y


@workload
def mlp(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
    return functional.linear(functional.gelu(functional.linear(x, w1, b1)), w2, b2)


@workload
def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    scores = (q @ k.transpose(-1, -2)) * q.shape[-1] ** -0.5
    return torch.softmax(scores, dim=-1) @ v


@workload
def conv_bn_relu(
    x: Tensor, w: Tensor, mean: Tensor, var: Tensor, gamma: Tensor, beta: Tensor
) -> Tensor:
    return functional.relu(
        functional.batch_norm(functional.conv2d(x, w, padding=1), mean, var, gamma, beta)
    )


@workload
def depthwise_bn_relu(
    x: Tensor, w: Tensor, mean: Tensor, var: Tensor, gamma: Tensor, beta: Tensor
) -> Tensor:
    y = functional.conv2d(x, w, padding=1, groups=x.shape[1])
    return functional.relu(functional.batch_norm(y, mean, var, gamma, beta))
