"""Layers that compute in their input's precision and keep float32 weights."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..config import Config

HEAD_GAIN = 0.01  # heads start near zero, so that no action starts far ahead


class Linear(nn.Linear):
    def __init__(self, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__(inputs, outputs)
        with torch.no_grad():
            self.weight.mul_(gain)
            self.bias.mul_(gain)

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight.to(x.dtype), self.bias.to(x.dtype))


class GroupedLinear(nn.Module):
    """Separate linear layers in one batched product: `[groups, B, in]` to `[groups, B, out]`."""

    def __init__(self, groups: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        bound = gain / inputs**0.5
        self.weight = nn.Parameter(torch.empty(groups, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(groups, 1, outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias.to(x.dtype), x, self.weight.to(x.dtype))


def trunk(inputs: int, config: Config) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, width in pairwise([inputs, *config.hidden]):
        layers.append(Linear(before, width))
        if config.layer_norm:
            layers.append(nn.LayerNorm(width))
        layers.append(nn.ReLU(inplace=True))
    return nn.Sequential(*layers)
