"""The plainest branched network: one linear layer scores every bin, as a value or as a logit."""

from torch import Tensor

from bdq.spec import Spec
from bdq.train.config import Config

from .base import Branched
from .layers import HEAD_GAIN, Linear, trunk


class BinScores(Branched):
    def __init__(self, inputs: tuple[int, ...], spec: Spec, config: Config) -> None:
        super().__init__(spec)
        self.trunk = trunk(inputs, config)
        self.head = Linear(config.hidden[-1], self.grid.total, HEAD_GAIN)

    def forward(self, features: Tensor) -> Tensor:
        return self.grid.split(self.head(self.trunk(features).float()))
