"""The default network's greedy choice in numpy, for exploring beside a slow simulator.

Many workers then share a core, and each wakes with cold caches. There torch takes half a
millisecond for one row, which limits how many steps the cores can make.
"""

from typing import Any

import numpy as np
import torch
from torch import nn

from .branching import BranchingQ
from .features import Features
from .heads import LinearHeads
from .policy import Policy


class NumpyGreedy:
    """It holds the policy's weights as they are now."""

    @staticmethod
    def fits(policy: Policy) -> bool:
        features, network = policy.features, policy.network
        plain = isinstance(features, Features) and features.normalize and not features.categorical
        linear = isinstance(network, BranchingQ) and isinstance(network.heads, LinearHeads)
        return plain and linear and policy.device.type == "cpu"

    @torch.no_grad()
    def __init__(self, policy: Policy) -> None:
        features, network = policy.features, policy.network
        assert isinstance(features, Features)
        assert isinstance(network, BranchingQ)
        self._mean, self._scale, self._clip = (
            features.mean.numpy(),
            features.scale.numpy(),
            features.clip,
        )
        self._layers: list[Any] = [
            (x, *(w.detach().numpy() for w in x.parameters())) for x in network.trunk
        ]
        # The heads are affine, so their outputs at zero and at each unit vector define them.
        width = next(x.out_features for x in reversed(network.trunk) if isinstance(x, nn.Linear))
        outputs = network.heads(torch.eye(width + 1, width))[1]
        self._weight = (outputs[:-1] - outputs[-1]).flatten(1).numpy()
        self._bias = network.grid.allowed_only(outputs[-1:], None).numpy()

    def choices(self, rows: np.ndarray, masks: np.ndarray | None) -> np.ndarray | None:
        """`[B, N]` bin indices, or None where the policy itself must decide."""
        rows = rows[:, : len(self._mean)]
        if masks is not None or not np.isfinite(rows).all():
            return None
        x = ((rows - self._mean) * self._scale).clip(-self._clip, self._clip)
        for layer, *weights in self._layers:
            if isinstance(layer, nn.Linear):
                x = x @ weights[0].T + weights[1]
            elif isinstance(layer, nn.LayerNorm):
                x = x - x.mean(1, keepdims=True)
                x = (
                    x / np.sqrt((x * x).mean(1, keepdims=True) + layer.eps) * weights[0]
                    + weights[1]
                )
            else:
                x = np.maximum(x, 0)
        return ((x @ self._weight).reshape(len(x), *self._bias.shape[1:]) + self._bias).argmax(2)
