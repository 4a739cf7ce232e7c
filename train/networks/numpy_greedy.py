"""The default network's greedy choice in numpy, for exploring.

For the few rows of a step, torch takes far longer to dispatch its operations than to run them.
"""

from itertools import zip_longest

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
        self._mean, self._scale = features.mean.numpy(), features.scale.numpy()
        self._clip = np.float32(features.clip)
        linears = [x for x in network.trunk if isinstance(x, nn.Linear)]
        norms = [x for x in network.trunk if isinstance(x, nn.LayerNorm)]
        self._layers = [_Layer(*pair) for pair in zip_longest(linears, norms)]
        # The heads are affine, so their outputs at zero and at each unit vector define them.
        width = linears[-1].out_features
        outputs = network.heads(torch.eye(width + 1, width))[1]
        self._weight = (outputs[:-1] - outputs[-1]).flatten(1).numpy()
        self._bias = network.grid.allowed_only(outputs[-1:], None).numpy()

    def choices(self, rows: np.ndarray, masks: np.ndarray | None) -> np.ndarray | None:
        """`[B, N]` bin indices, or None where the policy itself must decide."""
        rows = rows[:, : len(self._mean)]
        if masks is not None or not np.isfinite(rows).all():
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            x = np.maximum(np.minimum((rows - self._mean) * self._scale, self._clip), -self._clip)
            for layer in self._layers:
                x = layer(x)
            scores = x @ self._weight
        return (scores.reshape(len(x), *self._bias.shape[1:]) + self._bias).argmax(2)


class _Layer:
    """Linear, then any LayerNorm, then ReLU."""

    def __init__(self, linear: nn.Linear, norm: nn.LayerNorm | None) -> None:
        self._weight, self._bias = linear.weight.numpy(force=True).T, linear.bias.numpy(force=True)
        self._norm = norm
        if norm:  # centring is linear, so it can be done once, to the weights
            self._weight, self._bias = (
                np.ascontiguousarray(x - x.mean(-1, keepdims=True))
                for x in (self._weight, self._bias)
            )
            self._gain, self._shift = norm.weight.numpy(force=True), norm.bias.numpy(force=True)
            self._average = np.full((len(self._bias), 1), 1 / len(self._bias), np.float32)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        x = x @ self._weight
        x += self._bias
        if self._norm:
            x /= np.sqrt((x * x) @ self._average + self._norm.eps)
            x *= self._gain
            x += self._shift
        return np.maximum(x, 0, out=x)
