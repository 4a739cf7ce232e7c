"""The bins of all branches as one rectangle `[N, n]`, padded where branches are unequal."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Grid(nn.Module):
    table: Tensor  # every bin's value, branch after branch
    starts: Tensor  # where each branch begins in the table
    places: Tensor  # [N, n] places in the table; padding repeats the branch's last bin
    valid: Tensor  # [N, n] false for padding
    shares: Tensor  # [N, 1, n] weights of a mean over each branch's real bins

    def __init__(self, bins: Sequence[Sequence[float]]) -> None:
        super().__init__()
        self.counts = [len(values) for values in bins]
        self.branches, self.width, self.total = len(bins), max(self.counts), sum(self.counts)
        self.padded = self.total != self.branches * self.width
        counts = torch.tensor(self.counts)[:, None]
        starts = counts.cumsum(0) - counts
        self.first_bins: list[int] = starts[:, 0].tolist()
        column = torch.arange(self.width)
        buffers = {
            "table": torch.tensor([value for values in bins for value in values]).float(),
            "starts": starts[:, 0],
            "places": starts + column.minimum(counts - 1),
            "valid": column < counts,
            "shares": ((column < counts) / counts)[:, None],
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def split(self, flat: Tensor) -> Tensor:
        """`[B, total bins]` to `[B, N, n]`."""
        if self.padded:
            flat = flat.index_select(1, self.places.flatten())
        return flat.reshape(-1, self.branches, self.width)

    def centred(self, advantages: Tensor) -> Tensor:
        """`[N, n, any]`, less each branch's mean over its real bins."""
        return advantages - self.shares.bmm(advantages)

    def allowed_only(self, scores: Tensor, mask: Tensor | None) -> Tensor:
        """With minus infinity for padding and for what the mask forbids."""
        if mask is not None:
            scores = torch.where(self.split(mask), scores, -torch.inf)
        return torch.where(self.valid, scores, -torch.inf) if self.padded else scores

    def leaves_a_choice(self, mask: Tensor) -> Tensor:
        """`[B, 1]`: whether the mask allows a bin in every branch."""
        return (self.split(mask).float().sum(2) == 0).float().sum(1, keepdim=True) == 0

    def values(self, indices: Tensor) -> Tensor:
        return self.table.index_select(0, (indices + self.starts).flatten()).view_as(indices)

    def two_hot(self, actions: Tensor) -> Tensor:
        """`[B, N]` to `[B, N, n]`: weights on the two bins around each value, whose mean it is."""
        bins = self.table[self.places]
        passed = ((actions.unsqueeze(2) - bins[:, :-1]) / bins.diff()).clamp(0, 1)
        passed = torch.where(self.valid[:, 1:], passed, 0)
        return nn.functional.pad(passed, (1, 0), value=1) - nn.functional.pad(passed, (0, 1))

    def nearest(self, actions: Tensor) -> Tensor:
        """The index of each value's nearest bin."""
        bins = self.table[self.places].double()
        borders = torch.where(self.valid[:, 1:], (bins[:, :-1] + bins[:, 1:]) / 2, torch.inf)
        return torch.searchsorted(borders, actions.double().T.contiguous()).T
