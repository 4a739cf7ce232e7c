"""IDQ: a whole dueling network for each branch, each with its own target."""

import torch
from torch import Tensor, nn

from bdq.spec import Spec
from bdq.train.config import Config

from .base import Branched, QFunction, chosen
from .layers import HEAD_GAIN, GroupedLinear, encoder, stack


class IndependentQ(Branched, QFunction):
    """The networks share no weight, but each layer of all of them is one batched multiplication."""

    def __init__(self, inputs: tuple[int, ...], spec: Spec, config: Config) -> None:
        super().__init__(spec)
        count = self.grid.branches
        encoders, sizes = zip(*(encoder(inputs) for _ in range(count)), strict=True)
        self.encoders = nn.ModuleList(encoders)
        self.trunks = stack([sizes[0], *config.hidden], config.layer_norm, groups=count)
        widths = [config.hidden[-1], *filter(None, [config.head_hidden])]
        self.value_hidden = stack(widths, False, groups=count)
        self.advantage_hidden = stack(widths, False, groups=count)
        self.values = GroupedLinear(count, widths[-1], 1, HEAD_GAIN)
        self.advantages = GroupedLinear(count, widths[-1], self.grid.width, HEAD_GAIN)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.trunks(torch.stack([encode(features) for encode in self.encoders]))
        values = self.values(self.value_hidden(hidden).float())
        advantages = self.advantages(self.advantage_hidden(hidden)).float()
        return (values + self.grid.centred(advantages.mT).mT).transpose(0, 1)

    def value(self, outputs: Tensor, choice: Tensor) -> Tensor:
        return chosen(outputs, choice)
