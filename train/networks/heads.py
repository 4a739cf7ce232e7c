"""BDQ's heads: the state value, and the advantages of each branch's bins."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from bdq.train.config import Config

from .grid import Grid
from .layers import HEAD_GAIN, GroupedLinear, Linear

MOST_TABULATED = 512  # outputs of a layer; the table grows with their square


def dueling_heads(grid: Grid, config: Config, ordered: list[bool]) -> nn.Module:
    """From the trunk to V `[B, 1]` and to A `[B, N, n]` less each branch's mean.

    Both are float32, because V is large compared with the differences between advantages.
    """
    if config.head_hidden:
        return HiddenHeads(config.hidden[-1], config.head_hidden, grid)
    if config.knots and any(ordered):
        detail = config.constants.bin_detail
        return SmoothHeads(config.hidden[-1], grid, config.knots, detail, ordered).tabulate()
    return LinearHeads(config.hidden[-1], grid).tabulate()


class LinearHeads(nn.Module):
    """One linear layer gives V, then every bin's advantage, then `extra` more outputs."""

    firsts: Tensor
    table: Tensor | None  # [N * n, layer outputs]: each bin's Q as a weighted sum of the outputs

    def __init__(self, inputs: int, grid: Grid, extra: int = 0) -> None:
        super().__init__()
        self.grid, self.sizes = grid, [1, grid.total, extra]
        self.outputs = Linear(inputs, sum(self.sizes), HEAD_GAIN)
        self.register_buffer("table", None, persistent=False)
        self.register_buffer("firsts", torch.arange(grid.branches) * grid.width, persistent=False)

    def tabulate(self) -> Self:
        """Make the table for `mean_value`, if it is small enough to pay."""
        if (size := self.outputs.out_features) <= MOST_TABULATED:
            mixed = self._mixed(torch.eye(size))
            self.table = mixed[:1] + mixed[1:]
        return self

    def mean_value(self, shared: Tensor, choice: Tensor) -> Tensor:
        """mean_d Q_d(s, a_d) as `[B, 1]`, with a few operations where `forward` takes dozens."""
        assert self.table is not None
        weights = functional.embedding_bag(choice + self.firsts, self.table, mode="mean")
        return (self.outputs(shared).float() * weights).sum(1, keepdim=True)

    def forward(self, shared: Tensor) -> tuple[Tensor, Tensor]:
        layer, grid = self.outputs, self.grid
        # Smoothing and centring are linear, so they can be applied to the weights instead of the
        # outputs, which is less work for a large batch. onnxruntime does it once, on loading,
        # but with unequal branches every step would then compute the padding too.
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
        """Smooth and centre: `[layer outputs, any]` to `[1 + N * n, any]`, with V first."""
        value, own, extra = rows.split(self.sizes)
        advantages = self._advantages(self.grid.split(own.T).permute(1, 2, 0), extra)
        return torch.cat([value, self.grid.centred(advantages).flatten(0, 1)])

    def _advantages(self, own: Tensor, extra: Tensor) -> Tensor:
        return own


class SmoothHeads(LinearHeads):
    """Neighbouring bins learn together: A(bin) = line(bin) + detail * (the bin's own output).

    The line is piecewise linear. Its knots, the points where it may bend, are evenly spaced over a
    branch's bins, and the layer has one more output for each.
    """

    blend: Tensor
    detail: Tensor

    def __init__(
        self, inputs: int, grid: Grid, knots: int, detail: float, ordered: list[bool]
    ) -> None:
        super().__init__(inputs, grid, grid.branches * knots)
        counts = torch.tensor(grid.counts)[:, None, None]
        smooth = torch.tensor(ordered)[:, None, None] & (counts > knots)
        places = torch.arange(grid.width) * (knots - 1) / (counts - 1).clamp(min=1)
        blend = (1 - (places.mT - torch.arange(knots)).abs()).clamp(min=0) * smooth
        self.register_buffer("blend", blend, persistent=False)  # [N, n, knots]
        self.register_buffer("detail", torch.where(smooth, detail, 1.0), persistent=False)

    def _advantages(self, own: Tensor, extra: Tensor) -> Tensor:
        lines = self.blend.bmm(extra.unflatten(0, (self.grid.branches, -1)))
        return lines.addcmul(own, self.detail)


class HiddenHeads(nn.Module):
    """Each head has a hidden layer of its own. One matrix multiplication computes them all."""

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
