"""Weighted least squares for the TD loss."""

import torch
from torch import Tensor

MOST_FITTED = 4_096  # rows
RIDGE = 30.0
ERROR_FLOOR = 0.1  # as a share of the mean, so that an exact hit has a logarithm
LOG_WEIGHTS = -2.0, 1.5  # the least and the most


def noise_weights(hidden: Tensor, errors: Tensor, steps: Tensor, power: float) -> Tensor:
    """w(s) = sigma(s)^-power, as `[B]`, with a mean of 1 over the rows in `steps`.

    sigma(s) is the size of error to expect in a state: a ridge regression of log |error| `[B]` on
    the trunk's outputs `[B, H]`. Without it, the few states with erratic returns, such as those
    before a fall, drown the small advantages of all others. A weight depends on the state alone,
    so it favours neither an action nor an outcome.
    """
    fitted = steps[:: -(-len(steps) // MOST_FITTED)]
    sizes = errors[fitted].abs()
    logs = (sizes / (sizes.mean() + 1e-30) + ERROR_FLOOR).log()
    hidden = hidden.float()
    inputs = hidden.index_select(0, fitted)
    inputs -= (mean := inputs.mean(0))
    gram = inputs.T @ inputs
    gram.diagonal().add_(RIDGE + 1e-5 * gram.diagonal().mean())  # never lost to rounding
    slopes = torch.linalg.solve(gram, (logs - logs.mean()) @ inputs)
    weights = (-power * (hidden @ slopes - mean @ slopes)).clamp(*LOG_WEIGHTS).exp()
    return weights / weights[steps].mean()
