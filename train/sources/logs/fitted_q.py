"""Fitted Q evaluation (Le, Voloshin and Yue, 2019): how much a policy would gain on a log.

With d = the logged action less the policy's, and f = (d, d^2) for each branch, the model is

    Q(s, a) = U(s) + w(s) . (f - m(s)),  where m(s) is the mean of f under the logged behaviour.

The policy's own action has f = 0, so V(s) = U(s) - w(s) . m(s), and -w(s) . m(s) is what the
policy gains over the log in one step. w is learned from f - m alone: only where the logged actions
varied in one state can a difference in return be put down to the action.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bdq.train.agents.optimizer import Optimizer
from bdq.train.agents.returns import lambda_returns
from bdq.train.agents.schedules import linear_schedule
from bdq.train.networks.layers import HEAD_GAIN, Linear, stack

GAMMA, TRACE_DECAY = 0.99, 0.8
SWEEPS = 40  # each computes targets from the last fit, and then fits them
PASSES, MOST_UPDATES = 60, 2_000  # over the steps, in all sweeps together
WINDOW = 32
BATCH_SIZE = 256
LEARNING_RATE = 3e-3, 1e-4
HIDDEN = 96
VALUE_SIZE = 7.0


class Steps(NamedTuple):
    """A log's R rows, as the fit needs them."""

    features: Tensor  # [R, F]
    differences: Tensor  # [R, N]: d in standard deviations, or 1 for another category
    rewards: np.ndarray  # [R]
    terminated: np.ndarray  # [R]


class Fit(NamedTuple):
    gains: np.ndarray  # [rows], in the units of the rewards
    offsets: np.ndarray  # [rows, N]: the mean of d in each state
    spreads: np.ndarray  # [rows, N]: the mean absolute deviation of d from that


class Model(nn.Module):
    def __init__(self, inputs: int, branches: int) -> None:
        super().__init__()
        self.branches = branches
        self.values, self.behaviour = (
            stack([inputs, HIDDEN, HIDDEN], True).append(Linear(HIDDEN, outputs, HEAD_GAIN))
            for outputs in (1 + 2 * branches, 3 * branches)
        )

    def behaviour_of(self, features: Tensor) -> tuple[Tensor, ...]:
        """m `[B, 2N]`, and the spread of d `[B, N]`."""
        return self.behaviour(features).split([2 * self.branches, self.branches], 1)

    def value_and_slopes(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """U `[B]` and w `[B, 2N]`."""
        outputs = self.values(features)
        return outputs[:, 0], outputs[:, 1:] / self.branches


def fit_gains(
    steps: Steps, fitted: np.ndarray, judged: np.ndarray, rng: np.random.Generator
) -> Fit:
    """Fit on the steps in the rows `fitted`, and give the result for the rows `judged`."""
    model = Model(steps.features.shape[1], steps.differences.shape[1])
    terms = torch.cat([steps.differences, steps.differences.square() / 2], 1)
    updates = min(PASSES * len(fitted) // BATCH_SIZE, MOST_UPDATES) // SWEEPS + 1
    _fit_behaviour(model, steps, terms, fitted, SWEEPS * updates // 2, rng)
    with torch.no_grad():
        means, spreads = model.behaviour_of(steps.features)
    # Values come out near VALUE_SIZE, as in training.
    horizon = 1 / max(1 - GAMMA, steps.terminated[fitted].mean())
    scale = VALUE_SIZE / (horizon * np.sqrt(np.mean(steps.rewards[fitted] ** 2)) + 1e-30)
    usable = np.zeros(len(terms), bool)
    usable[fitted] = True
    optimizer = Optimizer(model.values, 0)
    for sweep in range(SWEEPS):
        starts = rng.choice(fitted, updates * BATCH_SIZE // WINDOW)
        windows = np.minimum(starts + np.arange(WINDOW + 1)[:, None], len(terms) - 1)
        targets = _targets(model, steps, windows, usable, terms, means, scale)
        drawn = rng.choice(np.flatnonzero(usable[windows[:-1]]), (updates, BATCH_SIZE))
        for places in drawn:
            rows = torch.from_numpy(windows.ravel()[places])
            value, slopes = model.value_and_slopes(steps.features[rows])
            q = value + (slopes * (terms[rows] - means[rows])).sum(1)
            loss = nn.functional.mse_loss(q, targets[places])
            optimizer.step(loss, linear_schedule(LEARNING_RATE, sweep / (SWEEPS - 1)))
    with torch.no_grad():
        gains = -(model.value_and_slopes(steps.features[judged])[1] * means[judged]).sum(1)
    offsets = means[judged, : model.branches]
    return Fit(gains.numpy() / scale, offsets.numpy(), spreads[judged].numpy())


def _fit_behaviour(
    model: Model,
    steps: Steps,
    terms: Tensor,
    fitted: np.ndarray,
    updates: int,
    rng: np.random.Generator,
) -> None:
    optimizer = Optimizer(model.behaviour, 0)
    for update, rows in enumerate(torch.from_numpy(rng.choice(fitted, (updates, BATCH_SIZE)))):
        means, spreads = model.behaviour_of(steps.features[rows])
        errors = terms[rows] - means
        deviations = errors[:, : model.branches].detach().abs()
        loss = errors.square().mean() + nn.functional.mse_loss(spreads, deviations)
        optimizer.step(loss, linear_schedule(LEARNING_RATE, update / updates))


@torch.no_grad()
def _targets(
    model: Model,
    steps: Steps,
    windows: np.ndarray,
    usable: np.ndarray,
    terms: Tensor,
    means: Tensor,
    scale: float,
) -> Tensor:
    """Q(lambda) of Harutyunyan and others (2016), flat, for `windows` `[T + 1, W]` of rows:

    G[t] = r[t] + gamma * (V[t + 1] + lambda * (G[t + 1] - Q[t + 1])), with Q - V = w . f
    """
    rows = torch.from_numpy(windows.ravel())
    value, slopes = model.value_and_slopes(steps.features[rows])
    values = (value - (slopes * means[rows]).sum(1)).numpy().reshape(windows.shape)
    advantages = (slopes * terms[rows]).sum(1).numpy().reshape(windows.shape)
    rewards = scale * steps.rewards[windows] - advantages
    discounts = GAMMA * ~steps.terminated[windows]
    returns = lambda_returns(rewards, discounts, values, usable[windows], TRACE_DECAY)
    return torch.from_numpy((returns + advantages).ravel())
