"""Dueling DDQN: one output for every joint action."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from bdq.errors import ConfigError
from bdq.spec import Spec
from bdq.train.config import Config

from .base import Branched, QFunction, top_two_gap
from .layers import HEAD_GAIN, Linear, stack, trunk

MOST_OUTPUTS = 250_000  # each pass over 512 rows then makes arrays of half a gigabyte


class JointQ(Branched, QFunction):
    """Its outputs are `[B, joint actions]`, with the last branch counting fastest."""

    strides: Tensor
    counts: Tensor

    def __init__(self, inputs: tuple[int, ...], spec: Spec, config: Config) -> None:
        super().__init__(spec)
        counts = self.grid.counts
        if (total := math.prod(counts)) > MOST_OUTPUTS:
            raise ConfigError(
                f"dueling-ddqn would need {total:,} outputs, one for each joint action, and its "
                f"limit is {MOST_OUTPUTS:,}. bdq needs {self.grid.total:,}"
            )
        self.trunk = trunk(inputs, config)
        widths = [config.hidden[-1], *filter(None, [config.head_hidden])]
        self.value_hidden, self.advantage_hidden = stack(widths, False), stack(widths, False)
        self.state_value = Linear(widths[-1], 1, HEAD_GAIN)
        self.advantages = Linear(widths[-1], total, HEAD_GAIN)
        strides = [math.prod(counts[branch + 1 :]) for branch in range(len(counts))]
        self.register_buffer("strides", torch.tensor(strides), persistent=False)
        self.register_buffer("counts", torch.tensor(counts), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        base, hidden = self._streams(features)
        return self.advantages(hidden).float().add_(base)

    def greedy(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        return (
            self._allowed_only(outputs, mask).argmax(1, keepdim=True) // self.strides % self.counts
        )

    def value(self, outputs: Tensor, choice: Tensor) -> Tensor:
        return outputs.gather(1, (choice * self.strides).sum(1, keepdim=True))

    def value_at(self, features: Tensor, choice: Tensor) -> Tensor:
        """From one row of the last layer for each choice, in place of all of its rows."""
        base, hidden = self._streams(features)
        rows = (choice * self.strides).sum(1)
        weights, biases = (x.index_select(0, rows) for x in self.advantages.parameters())
        return base + ((hidden * weights).sum(1) + biases).unsqueeze(1)

    def margins(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        return top_two_gap(self._allowed_only(outputs, mask)).unsqueeze(1)

    def _streams(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """V less the mean advantage, and what the advantages are a linear function of."""
        shared = self.trunk(features)
        hidden = self.advantage_hidden(shared)
        weight, bias = (x.sum(0, keepdim=True) / len(x) for x in self.advantages.parameters())
        mean = functional.linear(hidden.float(), weight, bias)
        return self.state_value(self.value_hidden(shared).float()) - mean, hidden

    def _allowed_only(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        if mask is None:
            return outputs
        allowed = mask[:, : self.grid.counts[0]]
        for start, count in list(zip(self.grid.first_bins, self.grid.counts, strict=True))[1:]:
            allowed = (allowed.unsqueeze(2) & mask[:, None, start : start + count]).flatten(1)
        return torch.where(allowed, outputs, -torch.inf)
