"""Targets and losses, as pure functions."""

import numpy as np
from torch import Tensor
from torch.nn import functional


def lambda_returns(
    rewards: np.ndarray,
    discounts: np.ndarray,
    values: np.ndarray,
    is_step: np.ndarray,
    decay: float,
) -> np.ndarray:
    """Peng's lambda-return for each row of `[length + 1, ...]` windows.

    A return stops at the last row and at any row that is not a step, and takes that row's value.
    With a length of 1 this is equation 2: reward + discount * the next value.
    """
    returns = values.copy()
    for t in reversed(range(len(values) - 1)):
        ahead = values[t + 1] + decay * (returns[t + 1] - values[t + 1])
        returns[t] = np.where(is_step[t], rewards[t] + discounts[t] * ahead, values[t])
    return returns


def td_loss(values: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """Equation 3: the weighted batch mean of the mean over columns of the squared error."""
    if weights is None:
        return functional.mse_loss(values, targets.expand_as(values))
    return ((values - targets).square() * weights.unsqueeze(1)).mean()


def td_priorities(values: Tensor, targets: Tensor) -> Tensor:
    """Equation 4: the sum over columns of the absolute error, so that none cancels another."""
    return (targets - values).abs().sum(1)


def clipped_objective(log_ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """PPO's objective: a step earns nothing more once its chance has moved by `clip`."""
    ratios = log_ratios.exp()
    return (ratios * advantages).minimum(ratios.clamp(1 - clip, 1 + clip) * advantages).mean()


def conservative_loss(values: Tensor, choices: Tensor) -> Tensor:
    """CQL's penalty for each branch: how far all bins' soft maximum stands above the logged one."""
    return functional.cross_entropy(values.transpose(1, 2), choices)
