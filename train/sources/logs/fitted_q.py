"""Fitted Q evaluation (Le, Voloshin and Yue, 2019): how much a policy would gain on a log.

With d = the logged action less the policy's, and f = (d, |d|, d^2 / 2) for each branch:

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
from bdq.train.agents.supervised import minimise
from bdq.train.networks.layers import HEAD_GAIN, Linear, stack

GAMMA, TRACE_DECAY = 0.99, 0.8
SWEEPS = 40  # each computes targets from the last fit, and then fits them
PASSES, MOST_UPDATES = 60, 1_600  # over the steps, in all sweeps together
WINDOW = 32
BATCH_SIZE = 256
LEARNING_RATE = 3e-3, 1e-4
HIDDEN = 96
VALUE_SIZE = 7.0  # rewards are scaled so that values come out near this, as in training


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


class FittedQ:
    """It is fitted on the steps in the rows `fitted`. Shapes: N branches, and K = 3N terms."""

    def __init__(self, steps: Steps, fitted: np.ndarray, rng: np.random.Generator) -> None:
        self._steps, self._fitted, self._rng = steps, fitted, rng
        d = steps.differences
        self._branches, self._terms = d.shape[1], torch.cat([d, d.abs(), d.square() / 2], 1)
        self._updates = min(PASSES * len(fitted) // BATCH_SIZE, MOST_UPDATES) // SWEEPS + 1
        self._means, self._spreads = self._fit_behaviour()
        horizon = 1 / max(1 - GAMMA, steps.terminated[fitted].mean())
        self._scale = VALUE_SIZE / (horizon * np.sqrt(np.mean(steps.rewards[fitted] ** 2)) + 1e-30)
        self._network = self._new_network(1 + self._terms.shape[1])
        self._fit_values()

    @torch.no_grad()
    def on(self, rows: np.ndarray) -> Fit:
        means = self._means[rows]
        gains = -(self._value_and_slopes(rows)[1] * means).sum(1).numpy() / self._scale
        return Fit(gains, means[:, : self._branches].numpy(), self._spreads[rows].numpy())

    def _new_network(self, outputs: int) -> nn.Module:
        widths = [self._steps.features.shape[1], HIDDEN, HIDDEN]
        return stack(widths, layer_norm=True).append(Linear(HIDDEN, outputs, HEAD_GAIN))

    def _value_and_slopes(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """U `[B]` and w `[B, K]`."""
        outputs = self._network(self._steps.features[rows])
        return outputs[:, 0], outputs[:, 1:] / self._branches

    def _fit_behaviour(self) -> tuple[Tensor, Tensor]:
        """m `[R, K]`, and the spread of d `[R, N]`."""
        features, branches = self._steps.features, self._branches
        std, mean = torch.std_mean(self._terms[self._fitted], 0, correction=0)
        standard, sizes = (self._terms - mean) / (std + 1e-12), [len(mean), branches]
        network = self._new_network(sum(sizes))

        def loss_on(places: np.ndarray) -> Tensor:
            rows: np.ndarray = self._fitted[places]
            means, spreads = network(features[rows]).split(sizes, 1)
            errors = standard[rows] - means
            deviations = errors[:, :branches].detach().abs()
            return errors.square().mean() + nn.functional.mse_loss(spreads, deviations)

        minimise(network, loss_on, len(self._fitted), self._rng, MOST_UPDATES // 2)
        with torch.no_grad():
            means, spreads = network(features).split(sizes, 1)
        return mean + std * means, std[:branches] * spreads

    def _fit_values(self) -> None:
        optimizer, usable = Optimizer(self._network, 0), np.zeros(len(self._terms), bool)
        usable[self._fitted] = True
        for sweep in range(SWEEPS):
            starts = self._rng.choice(self._fitted, self._updates * BATCH_SIZE // WINDOW)
            windows = np.minimum(starts + np.arange(WINDOW + 1)[:, None], len(usable) - 1)
            targets, steps = self._targets(windows, usable), np.flatnonzero(usable[windows[:-1]])
            minibatches: np.ndarray = self._rng.choice(steps, (self._updates, BATCH_SIZE))
            for places in minibatches:
                rows: np.ndarray = windows.ravel()[places]
                value, slopes = self._value_and_slopes(rows)
                q = value + (slopes * (self._terms[rows] - self._means[rows])).sum(1)
                loss = nn.functional.mse_loss(q, targets[places])
                optimizer.step(loss, linear_schedule(LEARNING_RATE, sweep / (SWEEPS - 1)))

    @torch.no_grad()
    def _targets(self, windows: np.ndarray, usable: np.ndarray) -> Tensor:
        """Q(lambda) of Harutyunyan and others (2016), flat, for `windows` `[T + 1, W]` of rows:

        G[t] = r[t] + gamma * (V[t + 1] + lambda * (G[t + 1] - Q[t + 1])), with Q - V = w . f
        """
        rows: np.ndarray = windows.ravel()
        value, slopes = self._value_and_slopes(rows)
        values = (value - (slopes * self._means[rows]).sum(1)).numpy().reshape(windows.shape)
        advantages = (slopes * self._terms[rows]).sum(1).numpy().reshape(windows.shape)
        rewards = self._scale * self._steps.rewards[windows] - advantages
        discounts = GAMMA * ~self._steps.terminated[windows]
        returns = lambda_returns(rewards, discounts, values, usable[windows], TRACE_DECAY)
        return torch.from_numpy((returns + advantages).ravel())
