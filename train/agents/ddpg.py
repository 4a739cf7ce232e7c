"""DDPG (Lillicrap and others, 2016): the actor maximises the critic's value."""

import copy

import numpy as np
from torch import Tensor

from bdq.spec import Spec
from bdq.train.config import Config
from bdq.train.networks.deterministic import Critic
from bdq.train.networks.policy import Policy
from bdq.train.replay.buffer import Replay

from .base import Agent, Figures, UpdateContext, actor_critic_figures, value_figures
from .optimizer import Optimizer
from .returns import td_loss

ACTOR_LEARNING_RATE_FACTOR = 0.1  # times the critic's, as in the paper


class DDPG(Agent):
    def __init__(self, policy: Policy, spec: Spec, config: Config) -> None:
        super().__init__(policy, spec, config)
        self.critic = Critic(policy.features.shape, spec.action.size, config).to(self.device)
        self.target_critic = copy.deepcopy(self.critic).requires_grad_(False)
        self.target_actor = copy.deepcopy(policy.network).requires_grad_(False)
        self.critic_optimizer = Optimizer(self.critic, config.max_grad_norm)
        self.actor_optimizer = Optimizer(
            policy.network, config.max_grad_norm, ACTOR_LEARNING_RATE_FACTOR
        )

    def learn(
        self, replay: Replay, updates: int, context: UpdateContext, rng: np.random.Generator
    ) -> Figures:
        actor, critic = self.policy.network, self.critic
        batch = self._with_targets(self._sample_windows(replay, updates, rng), context)
        critic_losses, actor_losses = [], []
        for rows in self._minibatches(batch, updates, rng):
            features, choices, targets = batch.take(rows)
            values = critic(features, choices)
            critic_losses.append(td_loss(values, targets))
            self.critic_optimizer.step(critic_losses[-1], context.learning_rate)
            actor_losses.append(-critic(features, actor.greedy(actor(features), None)).mean())
            self.actor_optimizer.step(actor_losses[-1], context.learning_rate)
        self._update_target(self.target_critic, critic, context.updates, updates)
        self._update_target(self.target_actor, actor, context.updates, updates)
        return actor_critic_figures(critic_losses, actor_losses) | value_figures(
            values, targets, context
        )

    def _state_values(self, features: Tensor, masks: Tensor | None) -> Tensor:
        actor = self.target_actor
        return self.target_critic(features, actor.greedy(actor(features), None))
