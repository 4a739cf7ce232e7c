"""Additive Q (Irpan, 2015): Q(s, a) is the sum of the branches' values, with no dueling head."""

from torch import Tensor

from .base import QFunction, chosen
from .scores import BinScores


class AdditiveQ(BinScores, QFunction):
    def value(self, outputs: Tensor, choice: Tensor) -> Tensor:
        """Q(s, a) = sum_d Q_d(s, a_d): `[B, N, n]` and `[B, N]` to `[B, 1]`."""
        return chosen(outputs, choice).sum(1, keepdim=True)
