"""Q-learning, for any Q-function."""

import copy

import numpy as np
import torch
from torch import Tensor

from bdq.spec import Spec

from ..config import Config, between
from ..networks.base import QFunction
from ..policy import Policy
from ..replay import Replay
from .base import Agent, Moment
from .returns import conservative_loss, td_loss, td_priorities


class QLearning(Agent):
    def __init__(self, policy: Policy, spec: Spec, config: Config) -> None:
        super().__init__(policy, spec, config)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self._optimize({self.online: 1.0})

    @property
    def online(self) -> QFunction:
        assert isinstance(self.policy.network, QFunction)
        return self.policy.network

    def learn(
        self, replay: Replay, updates: int, moment: Moment, rng: np.random.Generator
    ) -> float:
        config, online = self.config, self.online
        windows = self._draw(replay, updates, rng)
        lesson = self._lesson(windows, moment)
        beta = between((config.priority_beta, 1.0), moment.step / config.priority_beta_steps)
        losses = []
        for rows in self._batches(lesson, updates, rng):
            features, choices, targets = lesson.take(rows)
            outputs = online(features)
            values = online.value(outputs, choices)
            weights = None
            if replay.alpha:
                drawn = windows.rows[0, rows.numpy(force=True)]
                weights = values.new_tensor(replay.importance_weights(drawn, beta))
                replay.prioritise(drawn, td_priorities(values, targets).numpy(force=True))
            losses.append(td_loss(values, targets, weights, config.huber))
            if config.conservatism:
                losses[-1] = losses[-1] + config.conservatism * self._unlogged(outputs, choices)
            self._descend(losses[-1])
        self._follow(self.target, online, moment.updates, updates)
        return torch.stack(losses).mean().item()

    def _unlogged(self, outputs: Tensor, choices: Tensor) -> Tensor:
        assert self.online.grid is not None
        return conservative_loss(self.online.grid.allowed_only(outputs, None), choices)

    def _state_values(self, features: Tensor, masks: Tensor | None) -> Tensor:
        outputs = self.target(features)
        judged = self.online(features) if self.config.double_q else outputs
        return self.target.bootstrap(outputs, self.target.greedy(judged, masks))  # equation 2
