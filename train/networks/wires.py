"""Wire fitting (Gaskett, Wettergreen and Zelinsky, 1999): continuous Q-learning with no grid."""

import torch
from torch import Tensor, nn

from bdq.spec import Spec
from bdq.train.config import Config

from .base import QFunction, lead
from .continuous import Continuous
from .layers import HEAD_GAIN, Linear, trunk

SMOOTHING = 0.1  # c: how much less a wire counts for each unit that it is below the best
EPSILON = 1e-3


class WireFitQ(Continuous, QFunction):
    """Its outputs are `[B, wires, 1 + N]`: each wire's value, then its action."""

    def __init__(self, inputs: tuple[int, ...], spec: Spec, config: Config) -> None:
        super().__init__(spec)
        self.shape = config.wires, 1 + spec.action.size
        self.trunk = trunk(inputs, config)
        self.state_value = Linear(config.hidden[-1], 1, HEAD_GAIN)
        self.wires = Linear(config.hidden[-1], self.shape[0] * self.shape[1], HEAD_GAIN)
        nn.init.uniform_(self.wires.bias.view(self.shape)[:, 1:], -1, 1)  # spread the wires out

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.trunk(features).float()
        wires = self.wires(hidden).reshape(-1, *self.shape)
        values = self.state_value(hidden).unsqueeze(2) + wires[:, :, :1]
        return torch.cat([values, wires[:, :, 1:].tanh()], 2)

    def greedy(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        best = outputs[:, :, :1].argmax(1, keepdim=True)
        return outputs[:, :, 1:].gather(1, best.expand(-1, 1, self.shape[1] - 1)).squeeze(1)

    def value(self, outputs: Tensor, choice: Tensor) -> Tensor:
        values, actions = outputs[:, :, 0], outputs[:, :, 1:]
        distances = (choice.unsqueeze(1) - actions).square().sum(2)
        weights = 1 / (distances + SMOOTHING * (values.amax(1, keepdim=True) - values) + EPSILON)
        return (weights * values).sum(1, keepdim=True) / weights.sum(1, keepdim=True)

    def margins(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        return lead(outputs[:, :, 0]).unsqueeze(1)
