"""BDQ's heads: the state value, and the advantages of each branch's bins."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bdq.train.config import Config

from .grid import Grid
from .layers import HEAD_GAIN, GroupedLinear, Linear

DETAIL = 0.3  # how much more slowly a bin departs from its neighbours than they move together


def dueling_heads(grid: Grid, config: Config, ordered: list[bool]) -> nn.Module:
    """From the trunk to V `[B, 1]` and to A `[B, N, n]` less each branch's mean.

    Both are float32: V is large beside the differences that matter.
    """
    if config.head_hidden:
        return HiddenHeads(config.hidden[-1], config.head_hidden, grid)
    if config.knots and any(ordered):
        return SmoothHeads(config.hidden[-1], grid, config.knots, ordered)
    return LinearHeads(config.hidden[-1], grid)


class LinearHeads(nn.Module):
    """One product gives V, then every bin's advantage, then any `more` outputs."""

    def __init__(self, inputs: int, grid: Grid, more: int = 0) -> None:
        super().__init__()
        self.grid, self.sizes = grid, [1, grid.total, more]
        self.outputs = Linear(inputs, sum(self.sizes), HEAD_GAIN)

    def forward(self, shared: Tensor) -> tuple[Tensor, Tensor]:
        layer, grid = self.outputs, self.grid
        # Mixing is linear, so it can be done on the weights in place of the outputs. That is less
        # work in a large batch. A file does it only once, but would then multiply the padding too.
        exporting = torch.compiler.is_exporting()
        if (not grid.padded) if exporting else len(shared) > layer.in_features:
            rows = self._mixed(torch.cat([layer.weight, layer.bias[:, None]], 1))
            weight, bias = rows.to(shared.dtype).split([layer.in_features, 1], 1)
            outputs = functional.linear(shared, weight, bias.squeeze(1)).float()
        else:
            outputs = self._mixed(layer(shared).float().T).T
        value, advantages = outputs.split([1, grid.branches * grid.width], 1)
        return value, advantages.reshape(-1, grid.branches, grid.width)

    def _mixed(self, rows: Tensor) -> Tensor:
        """From a row for each of the layer's outputs, V's row and each bin's centred one."""
        value, own, more = rows.split(self.sizes)
        advantages = self._advantages(self.grid.split(own.T).permute(1, 2, 0), more)
        return torch.cat([value, self.grid.centred(advantages).flatten(0, 1)])

    def _advantages(self, own: Tensor, more: Tensor) -> Tensor:
        return own


class SmoothHeads(LinearHeads):
    """Neighbouring bins learn together: a line through a few knots, plus each bin's own detail."""

    blend: Tensor
    detail: Tensor

    def __init__(self, inputs: int, grid: Grid, knots: int, ordered: list[bool]) -> None:
        super().__init__(inputs, grid, grid.branches * knots)
        counts = torch.tensor(grid.counts)[:, None, None]
        smooth = torch.tensor(ordered)[:, None, None] & (counts > knots)
        places = torch.arange(grid.width) * (knots - 1) / (counts - 1).clamp(min=1)
        blend = (1 - (places.mT - torch.arange(knots)).abs()).clamp(min=0) * smooth
        self.register_buffer("blend", blend, persistent=False)  # [N, n, knots]
        self.register_buffer("detail", torch.where(smooth, DETAIL, 1.0), persistent=False)

    def _advantages(self, own: Tensor, more: Tensor) -> Tensor:
        lines = self.blend.bmm(more.unflatten(0, (self.grid.branches, -1)))
        return lines.addcmul(own, self.detail)


class HiddenHeads(nn.Module):
    """Each head has a hidden layer of its own. One product computes all of those."""

    def __init__(self, inputs: int, width: int, grid: Grid) -> None:
        super().__init__()
        self.grid, self.width = grid, width
        self.hidden = Linear(inputs, (1 + grid.branches) * width)
        self.value = Linear(width, 1, HEAD_GAIN)
        self.advantages = GroupedLinear(grid.branches, width, grid.width, HEAD_GAIN)

    def forward(self, shared: Tensor) -> tuple[Tensor, Tensor]:
        branches, width = self.grid.branches, self.width
        for_value, rest = self.hidden(shared).relu().split([width, branches * width], 1)
        advantages = self.advantages(rest.reshape(-1, branches, width).transpose(0, 1))
        centred = self.grid.centred(advantages.float().mT)
        return self.value(for_value.float()), centred.permute(2, 0, 1)
