"""Targets and losses, as pure functions. Equations are numbered as in docs/architecture.md.

Shapes: T steps, B rows, N branches, n bins, and C columns of values (N, or 1 for their mean).
"""

import numpy as np
from torch import Tensor
from torch.nn import functional

from bdq.train.networks.base import chosen

NORMAL_STD_PER_MAD = 1.4826  # MAD is the median absolute deviation
LEAST_EXPLAINED = 0.15
MOST_WEIGHT = 20.0  # of a step, beside a typical one: a few lucky steps must not decide a policy


def lambda_returns(
    rewards: np.ndarray,
    discounts: np.ndarray,
    values: np.ndarray,
    is_step: np.ndarray,
    decay: float,
) -> np.ndarray:
    """Peng's lambda-return (Peng and Williams, 1996), with lambda = `decay`:

        G[t] = r[t] + discount[t] * ((1 - lambda) * V[t + 1] + lambda * G[t + 1])

    G[t] = V[t] in the last row and in any row that is not a step, so a return stops there.
    With T = 1 this is equation 2: y = r + gamma * V(s').

    `values` and the result are `[T + 1, windows, C]`. The others broadcast to that shape.
    """
    returns = values.copy()
    for t in reversed(range(len(values) - 1)):
        ahead = values[t + 1] + decay * (returns[t + 1] - values[t + 1])
        stepped: np.ndarray = rewards[t] + discounts[t] * ahead
        stopped: np.ndarray = np.where(is_step[t], stepped, values[t])
        returns[t] = stopped
    return returns


def value_range(rewards: np.ndarray, gamma: float) -> tuple[float, float]:
    """The least and the most that such rewards can add up to, in an episode of any length."""
    horizon = 1 / max(1 - gamma, 1e-9)
    return horizon * float(rewards.min(initial=0)), horizon * float(rewards.max(initial=0))


def action_gaps(values: Tensor, choices: Tensor) -> Tensor:
    """max_a Q_d(s, a) - Q_d(s, a_d): `[B, N, n]` and `[B, N]` to `[B, N]`.

    Advantage learning (Bellemare and others, 2016) takes a share alpha of this from the target. The
    best bin keeps its value, and any other settles 1 / (1 - alpha) times as far below it.
    """
    return values.amax(2) - chosen(values, choices)


def td_loss(values: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """Equation 3: mean_b w[b] * mean_c (y[b] - Q[b, c])^2.

    `values` are `[B, C]`, `targets` are `[B, 1]` or `[B, C]`, and importance `weights` are `[B]`.
    """
    if weights is None:
        return functional.mse_loss(values, targets.expand_as(values))
    return ((values - targets).square() * weights.unsqueeze(1)).mean()


def td_priorities(values: Tensor, targets: Tensor) -> Tensor:
    """Equation 4: sum_c |y[b] - Q[b, c]|, as `[B]`. No branch's error can cancel another's."""
    return (targets - values).abs().sum(1)


def clipped_objective(log_ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """PPO's objective (Schulman and others, 2017): mean_b min(p A, clamp(p, 1 - clip, 1 + clip) A).

    p is the action's new probability over its old one. Both tensors are `[B]`.
    """
    ratios = log_ratios.exp()
    return (ratios * advantages).minimum(ratios.clamp(1 - clip, 1 + clip) * advantages).mean()


def conservative_loss(values: Tensor, choices: Tensor) -> Tensor:
    """CQL's penalty (Kumar and others, 2020): mean_b,d logsumexp_a Q_d(s, a) - Q_d(s, logged a).

    `values` are `[B, N, n]`, and `choices` are `[B, N]`.
    """
    return functional.cross_entropy(values.transpose(1, 2), choices)


def imitation_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """The cross-entropy of each row, as `[B]`: -mean_d sum_a target[d, a] * log pi_d(a | s).

    Both are `[B, N, n]`. A logit of minus infinity marks a bin that cannot be chosen.
    """
    # With the rows last, the softmax runs across them and is several times as quick.
    log_probabilities = logits.clamp(min=-1e4).permute(1, 2, 0).contiguous().log_softmax(1)
    return -(targets * log_probabilities.permute(2, 0, 1)).sum((1, 2)) / targets.shape[1]


def advantage_weights(returns: Tensor, values: Tensor, temperature: float) -> Tensor:
    """AWR's weights (Peng and others, 2019). All three are `[B]`, and the result's mean is 1:

        A = G - V,   w = min(exp((A - median A) / (temperature * explained * std)), MOST_WEIGHT)

    `std` is A's robust standard deviation, so that a rare step that matters stands out.
    `explained` = 1 - var A / var G is the share of the returns that the state explains. Where that
    is large, actions have lasting effects, and a small change at every step adds up to states that
    the log never saw. Where it is small, the log shows an action's whole effect.
    """
    advantages = returns - values
    advantages = advantages - advantages.median()
    std = NORMAL_STD_PER_MAD * advantages.abs().median()
    explained = 1 - advantages.var(correction=0) / (returns.var(correction=0) + 1e-12)
    scale = temperature * explained.clamp(min=LEAST_EXPLAINED) * std + 1e-8
    weights = (advantages / scale).exp().clamp(max=MOST_WEIGHT)
    return weights / weights.mean()
