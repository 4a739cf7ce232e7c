"""Q-learning, for any Q-function."""

import copy
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from bdq.spec import Spec
from bdq.train.config import Config
from bdq.train.networks.base import QFunction
from bdq.train.networks.branching import BranchingQ
from bdq.train.networks.policy import Policy
from bdq.train.replay.buffer import Replay, Windows

from .base import Agent, Batch, Figures, UpdateContext, value_figures
from .capture import Captured
from .exploration import scaled_reward
from .novelty import flatness, novelty, terminated_share
from .optimizer import Optimizer
from .returns import action_gaps, conservative_loss, td_loss, td_priorities
from .schedules import fading, linear_schedule
from .soap import Soap
from .weighting import noise_weights

# The exponent of prioritised replay's importance weights, as the paper anneals it.
PRIORITY_BETA = 0.4, 1.0
PRIORITY_BETA_STEPS = 2_000_000
SURVEY = 64, 32  # windows and their length, to tell whether the whole replay's rewards are sparse


class QLearning(Agent):
    def __init__(self, policy: Policy, spec: Spec, config: Config) -> None:
        super().__init__(policy, spec, config)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        trained: list[nn.Module] = [self.online]
        if self.privileged:
            self.privileged_target = copy.deepcopy(self.privileged.value).requires_grad_(False)
            trained.append(self.privileged.value)
        soap = config.optimizer == "soap"
        self.optimizer = (Soap if soap else Optimizer)(nn.ModuleList(trained), config.max_grad_norm)
        refined = bool(config.noise_weighting or config.advantage_learning)
        self.values_every_row = refined and isinstance(self.target, BranchingQ)
        # A graph can neither read a gradient's norm back nor do work in some updates only.
        capture = self.device.type == "cuda" and not (config.max_grad_norm or soap)
        self._captured = Captured(self.device) if capture else None

    @property
    def online(self) -> QFunction:
        assert isinstance(self.policy.network, QFunction)
        return self.policy.network

    def learn(
        self, replay: Replay, updates: int, context: UpdateContext, rng: np.random.Generator
    ) -> Figures:
        windows = self._sample_windows(replay, updates, rng, self._recent(replay, context, rng))
        context = context._replace(flatness=flatness(windows, context.typical_reward))
        batch, row_weights = self._with_weights(windows, context)
        beta = linear_schedule(PRIORITY_BETA, context.step / PRIORITY_BETA_STEPS)
        update = partial(self._captured, self._update) if self._captured else self._update
        td_total, penalty_total = torch.zeros(2, device=self.device)
        for rows in self._minibatches(batch, updates, rng):
            features, choices, targets = batch.take(rows)
            arguments = context.learning_rate, features, choices, targets
            weights = [] if row_weights is None else [row_weights.index_select(0, rows)]
            if replay.alpha:
                drawn = windows.rows[0, rows.numpy(force=True)]
                importance = targets.new_tensor(replay.importance_weights(drawn, beta))
                weights = [importance * weights[0] if weights else importance]
            values, td, *penalty = update(*arguments, *weights)
            if replay.alpha:
                replay.prioritise(drawn, td_priorities(values, targets).numpy(force=True))
            td_total += td
            if penalty:
                penalty_total += penalty[0]
        self._update_target(self.target, self.online, context.updates, updates)
        if self.privileged:
            self._update_target(
                self.privileged_target, self.privileged.value, context.updates, updates
            )
        terms = {"td_loss": td_total.item() / updates}
        if self.config.conservatism:
            terms["conservative_loss"] = penalty_total.item() / updates
        return {"loss": sum(terms.values()), **terms, **value_figures(values, targets, context)}

    def _recent(self, replay: Replay, context: UpdateContext, rng: np.random.Generator) -> int:
        """`recent_steps`, or 0 where rewards are sparse.

        A return follows the policy that took its steps, so recent steps have the better targets.
        But where rewards are sparse, few steps teach anything, and the old ones are needed too.
        """
        if not self.config.recent_steps:
            return 0
        survey = replay.sample(*SURVEY, rng)
        return self.config.recent_steps if flatness(survey, context.typical_reward) < 0.5 else 0

    def _with_weights(
        self, windows: Windows, context: UpdateContext
    ) -> tuple[Batch, Tensor | None]:
        """A round's targets, and any weight of each row in the loss."""
        if not self.values_every_row:
            return self._with_targets(windows, context), None
        target, hidden, advantages = self.target, [], []
        assert isinstance(target, BranchingQ)

        def keep(_: nn.Module, inputs: tuple[Tensor], outputs: tuple[Tensor, Tensor]) -> None:
            hidden.append(inputs[0])
            advantages.append(outputs[1])

        with target.heads.register_forward_hook(keep):
            batch = self._with_targets(windows, context)
        errors = (batch.targets - batch.targets.new_tensor(batch.values))[:, 0]
        steps, weights = torch.from_numpy(batch.steps).to(self.device), torch.ones_like(errors)
        # Where rewards are sparse, the erratic returns are the ones that found them.
        if power := self.config.noise_weighting * (1 - context.flatness):
            weights = noise_weights(torch.cat(hidden), errors, steps, power)
        if alpha := self.config.advantage_learning:
            scores = target.grid.allowed_only(torch.cat(advantages), batch.masks)
            gaps = action_gaps(scores, batch.choices)
            kept = gaps if target.branch_loss else gaps.mean(1, keepdim=True)
            batch = batch._replace(targets=batch.targets - alpha * kept)
        return batch, weights

    def _bonus(
        self, windows: Windows, features: Tensor, context: UpdateContext
    ) -> np.ndarray | float:
        if strength := self.config.novelty * fading(context.progress):
            strength *= context.flatness * (1 - terminated_share(windows))
        if not strength:
            return 0.0
        unit = context.typical_reward * context.reward_scale or scaled_reward(self.config)
        states = self._public(features).reshape(*windows.rows.shape, -1)
        reached = np.roll(novelty(states, np.random.default_rng(context.updates)), -1, 0)
        return strength * unit * reached

    def _update(
        self,
        learning_rate: float | Tensor,
        features: Tensor,
        choices: Tensor,
        targets: Tensor,
        weights: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        """One gradient step. It returns the choices' values, the TD loss and any penalty."""
        values, penalty = self._q_and_penalty(self._public(features), choices)
        if self.privileged:
            values = values + self.privileged.value(features)
        td = td_loss(values, targets, weights)
        self.optimizer.step(td if penalty is None else td + penalty, learning_rate)
        return tuple(x.detach() for x in (values, td, penalty) if x is not None)

    def _q_and_penalty(self, features: Tensor, choices: Tensor) -> tuple[Tensor, Tensor | None]:
        """The values of the choices and, for logged data, the penalty on the other bins."""
        online = self.online
        if not self.config.conservatism:
            return online.value_at(features, choices), None
        assert online.grid is not None
        outputs = online(features)
        penalty = conservative_loss(online.grid.allowed_only(outputs, None), choices)
        return online.value(outputs, choices), self.config.conservatism * penalty

    def _state_values(self, features: Tensor, masks: Tensor | None) -> Tensor:
        """The bootstrap of equation 2: mean_d Q-_d(s', argmax_a Q_d(s', a)), as `[B, columns]`.

        Q- is the target network. The argmax is the online network's only with `double_q`.
        """
        target, public = self.target, self._public(features)
        if self.config.double_q:
            choice = target.greedy(self.online(public), masks)
            values = target.bootstrap(target.value(target(public), choice))
        else:
            values = target.best_value(public, masks)
        return values + self.privileged_target(features) if self.privileged else values
