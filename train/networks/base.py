"""What a policy asks of its network, and what Q-learning asks of a Q-function."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from bdq.spec import Spec

from .grid import Grid


class Network(nn.Module, ABC):
    """`forward` maps features to outputs. A choice `[B, N]` is bin indices, or continuous."""

    grid: Grid | None  # None if its actions are continuous

    @abstractmethod
    def greedy(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        """The best allowed choice."""

    @abstractmethod
    def action(self, choice: Tensor) -> Tensor:
        """A choice in the environment's units."""

    @abstractmethod
    def choice(self, action: Tensor) -> Tensor:
        """The choice nearest to an action."""

    @abstractmethod
    def margins(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        """`[B, N]` or `[B, 1]`: how far the greedy choice is ahead, to tell ties from faults."""


class QFunction(Network):
    """Q-learning regresses every column of `value` on a target made from `bootstrap`."""

    @abstractmethod
    def value(self, outputs: Tensor, choice: Tensor) -> Tensor:
        """`[B, columns]`."""

    def value_at(self, features: Tensor, choice: Tensor) -> Tensor:
        """The same from features, which a network may find without computing every output."""
        return self.value(self(features), choice)

    def best_value(self, features: Tensor, mask: Tensor | None) -> Tensor:
        """`bootstrap` of the greedy choice's value."""
        outputs = self(features)
        return self.bootstrap(self.value(outputs, self.greedy(outputs, mask)))

    def bootstrap(self, values: Tensor) -> Tensor:
        """From the next state's values: `[B, columns]`, or `[B, 1]` for one shared target."""
        return values


class Branched(Network):
    """A network whose outputs `[B, N, n]` score every bin of every branch."""

    grid: Grid

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        assert spec.bins
        self.grid = Grid(spec.bins)

    def greedy(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        return self.grid.allowed_only(outputs, mask).argmax(2)

    def action(self, choice: Tensor) -> Tensor:
        return self.grid.values(choice)

    def choice(self, action: Tensor) -> Tensor:
        return self.grid.nearest(action)

    def margins(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        return top_two_gap(self.grid.allowed_only(outputs, mask))


def chosen(scores: Tensor, choice: Tensor) -> Tensor:
    """Each branch's score of its chosen bin: `[B, N, n]` and `[B, N]` to `[B, N]`."""
    return scores.gather(2, choice.unsqueeze(2)).squeeze(2)


def top_two_gap(scores: Tensor) -> Tensor:
    """The best score minus the second best, over the last axis."""
    top = nn.functional.pad(scores, (0, 1), value=-torch.inf).topk(2).values
    return top[..., 0] - top[..., 1]
