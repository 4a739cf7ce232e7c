"""Adam for one network."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

ADAM: dict[str, Any] = {"beta1": 0.9, "eps": 1e-8, "weight_decay": 0.0}
ADAM |= {"fused": True, "amsgrad": False, "maximize": False}


class Optimizer(nn.Module):
    """Its moments are buffers, so a checkpoint holds them as it holds weights.

    It calls torch's functional Adam, because the class spends a second importing the compiler.
    """

    def __init__(self, network: nn.Module, max_norm: float, factor: float = 1.0) -> None:
        """`factor` scales the learning rate. Each gradient tensor is clipped to `max_norm`."""
        super().__init__()
        self._max_norm, self._factor = max_norm, factor
        self._weights: list[Tensor] = list(network.parameters())
        self._means = self._zeros("mean", [weight.shape for weight in self._weights])
        self._squares = self._zeros("square", [weight.shape for weight in self._weights])
        self._counts = self._zeros("count", [torch.Size()] * len(self._weights))

    def step(self, loss: Tensor, learning_rate: float | Tensor) -> None:
        # The fused kernel pairs a gradient with its weight by their places in memory.
        gradients = [x.contiguous() for x in torch.autograd.grad(loss, self._weights)]
        if limit := self._max_norm:
            for gradient in (x.view(-1) for x in gradients):
                if (norm := float(gradient.dot(gradient)) ** 0.5) > limit:
                    gradient.mul_(limit / norm)
        with torch.no_grad():
            self._descend(gradients, self._factor * learning_rate)

    def _descend(self, gradients: list[Tensor], rate: float | Tensor) -> None:
        self._adam(self._weights, gradients, rate)

    def _adam(
        self,
        moved: list[Tensor],
        gradients: list[Tensor],
        rate: float | Tensor,
        beta2: float = 0.999,
    ) -> None:
        moments = self._means, self._squares
        adam(moved, gradients, *moments, [], self._counts, lr=rate, beta2=beta2, **ADAM)

    def _zeros(self, name: str, shapes: list[torch.Size]) -> list[Tensor]:
        buffers = [self._weights[0].new_zeros(shape) for shape in shapes]
        for index, buffer in enumerate(buffers):
            self.register_buffer(f"{name}_{index}", buffer)
        return buffers
