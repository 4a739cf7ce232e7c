"""Networks whose choice is a point in [-1, 1] for each dimension, with no grid."""

import numpy as np
import torch
from torch import Tensor

from bdq.spec import Spec
from bdq.state import inner_bounds

from .base import Network


class Continuous(Network):
    low: Tensor
    high: Tensor
    centre: Tensor
    reach: Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.grid = None
        low, high = inner_bounds(*spec.action_bounds)
        buffers = {
            "low": low,
            "high": high,
            "centre": low / 2 + high / 2,
            "reach": high / 2 - low / 2,
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.from_numpy(np.float32(values)), persistent=False)

    def action(self, choice: Tensor) -> Tensor:
        # Rounding can overshoot a bound.
        return (self.centre + self.reach * choice).maximum(self.low).minimum(self.high)

    def choice(self, action: Tensor) -> Tensor:
        return torch.where(self.reach > 0, (action - self.centre) / self.reach, 0)
