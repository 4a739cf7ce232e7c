"""Learning from a log by imitating it: every action alike, or the better ones more."""

import numpy as np
import torch
from torch import Tensor, nn

from bdq.spec import Spec
from bdq.train.config import Config
from bdq.train.networks.deterministic import Critic
from bdq.train.networks.imitation import bins_of_network
from bdq.train.networks.policy import Policy
from bdq.train.replay.buffer import Replay

from .base import Agent, Batch, Figures, UpdateContext, actor_critic_figures, value_figures
from .optimizer import Optimizer
from .returns import advantage_weights, imitation_loss, td_loss

CRITIC_WIDTH = 128  # at most


class Cloning(Agent):
    """Behaviour cloning: maximum likelihood of the logged actions."""

    def __init__(self, policy: Policy, spec: Spec, config: Config) -> None:
        super().__init__(policy, spec, config)
        self.optimizer = Optimizer(policy.network, config.max_grad_norm)

    def learn(
        self, replay: Replay, updates: int, context: UpdateContext, rng: np.random.Generator
    ) -> Figures:
        steps = replay.sample(updates * self.config.batch_size, 0, rng)
        features, masks = self._inputs(steps, context)
        choices = self._rows(steps.choices)
        losses = []
        for rows in torch.arange(len(choices), device=self.device).chunk(updates):
            loss = self._losses(features[rows], choices[rows], masks, rows).mean()
            self.optimizer.step(loss, context.learning_rate)
            losses.append(loss.detach())
        return {"loss": torch.stack(losses).mean().item()}

    def _losses(
        self, features: Tensor, choices: Tensor, masks: Tensor | None, rows: Tensor
    ) -> Tensor:
        """`[B]`. `masks` are the whole round's, and `rows` are this minibatch's places in them."""
        network = self.policy.network
        bins = bins_of_network(network)
        assert bins
        outputs = network(self._public(features))
        logits = bins.allowed_only(outputs, None if masks is None else masks[rows])
        return imitation_loss(logits, bins.two_hot(network.action(choices)))


class AdvantageWeighted(Cloning):
    """Advantage-weighted regression (Peng and others, 2019).

    A critic learns the value of the logged behaviour, and a step weighs more the further its
    lambda-return is above that value. No action outside the log is ever valued, and where the
    advantages are only noise the weights do not depend on the action, which leaves cloning.
    """

    values_every_row = True

    def __init__(self, policy: Policy, spec: Spec, config: Config) -> None:
        super().__init__(policy, spec, config)
        hidden = [min(width, CRITIC_WIDTH) for width in config.hidden]
        narrow = config.model_copy(update={"hidden": hidden})
        self.critic = Critic(policy.features.shape, 0, narrow).to(self.device)
        trained = [self.critic, *([self.privileged.value] if self.privileged else [])]
        self.critic_optimizer = Optimizer(nn.ModuleList(trained), config.max_grad_norm)

    def learn(
        self, replay: Replay, updates: int, context: UpdateContext, rng: np.random.Generator
    ) -> Figures:
        batch = self._with_targets(self._sample_windows(replay, updates, rng), context)
        weights = self._weights(batch)
        critic_losses, actor_losses = [], []
        for rows in self._minibatches(batch, updates, rng):
            features, choices, targets = batch.take(rows)
            values = self._state_values(features, None)
            critic_losses.append(td_loss(values, targets))
            self.critic_optimizer.step(critic_losses[-1], context.learning_rate)
            losses = self._losses(features, choices, batch.masks, rows)
            actor_losses.append((weights[rows] * losses).mean())
            self.optimizer.step(actor_losses[-1], context.learning_rate)
        return actor_critic_figures(critic_losses, actor_losses) | value_figures(
            values, targets, context
        )

    def _weights(self, batch: Batch) -> Tensor:
        """`[rows]`, with 0 for those that are not steps."""
        returns, steps = batch.targets[:, 0], torch.from_numpy(batch.steps).to(self.device)
        values, weights = returns.new_tensor(batch.values[:, 0]), torch.zeros_like(returns)
        weights[steps] = advantage_weights(returns[steps], values[steps], self.config.temperature)
        return weights

    def _state_values(self, features: Tensor, masks: Tensor | None) -> Tensor:
        values = self.critic(self._public(features))
        return values + self.privileged.value(features) if self.privileged else values
