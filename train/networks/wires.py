"""Wire fitting (Gaskett, Wettergreen and Zelinsky, 1999): continuous Q-learning with no grid."""

import torch
from torch import Tensor, nn

from bdq.spec import Spec
from bdq.train.config import Config

from .base import QFunction, top_two_gap
from .continuous import Continuous
from .layers import HEAD_GAIN, Linear, trunk


class WireFitQ(Continuous, QFunction):
    """Its outputs are `[B, wires, 1 + N]`: each wire's value, then its action."""

    def __init__(self, inputs: tuple[int, ...], spec: Spec, config: Config) -> None:
        super().__init__(spec)
        self.shape = config.wires, 1 + spec.action.size
        self.smoothing = config.constants.wire_smoothing
        self.epsilon = config.constants.wire_epsilon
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
        """Q(s, a) = sum_i w_i q_i / sum_i w_i, with w_i = 1 / (|a - a_i|^2 + c (max q - q_i) + e).

        c is `smoothing` and e is `epsilon`. `choice` is `[B, N]`, and the result `[B, 1]`.
        """
        values, actions = outputs[:, :, 0], outputs[:, :, 1:]
        distances = (choice.unsqueeze(1) - actions).square().sum(2)
        below_best = values.amax(1, keepdim=True) - values
        weights = 1 / (distances + self.smoothing * below_best + self.epsilon)
        return (weights * values).sum(1, keepdim=True) / weights.sum(1, keepdim=True)

    def margins(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        return top_two_gap(outputs[:, :, 0]).unsqueeze(1)
