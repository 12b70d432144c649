"""A small model whose layers repeat, with kernels that are quick to compile and to run."""

import torch
from torch import nn

import fusescope as fs

LAYERS = 12


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(32), nn.Linear(32, 32)

    def forward(self, x):
        y = self.norm(x)
        return x + torch.tanh(self.linear(y))


class Tower(nn.Module):
    """A stem, and then two kernels in each layer."""

    def __init__(self, layers=LAYERS):
        super().__init__()
        self.stem, self.layers = nn.Softmax(0), nn.ModuleList(Layer() for _ in range(layers))

    def forward(self, x):
        x = self.stem(x)
        for layer in self.layers:
            x = layer(x)
        return x


def rows():
    return torch.randn(32, 32, generator=torch.Generator().manual_seed(0))


def tower(**options):
    return fs.compile(Tower().eval(), rows(), **{"target": "h100", **options})
