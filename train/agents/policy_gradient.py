"""The factored policy gradient (Irpan, 2015), with a value baseline and PPO's clipping."""

import numpy as np
import torch
from torch import Tensor

from bdq.spec import Spec
from bdq.train.config import Config
from bdq.train.networks.base import chosen
from bdq.train.networks.deterministic import Critic
from bdq.train.networks.factored import FactoredPolicy
from bdq.train.networks.policy import Policy
from bdq.train.replay.buffer import Replay

from .base import Agent, Figures, UpdateContext, actor_critic_figures, value_figures
from .exploration import Explorer
from .optimizer import Optimizer
from .returns import clipped_objective, td_loss

CLIP = 0.2
ACTOR_LEARNING_RATE_FACTOR = 0.3  # times the critic's


class PolicyGradient(Agent):
    on_policy = True

    def __init__(self, policy: Policy, spec: Spec, config: Config) -> None:
        super().__init__(policy, spec, config)
        self.critic = Critic(policy.features.shape, 0, config).to(self.device)
        self.critic_optimizer = Optimizer(self.critic, config.max_grad_norm)
        self.actor_optimizer = Optimizer(
            policy.network, config.max_grad_norm, ACTOR_LEARNING_RATE_FACTOR
        )

    def explorer(self, policy: Policy) -> Explorer:
        return Sampler(policy, self.spec, self.config)

    def learn(
        self, replay: Replay, updates: int, context: UpdateContext, rng: np.random.Generator
    ) -> Figures:
        batch = self._with_targets(replay.newest(), context)
        masks, steps = batch.masks, torch.from_numpy(batch.steps)
        with torch.no_grad():
            advantages = (batch.targets - self.critic(batch.features)).squeeze(1)
            std = advantages[steps].std(correction=0) + 1e-8
            advantages = (advantages - advantages[steps].mean()) / std
            before = self.log_prob(batch.features, masks, batch.choices)
        critic_losses, actor_losses = [], []
        for rows in self._minibatches(batch, updates, rng):
            features, choices, targets = batch.take(rows)
            now = self.log_prob(features, None if masks is None else masks[rows], choices)
            values = self.critic(features)
            critic_losses.append(td_loss(values, targets))
            self.critic_optimizer.step(critic_losses[-1], context.learning_rate)
            actor_losses.append(-clipped_objective(now - before[rows], advantages[rows], CLIP))
            self.actor_optimizer.step(actor_losses[-1], context.learning_rate)
        return actor_critic_figures(critic_losses, actor_losses) | value_figures(
            values, targets, context
        )

    def log_prob(self, features: Tensor, masks: Tensor | None, choices: Tensor) -> Tensor:
        """`[B]`: the sum over branches of log pi(choice | its parents' choices, state)."""
        network = self.policy.network
        assert isinstance(network, FactoredPolicy)
        logits = network.logits(network(features), masks, choices)
        return (chosen(logits, choices) - logits.logsumexp(2)).sum(1)

    def _state_values(self, features: Tensor, masks: Tensor | None) -> Tensor:
        return self.critic(features)


class Sampler(Explorer):
    """Gumbel noise on the logits turns each argmax, in topological order, into a sample."""

    def figures(self, progress: float, warming_up: bool) -> dict[str, float]:
        return {}  # the policy's own probabilities decide how much it explores

    def explore(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None,
        progress: float,
        warming_up: bool,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        def add_gumbel_noise(outputs: Tensor) -> None:
            noise = rng.gumbel(size=(len(outputs), sum(self.spec.bin_counts)))
            outputs[:, : noise.shape[1]] += outputs.new_tensor(noise)

        with self.policy.network.register_forward_hook(
            lambda _, __, outputs: add_gumbel_noise(outputs)
        ):
            actions, choices = self.greedy(observations, masks)
        return actions, choices
