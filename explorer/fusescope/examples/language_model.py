"""A decoder with SmolLM2-135M's architecture, in plain PyTorch, so that nothing is downloaded."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Architecture(NamedTuple):
    layers: int = 30
    width: int = 576
    hidden: int = 1536
    heads: int = 9
    key_value_heads: int = 3
    vocabulary: int = 49152
    rope_base: float = 100_000.0
    epsilon: float = 1e-5

    @property
    def head_width(self) -> int:
        return self.width // self.heads


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


class Layer(nn.Module):
    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        width, shared = sizes.width, sizes.key_value_heads * sizes.head_width
        self.head_width = sizes.head_width
        self.attention_norm, self.mlp_norm = (nn.RMSNorm(width, sizes.epsilon) for _ in range(2))
        self.q, self.out = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(width, shared, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, sizes.hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(sizes.hidden, width, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        normed = self.attention_norm(x)
        q, k, v = (
            projection(normed).unflatten(-1, (-1, self.head_width)).transpose(1, 2)
            for projection in (self.q, self.k, self.v)
        )
        mixed = functional.scaled_dot_product_attention(
            _rotated(q, cos, sin), _rotated(k, cos, sin), v, is_causal=True, enable_gqa=True
        )
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        normed = self.mlp_norm(x)
        return torch.add(x, self.down(functional.silu(self.gate(normed)) * self.up(normed)))


class Decoder(nn.Module):
    """From token ids to logits. The head shares the embedding's weights."""

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        self.sizes = sizes
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.width)
        self.layers = nn.ModuleList(Layer(sizes) for _ in range(sizes.layers))
        self.norm = nn.RMSNorm(sizes.width, sizes.epsilon)

    def forward(self, ids: Tensor) -> Tensor:
        width, device = self.sizes.head_width, ids.device
        rates = self.sizes.rope_base ** -(torch.arange(0, width, 2, device=device) / width)
        angles = torch.outer(torch.arange(ids.shape[1], device=device), rates).repeat(1, 2)
        x = self.embedding(ids)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        for layer in self.layers:
            x = layer(x, cos, sin)
        return functional.linear(self.norm(x), self.embedding.weight)


def on_meta(sizes: Architecture, tokens: int) -> tuple[Decoder, Tensor]:
    """The model and its argument, with shapes and no memory."""
    with torch.device("meta"):
        return Decoder(sizes).eval(), torch.zeros(1, tokens, dtype=torch.int64)
