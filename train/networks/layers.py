"""Layers that compute in their input's precision and keep float32 weights."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from bdq.train.config import Config

HEAD_GAIN = 0.01  # heads start near zero, so that no action starts far ahead
DQN_CONVOLUTIONS = (32, 8, 4), (64, 4, 2), (64, 3, 1)  # channels, kernel, stride


class Linear(nn.Linear):
    def __init__(self, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__(inputs, outputs)
        with torch.no_grad():
            self.weight.mul_(gain)
            self.bias.mul_(gain)

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight.to(x.dtype), self.bias.to(x.dtype))


class GroupedLinear(nn.Module):
    """Separate linear layers, computed together: `[groups, B, in]` to `[groups, B, out]`."""

    def __init__(self, groups: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        bound = gain / inputs**0.5
        self.weight = nn.Parameter(torch.empty(groups, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(groups, 1, outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias.to(x.dtype), x, self.weight.to(x.dtype))


class Convolution(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        return functional.conv2d(x, self.weight.to(x.dtype), self.bias.to(x.dtype), self.stride)  # type: ignore[union-attr]


def encoder(inputs: tuple[int, ...]) -> tuple[nn.Sequential, int]:
    """DQN's convolutions for `(channels, height, width)`, nothing for `(size,)`; and its size."""
    layers: list[nn.Module] = []
    channels, *sides = inputs
    for width, kernel, stride in DQN_CONVOLUTIONS if sides else ():
        layers += Convolution(channels, width, kernel, stride), nn.ReLU(inplace=True)
        channels, sides = width, [(side - kernel) // stride + 1 for side in sides]
    return nn.Sequential(*layers, *[nn.Flatten()] * bool(sides)), channels * math.prod(sides)


def stack(widths: list[int], layer_norm: bool, groups: int = 0) -> nn.Sequential:
    """ReLU layers from the first width to the last; with `groups`, that many side by side."""
    layers: list[nn.Module] = []
    for before, width in pairwise(widths):
        layers.append(GroupedLinear(groups, before, width) if groups else Linear(before, width))
        if layer_norm:  # groups must not share a gain
            layers.append(nn.LayerNorm(width, elementwise_affine=not groups))
        layers.append(nn.ReLU(inplace=True))
    return nn.Sequential(*layers)


def trunk(inputs: tuple[int, ...], config: Config) -> nn.Sequential:
    encode, size = encoder(inputs)
    return encode + stack([size, *config.hidden], config.layer_norm)
