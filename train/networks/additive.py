"""Additive Q (Irpan, 2015): Q(s, a) is the sum of the branches' values, with no dueling head."""

from torch import Tensor

from bdq.spec import Spec
from bdq.train.config import Config

from .base import Branched, QFunction, chosen
from .layers import HEAD_GAIN, Linear, trunk


class AdditiveQ(Branched, QFunction):
    def __init__(self, inputs: tuple[int, ...], spec: Spec, config: Config) -> None:
        super().__init__(spec)
        self.trunk = trunk(inputs, config)
        self.head = Linear(config.hidden[-1], self.grid.total, HEAD_GAIN)

    def forward(self, features: Tensor) -> Tensor:
        return self.grid.split(self.head(self.trunk(features).float()))

    def value(self, outputs: Tensor, choice: Tensor) -> Tensor:
        """Q(s, a) = sum_d Q_d(s, a_d): `[B, N, n]` and `[B, N]` to `[B, 1]`."""
        return chosen(outputs, choice).sum(1, keepdim=True)
