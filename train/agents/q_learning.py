"""Q-learning, for any Q-function."""

import copy

import numpy as np
import torch
from torch import Tensor

from bdq.spec import Spec
from bdq.train.config.settings import Config, between
from bdq.train.networks.base import QFunction
from bdq.train.networks.policy import Policy
from bdq.train.replay.buffer import Replay

from .base import Agent, Moment
from .capture import Captured
from .optimizer import Optimizer
from .returns import conservative_loss, td_loss, td_priorities

# The exponent of prioritised replay's importance weights, as the paper anneals it.
PRIORITY_BETA = 0.4, 1.0
PRIORITY_BETA_STEPS = 2_000_000


class QLearning(Agent):
    def __init__(self, policy: Policy, spec: Spec, config: Config) -> None:
        super().__init__(policy, spec, config)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.optimizer = Optimizer(self.online, config.max_grad_norm)
        # Clipping reads each norm back from the GPU, which a graph cannot do.
        capture = self.device.type == "cuda" and not config.max_grad_norm
        self._captured = Captured(self._descend, self.device) if capture else None

    @property
    def online(self) -> QFunction:
        assert isinstance(self.policy.network, QFunction)
        return self.policy.network

    def learn(
        self, replay: Replay, updates: int, moment: Moment, rng: np.random.Generator
    ) -> float:
        windows = self._draw(replay, updates, rng)
        lesson = self._lesson(windows, moment)
        beta = between(PRIORITY_BETA, moment.step / PRIORITY_BETA_STEPS)
        update, total = self._captured or self._descend, torch.zeros((), device=self.device)
        for rows in self._batches(lesson, updates, rng):
            features, choices, targets = lesson.take(rows)
            arguments = moment.learning_rate, features, choices, targets
            if replay.alpha:
                drawn = windows.rows[0, rows.numpy(force=True)]
                weights = total.new_tensor(replay.importance_weights(drawn, beta))
                loss, priorities = update(*arguments, weights)
                replay.prioritise(drawn, priorities.numpy(force=True))
            else:
                (loss,) = update(*arguments)
            total += loss
        self._follow(self.target, self.online, moment.updates, updates)
        return total.item() / updates

    def _descend(
        self,
        rate: float | Tensor,
        features: Tensor,
        choices: Tensor,
        targets: Tensor,
        weights: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        """One update. It gives the loss and, for a prioritised batch, the new priorities."""
        values, penalty = self._judge(features, choices)
        loss = td_loss(values, targets, weights)
        loss = loss if penalty is None else loss + penalty
        self.optimizer.descend(loss, rate)
        if weights is None:
            return (loss.detach(),)
        return loss.detach(), td_priorities(values.detach(), targets)

    def _judge(self, features: Tensor, choices: Tensor) -> tuple[Tensor, Tensor | None]:
        """The values of the choices and, for logged data, the penalty on the other bins."""
        online = self.online
        if not self.config.conservatism:
            return online.value_at(features, choices), None
        assert online.grid is not None
        outputs = online(features)
        penalty = conservative_loss(online.grid.allowed_only(outputs, None), choices)
        return online.value(outputs, choices), self.config.conservatism * penalty

    def _state_values(self, features: Tensor, masks: Tensor | None) -> Tensor:
        """Equation 2."""
        target = self.target
        if self.config.double_q:
            values = target.value_at(features, target.greedy(self.online(features), masks))
        else:
            outputs = target(features)
            values = target.value(outputs, target.greedy(outputs, masks))
        return target.bootstrap(values)
