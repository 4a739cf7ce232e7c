"""Q-learning, for any Q-function."""

import copy

import numpy as np
import torch
from torch import Tensor

from bdq.spec import Spec

from ..config import Config, between
from ..networks.base import QFunction
from ..policy import Policy
from ..replay import Replay, Windows
from .base import CHUNK_ROWS, Agent, Moment
from .returns import lambda_returns, td_loss, td_priorities


class QLearning(Agent):
    """A round draws windows for all of its updates and computes their targets in one pass.

    In a window each state is the next state of the one before it, so that pass costs one row
    for each target, whatever the length of the returns.
    """

    def __init__(self, policy: Policy, spec: Spec, config: Config) -> None:
        super().__init__(policy, spec, config)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self._optimize(self.online)

    @property
    def online(self) -> QFunction:
        assert isinstance(self.policy.network, QFunction)
        return self.policy.network

    def learn(
        self, replay: Replay, updates: int, moment: Moment, rng: np.random.Generator
    ) -> float:
        config, online = self.config, self.online
        windows = replay.sample(
            -(-updates * config.batch_size // config.window), config.window, rng
        )
        features = self._features(windows)
        choices = self._rows(windows.choices)
        choices = choices.long() if self.spec.bins else choices
        targets = self.targets(windows, features, moment.reward_scale)
        weights = None
        if replay.alpha:
            beta = between((config.priority_beta, 1.0), moment.step / config.priority_beta_steps)
            weights = torch.from_numpy(replay.importance_weights(windows.rows[0], beta))
            weights = weights.to(self.device)

        self._set_rate(moment.progress)
        losses = []
        for batch in self._batches(windows, updates, rng):
            outputs = online(features.index_select(0, batch))
            values = online.value(outputs, choices.index_select(0, batch))
            wanted = targets.index_select(0, batch)
            loss = td_loss(
                values, wanted, None if weights is None else weights[batch], config.huber
            )
            self._descend(loss)
            losses.append(loss.detach())
            if replay.alpha:
                rows = windows.rows[0, batch.numpy(force=True)]
                replay.prioritise(rows, td_priorities(values.detach(), wanted).numpy(force=True))
        self._follow(self.target, online, moment.updates, updates)
        return float(torch.stack(losses).mean())

    @torch.no_grad()
    def targets(self, windows: Windows, features: Tensor, reward_scale: float) -> Tensor:
        """`[rows, columns]`, in the order of `features`."""
        length, count = windows.rows.shape
        masks = self._rows(windows.masks) if self.spec.masked else None
        # No return ends at a window's first row, so that row needs no value.
        chunks = [slice(row, row + CHUNK_ROWS) for row in range(count, len(features), CHUNK_ROWS)]
        best = torch.cat(
            [self._best(features[rows], None if masks is None else masks[rows]) for rows in chunks]
        ).numpy(force=True)
        values = np.zeros((length, count, best.shape[1]), np.float32)
        values[1:] = best.reshape(length - 1, count, -1)
        returns = lambda_returns(
            (windows.rewards * reward_scale)[..., None],
            (self.config.gamma * ~windows.terminated)[..., None],
            values,
            windows.is_step[..., None],
            self.config.trace_decay,
        )
        return self._rows(returns)

    def _best(self, features: Tensor, masks: Tensor | None) -> Tensor:
        outputs = self.target(features)
        judged = self.online(features) if self.config.double_q else outputs
        return self.target.bootstrap(outputs, self.target.greedy(judged, masks))
