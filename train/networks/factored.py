"""A categorical policy for each branch, which may depend on what its parents chose."""

from graphlib import TopologicalSorter

import torch
from torch import Tensor, nn

from bdq.errors import ConfigError
from bdq.spec import Spec
from bdq.train.config import Config

from .base import Branched, top_two_gap
from .layers import HEAD_GAIN, Linear, trunk


class FactoredPolicy(Branched):
    """Its outputs are every bin's logit, and then the trunk's features for the children."""

    def __init__(self, inputs: tuple[int, ...], spec: Spec, config: Config) -> None:
        super().__init__(spec)
        grid, parents = self.grid, config.parents_of()
        order = list(TopologicalSorter(parents).static_order())
        if max(order, default=0) >= grid.branches:
            raise ConfigError(
                f"edges name branch {max(order)}, and the last is {grid.branches - 1}"
            )
        self.parents = {child: parents[child] for child in order if child in parents}
        self.child_hidden = config.constants.child_hidden
        self.trunk = trunk(inputs, config)
        self.head = Linear(config.hidden[-1], grid.total, HEAD_GAIN)
        self.shifts = nn.ModuleList(
            nn.Sequential(
                Linear(config.hidden[-1] + len(its) * grid.width, self.child_hidden),
                nn.ReLU(),
                Linear(self.child_hidden, grid.width, HEAD_GAIN),
            )
            for its in self.parents.values()
        )

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.trunk(features)
        logits = self.head(hidden).float()
        return torch.cat([logits, hidden.float()], 1) if self.parents else logits

    def logits(self, outputs: Tensor, mask: Tensor | None, choice: Tensor | None = None) -> Tensor:
        """`[B, N, n]`, given the parents' part of `choice`, or else their argmax."""
        grid = self.grid
        logits = grid.allowed_only(grid.split(outputs[:, : grid.total]), mask)
        if not self.parents:
            return logits
        branches, bins = list(logits.unbind(1)), torch.arange(grid.width, device=logits.device)
        for (child, parents), shift in zip(self.parents.items(), self.shifts, strict=True):
            taken = [branches[p].argmax(1) if choice is None else choice[:, p] for p in parents]
            # Scaled to weigh about as much as the features beside them.
            scale = self.child_hidden**0.5
            one_hots = [(index.unsqueeze(1) == bins).float() * scale for index in taken]
            branches[child] = branches[child] + shift(
                torch.cat([outputs[:, grid.total :], *one_hots], 1)
            )
        return torch.stack(branches, 1)

    def greedy(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        return self.logits(outputs, mask).argmax(2)

    def margins(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        margins = top_two_gap(self.logits(outputs, mask))
        for child, parents in self.parents.items():  # a tie in a parent can change its child
            margins[:, child] = margins[:, [child, *parents]].amin(1)
        return margins
