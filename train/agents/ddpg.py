"""DDPG (Lillicrap and others, 2016): an actor that climbs its critic."""

import copy

import numpy as np
import torch
from torch import Tensor

from bdq.spec import Spec
from bdq.train.config import Config
from bdq.train.networks.deterministic import Critic
from bdq.train.networks.policy import Policy
from bdq.train.replay.buffer import Replay

from .base import Agent, Moment
from .optimizer import Optimizer
from .returns import td_loss

ACTOR_RATE = 0.1  # of the critic's learning rate, as in the paper


class DDPG(Agent):
    def __init__(self, policy: Policy, spec: Spec, config: Config) -> None:
        super().__init__(policy, spec, config)
        self.critic = Critic(policy.features.shape, spec.action.size, config).to(self.device)
        self.target_critic = copy.deepcopy(self.critic).requires_grad_(False)
        self.target_actor = copy.deepcopy(policy.network).requires_grad_(False)
        self.critic_optimizer = Optimizer(self.critic, config.max_grad_norm)
        self.actor_optimizer = Optimizer(policy.network, config.max_grad_norm, ACTOR_RATE)

    def learn(
        self, replay: Replay, updates: int, moment: Moment, rng: np.random.Generator
    ) -> float:
        actor, critic = self.policy.network, self.critic
        lesson = self._lesson(self._draw(replay, updates, rng), moment)
        losses = []
        for rows in self._batches(lesson, updates, rng):
            features, choices, targets = lesson.take(rows)
            losses.append(td_loss(critic(features, choices), targets))
            self.critic_optimizer.descend(losses[-1], moment.learning_rate)
            worth = critic(features, actor.greedy(actor(features), None)).mean()
            self.actor_optimizer.descend(-worth, moment.learning_rate)
        self._follow(self.target_critic, critic, moment.updates, updates)
        self._follow(self.target_actor, actor, moment.updates, updates)
        return torch.stack(losses).mean().item()

    def _state_values(self, features: Tensor, masks: Tensor | None) -> Tensor:
        actor = self.target_actor
        return self.target_critic(features, actor.greedy(actor(features), None))
