"""The default network's greedy choice in numpy, for exploring.

For the few rows of a step, torch takes far longer to dispatch its operations than to run them.
"""

from itertools import zip_longest

import numpy as np
import torch
from torch import Tensor, nn

from bdq.actor import any_true

from .branching import BranchingQ
from .features import Features
from .heads import LinearHeads
from .policy import Policy


def numpy_greedy(policy: Policy) -> NumpyGreedy | None:
    """A copy of the policy as it is now, unless it is of a kind that needs torch."""
    features, network, spec = policy.features, policy.network, policy.spec
    if not (isinstance(features, Features) and isinstance(network, BranchingQ)):
        return None
    plain = features.normalize and not (features.categorical or features.relative)
    masked = spec.masked or spec.mask_in_observation
    fits = plain and not masked and isinstance(network.heads, LinearHeads)
    return NumpyGreedy(features, network) if fits else None


class NumpyGreedy:
    @torch.no_grad()
    def __init__(self, features: Features, network: BranchingQ) -> None:
        self._mean, self._scale = _copy(features.mean), _copy(features.scale)
        self._clip = np.float32(features.clip)
        linears = [x for x in network.trunk if isinstance(x, nn.Linear)]
        norms = [x for x in network.trunk if isinstance(x, nn.LayerNorm)]
        self._layers = [_Layer(*pair) for pair in zip_longest(linears, norms)]
        # The heads are affine, so their outputs at zero and at each unit vector define them.
        width = linears[-1].out_features
        outputs = network.heads(torch.eye(width + 1, width, device=features.mean.device))[1]
        self._weight = _copy((outputs[:-1] - outputs[-1]).flatten(1))
        self._bias = _copy(network.grid.allowed_only(outputs[-1:], None)[0])

    def choices(self, rows: np.ndarray, bonus: np.ndarray | None = None) -> np.ndarray | None:
        """`[B, N]` bin indices, or None for rows that the policy itself must refuse."""
        rows = rows[:, : len(self._mean)]
        if any_true(~np.isfinite(rows)):
            return None
        x: np.ndarray = (rows - self._mean) * self._scale
        np.minimum(x, self._clip, out=x)
        np.maximum(x, -self._clip, out=x)
        for layer in self._layers:
            x = layer(x)
        scores = (x @ self._weight).reshape(-1, *self._bias.shape) + self._bias
        return (scores if bonus is None else scores + bonus).argmax(2)


class _Layer:
    """Linear, then any LayerNorm, then ReLU."""

    def __init__(self, linear: nn.Linear, norm: nn.LayerNorm | None) -> None:
        self._weight, self._bias = _copy(linear.weight.T), _copy(linear.bias)
        self._norm = norm and (np.float32(norm.eps), _copy(norm.weight), _copy(norm.bias))
        self._average = np.full((len(self._bias), 1), 1 / len(self._bias), np.float32)
        if norm:  # centring is linear, so it can be done once, to the weights
            self._weight -= self._weight @ self._average
            self._bias -= self._bias @ self._average

    def __call__(self, x: np.ndarray) -> np.ndarray:
        x = x @ self._weight
        x += self._bias
        if self._norm:
            epsilon, gain, shift = self._norm
            x /= np.sqrt((x * x) @ self._average + epsilon)
            x *= gain
            x += shift
        return np.maximum(x, 0, out=x)


def _copy(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True).copy()
