"""DDPG's actor and critic."""

import torch
from torch import Tensor, nn

from bdq.spec import Spec
from bdq.train.config import Config

from .continuous import Continuous
from .layers import HEAD_GAIN, Linear, encoder, stack, trunk


class DeterministicActor(Continuous):
    def __init__(self, inputs: tuple[int, ...], spec: Spec, config: Config) -> None:
        super().__init__(spec)
        self.trunk = trunk(inputs, config)
        self.head = Linear(config.hidden[-1], spec.action.size, HEAD_GAIN)

    def forward(self, features: Tensor) -> Tensor:
        return self.head(self.trunk(features).float())  # before tanh, which would hide an inf

    def greedy(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        return outputs.tanh()

    def margins(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        return torch.full_like(outputs, torch.inf)


class Critic(nn.Module):
    """The value `[B, 1]` of a state, and of a choice if it was built to take one."""

    def __init__(self, inputs: tuple[int, ...], choice_size: int, config: Config) -> None:
        super().__init__()
        self.encoder, size = encoder(inputs)
        self.layers = stack([size + choice_size, *config.hidden], config.layer_norm)
        self.head = Linear(config.hidden[-1], 1, HEAD_GAIN)

    def forward(self, features: Tensor, choice: Tensor | None = None) -> Tensor:
        x = self.encoder(features)
        if choice is not None:
            x = torch.cat([x, choice.to(x.dtype)], 1)
        return self.head(self.layers(x).float())
