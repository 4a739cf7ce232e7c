"""Dueling DDQN: one output for every joint action."""

import math

import torch
from torch import Tensor

from bdq.errors import ConfigError
from bdq.spec import Spec

from ..config import Config
from .base import Branched, QFunction, lead
from .branching import dueling_heads
from .grid import Grid
from .layers import trunk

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
        self.heads = dueling_heads(Grid((tuple(range(total)),)), config, [False])
        strides = [math.prod(counts[branch + 1 :]) for branch in range(len(counts))]
        self.register_buffer("strides", torch.tensor(strides), persistent=False)
        self.register_buffer("counts", torch.tensor(counts), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        value, advantages = self.heads(self.trunk(features))
        advantages = advantages.squeeze(1)
        return advantages + (value - advantages.sum(1, keepdim=True) / advantages.shape[1])

    def greedy(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        return (
            self._allowed_only(outputs, mask).argmax(1, keepdim=True) // self.strides % self.counts
        )

    def value(self, outputs: Tensor, choice: Tensor) -> Tensor:
        return outputs.gather(1, (choice * self.strides).sum(1, keepdim=True))

    def margins(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        return lead(self._allowed_only(outputs, mask)).unsqueeze(1)

    def _allowed_only(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        if mask is None:
            return outputs
        allowed = mask[:, : self.grid.counts[0]]
        for start, count in list(zip(self.grid.first_bins, self.grid.counts, strict=True))[1:]:
            allowed = (allowed.unsqueeze(2) & mask[:, None, start : start + count]).flatten(1)
        return torch.where(allowed, outputs, -torch.inf)
