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

from .base import Agent, Moment
from .exploration import Explorer
from .optimizer import Optimizer
from .returns import clipped_objective, td_loss

CLIP = 0.2
ACTOR_RATE = 0.3  # of the critic's learning rate


class PolicyGradient(Agent):
    on_policy = True

    def __init__(self, policy: Policy, spec: Spec, config: Config) -> None:
        super().__init__(policy, spec, config)
        self.critic = Critic(policy.features.shape, 0, config).to(self.device)
        self.critic_optimizer = Optimizer(self.critic, config.max_grad_norm)
        self.actor_optimizer = Optimizer(policy.network, config.max_grad_norm, ACTOR_RATE)

    def explorer(self, policy: Policy) -> Explorer:
        return Sampler(policy, self.spec, self.config)

    def learn(
        self, replay: Replay, updates: int, moment: Moment, rng: np.random.Generator
    ) -> float:
        lesson = self._lesson(replay.newest(), moment)
        masks, steps = lesson.masks, torch.from_numpy(lesson.steps)
        with torch.no_grad():
            advantages = (lesson.targets - self.critic(lesson.features)).squeeze(1)
            spread = advantages[steps].std(correction=0) + 1e-8
            advantages = (advantages - advantages[steps].mean()) / spread
            before = self.log_chance(lesson.features, masks, lesson.choices)
        losses = []
        for rows in self._batches(lesson, updates, rng):
            features, choices, targets = lesson.take(rows)
            now = self.log_chance(features, None if masks is None else masks[rows], choices)
            losses.append(td_loss(self.critic(features), targets))
            self.critic_optimizer.descend(losses[-1], moment.learning_rate)
            objective = clipped_objective(now - before[rows], advantages[rows], CLIP)
            self.actor_optimizer.descend(-objective, moment.learning_rate)
        return torch.stack(losses).mean().item()

    def log_chance(self, features: Tensor, masks: Tensor | None, choices: Tensor) -> Tensor:
        """`[B]`: the sum over branches of log pi(choice | its parents' choices, state)."""
        network = self.policy.network
        assert isinstance(network, FactoredPolicy)
        logits = network.logits(network(features), masks, choices)
        return (chosen(logits, choices) - logits.logsumexp(2)).sum(1)

    def _state_values(self, features: Tensor, masks: Tensor | None) -> Tensor:
        return self.critic(features)


class Sampler(Explorer):
    """Gumbel noise on the logits turns each argmax, in topological order, into a sample."""

    def explore(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None,
        progress: float,
        warming_up: bool,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        def jostle(outputs: Tensor) -> None:
            noise = rng.gumbel(size=(len(outputs), sum(self.spec.bin_counts)))
            outputs[:, : noise.shape[1]] += outputs.new_tensor(noise)

        with self.policy.network.register_forward_hook(lambda _, __, outputs: jostle(outputs)):
            actions, choices = self.outputs(observations, masks)
        return actions, choices
