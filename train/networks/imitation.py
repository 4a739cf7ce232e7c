"""The networks of awr and clone: for each branch, a categorical distribution over its bins."""

import torch
from torch import Tensor

from bdq.spec import Spec
from bdq.train.config import Config

from .base import Branched, Network, top_two_gap
from .grid import Grid
from .layers import HEAD_GAIN, Linear, trunk
from .scores import BinScores


def imitation_network(inputs: tuple[int, ...], spec: Spec, config: Config) -> Network:
    """A spec keeps its bins if every action is discrete, or if a mask refers to them."""
    return (BinScores if spec.bins else Interpolated)(inputs, spec, config)


class Interpolated(Network):
    """Each branch takes its most probable bin, plus an offset to the mean of that bin's mode.

    The mean of the whole distribution would be as precise, but where a log turns both left and
    right it would go straight on. To a caller the actions are continuous, and a choice is one.
    """

    interpolated: Tensor
    whole: Tensor

    def __init__(self, inputs: tuple[int, ...], spec: Spec, config: Config) -> None:
        super().__init__()
        constants = config.constants
        self.grid, self.bins = None, Grid(constants.logged_bins)
        self.trunk = trunk(inputs, config)
        self.head = Linear(config.hidden[-1], self.bins.total, HEAD_GAIN)
        self.floor, self.rounds = constants.mode_floor, bool(spec.action.whole.any())
        pairs = zip(self.bins.counts, constants.interpolated, strict=True)
        self.width = max((count for count, between in pairs if between), default=0)
        self.register_buffer("interpolated", torch.tensor(constants.interpolated), persistent=False)
        self.register_buffer("whole", torch.tensor(spec.action.whole), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        return self.bins.split(self.head(self.trunk(features)).float())

    def greedy(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        logits = self.bins.allowed_only(outputs, None)
        best = logits.argmax(2)
        action = self.bins.values(best)
        if not self.width:
            return action
        values = self.bins.table[self.bins.places]
        weights = mode_weights(logits[:, :, : self.width], best, self.floor)
        offset = (weights * (values[:, : self.width] - action.unsqueeze(2))).sum(2)
        action = torch.where(self.interpolated, action + offset, action)
        action = action.maximum(values[:, 0]).minimum(values[:, -1])  # rounding can overshoot
        return torch.where(self.whole, action.round(), action) if self.rounds else action

    def action(self, choice: Tensor) -> Tensor:
        return choice

    def choice(self, action: Tensor) -> Tensor:
        return action

    def margins(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        return top_two_gap(self.bins.allowed_only(outputs, None))


def mode_weights(logits: Tensor, best: Tensor, floor: float) -> Tensor:
    """The part of a distribution that belongs to the mode at `best`, scaled to sum to 1:

        w[k] = max(min over j from best to k of p[j] / p[best] - floor, 0)

    A distribution with one mode keeps its shape, and whatever lies beyond a valley is left out.
    `logits` and the result are `[B, N, n]`, and `best` is `[B, N]`.
    """
    bins = torch.arange(logits.shape[2], device=logits.device).float()
    from_best = bins - best.unsqueeze(2)
    between = from_best.unsqueeze(2) * (bins - bins.unsqueeze(1)) <= 0  # [B, N, k, j]
    lowest = -torch.where(between, -logits.unsqueeze(2), -torch.inf).max(3).values
    weights = ((lowest - logits.max(2, keepdim=True).values).exp() - floor).relu()
    return weights / weights.sum(2, keepdim=True)


def bins_of_network(network: Network) -> Grid | None:
    """The bins that a network's outputs `[B, N, n]` score, if it has such outputs."""
    if isinstance(network, Interpolated):
        return network.bins
    return network.grid if isinstance(network, Branched) else None
