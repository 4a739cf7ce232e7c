"""What the loop asks of an agent, and what all agents share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bdq.spec import Spec
from bdq.train.config import Config
from bdq.train.config.algorithms import ignored_by
from bdq.train.hardware import learning_dtype
from bdq.train.inputs import sees_last_reward
from bdq.train.networks.policy import Checkpointed, Policy
from bdq.train.networks.privileged import PrivilegedValue
from bdq.train.replay.buffer import Replay, Windows
from bdq.train.replay.hindsight import Hindsight

from .exploration import Explorer
from .returns import lambda_returns, value_range

# A forward pass over more rows, or more observation values, no longer fits the processor's cache.
CHUNK_ROWS = 2_048
CHUNK_VALUES = 2**20
Figures = dict[str, float]


class UpdateContext(NamedTuple):
    """Where a run stands when a round of updates begins."""

    learning_rate: float
    step: int
    updates: int  # done so far
    reward_scale: float
    reward_limit: float = math.inf  # before scaling
    needs_float32: bool = False  # whether bfloat16 would round an observation's changes away
    progress: float = 0.0
    typical_reward: float = 0.0  # before scaling
    reward_range: tuple[float, float] = (0.0, 0.0)  # before scaling
    flatness: float = 0.0  # of the rewards in the round's windows


class Batch(NamedTuple):
    """The rows of a round's windows with their targets. Each update takes a minibatch of them."""

    features: Tensor
    choices: Tensor
    targets: Tensor
    masks: Tensor | None
    steps: np.ndarray  # the rows that are steps, and so have a choice and a target
    values: np.ndarray  # of the rows' states, as returns bootstrap from them

    def take(self, rows: Tensor) -> list[Tensor]:
        return [x.index_select(0, rows) for x in (self.features, self.choices, self.targets)]


@torch.no_grad()
def polyak_update(target: nn.Module, online: nn.Module, tau: float) -> None:
    """target = (1 - tau) * target + tau * online, for every weight."""
    for weight, goal in zip(target.parameters(), online.parameters(), strict=True):
        weight.lerp_(goal, tau)


def actor_critic_figures(critic_losses: list[Tensor], actor_losses: list[Tensor]) -> Figures:
    """`loss` is the critic's alone: the two networks have optimisers of their own."""
    critic, actor = (torch.stack(losses).mean().item() for losses in (critic_losses, actor_losses))
    return {"loss": critic, "td_loss": critic, "actor_loss": actor}


@torch.no_grad()
def value_figures(values: Tensor, targets: Tensor, context: UpdateContext) -> Figures:
    """A minibatch's mean value and mean absolute TD error, in the units of the rewards."""
    return {
        "q_value": values.mean().item() / context.reward_scale,
        "td_error": (targets - values).abs().mean().item() / context.reward_scale,
    }


class Agent(Checkpointed, ABC):
    """A round takes windows for all of its updates, and computes their targets in one pass.

    In a window each state is the next state of the one before it, so that pass costs one row for
    each target, whatever the length of the returns.
    """

    on_policy = False  # whether it learns only from the newest steps, before taking more
    values_every_row = False  # a row's own value can decide its weight or its target

    def __init__(self, policy: Policy, spec: Spec, config: Config) -> None:
        super().__init__()
        self.policy, self.spec, self.config = policy, spec, config
        self.device = policy.device
        self.dtype = learning_dtype(config, self.device)
        self.feature_shape = policy.features.shape
        self.hindsight: Hindsight | None = None
        self.privileged = None
        may_read = not config.dataset and "privileged" not in ignored_by(config.algo)
        if spec.privileged or (sees_last_reward(spec) and may_read):
            self.privileged = PrivilegedValue(self.feature_shape[0], spec, config).to(self.device)
            self.feature_shape = (self.privileged.width,)

    @abstractmethod
    def learn(
        self, replay: Replay, updates: int, context: UpdateContext, rng: np.random.Generator
    ) -> Figures:
        """Run a round of updates. `loss` is always among the figures."""

    def _state_values(self, features: Tensor, masks: Tensor | None) -> Tensor:
        """`[B, columns]`: what returns bootstrap from, for an agent that learns values."""
        raise NotImplementedError

    def explorer(self, policy: Policy) -> Explorer:
        """What acts in the environments, with `policy` or a copy of it."""
        return Explorer(policy, self.spec, self.config)

    def fit(self, mean: np.ndarray, std: np.ndarray) -> None:
        """Normalise by these moments of the stored rows."""
        self.policy.features.fit(mean, std)
        if privileged := self.privileged:
            privileged.features.fit(mean[-privileged.size :], std[-privileged.size :])

    def _features(self, rows: Tensor) -> Tensor:
        features = self.policy.features(self.policy.public(rows))
        return self.privileged.joined(features, rows) if self.privileged else features

    def _public(self, features: Tensor) -> Tensor:
        return self.privileged.public(features) if self.privileged else features

    def _update_target(
        self, target: nn.Module, online: nn.Module, updates_before: int, updates: int
    ) -> None:
        """One move for a whole round: k Polyak steps of tau compound to 1 - (1 - tau)^k."""
        interval = self.config.target_interval
        if moves := (updates_before + updates) // interval - updates_before // interval:
            polyak_update(target, online, 1 - (1 - self.config.target_rate) ** moves)

    def _sample_windows(
        self, replay: Replay, updates: int, rng: np.random.Generator, recent: int = 0
    ) -> Windows:
        window = self.config.window
        count = -(-updates * self.config.batch_size // window)
        if self.hindsight:
            return self.hindsight.sample(replay, count, window, rng)
        return replay.sample(count, window, rng, recent)

    @torch.no_grad()
    def _inputs(self, windows: Windows, context: UpdateContext) -> tuple[Tensor, Tensor | None]:
        """The features of the windows' rows, and the masks in force."""
        observations = windows.observations.flatten(0, 1)
        shape = len(observations), *self.feature_shape
        dtype = torch.float32 if context.needs_float32 else self.dtype
        features = observations.new_empty(shape, dtype=dtype)
        for chunk in self._chunks(0, len(features)):
            features[chunk] = self._features(observations[chunk])
        masks = self._rows(windows.masks) if self.spec.masked else None
        return features, self.policy.mask_for(observations, masks)

    @torch.no_grad()
    def _with_targets(self, windows: Windows, context: UpdateContext) -> Batch:
        """Compute the targets of a round's windows."""
        config = self.config
        features, masks = self._inputs(windows, context)
        length, count = windows.rows.shape
        # No return ends at a window's first row, so its value may not be needed.
        skipped = 0 if self.values_every_row else 1
        chunks = self._chunks(skipped * count, len(features))
        outputs = torch.cat(
            [self._state_values(features[c], None if masks is None else masks[c]) for c in chunks]
        ).numpy(force=True)
        values = np.zeros((length, count, outputs.shape[1]), np.float32)
        values[skipped:] = outputs.reshape(length - skipped, count, -1)
        limit = min(context.reward_limit, float(np.finfo(np.float32).max))
        rewards = windows.rewards.clip(-limit, limit) * context.reward_scale
        rewards += self._bonus(windows, features, context)
        if self.hindsight:  # nothing else checks the value of a goal that was never tried for
            seen = np.multiply(context.reward_range, context.reward_scale)
            possible = np.append(rewards[:-1][windows.is_step[:-1]], seen)
            values = values.clip(*value_range(possible, config.gamma))
        returns = lambda_returns(
            rewards[..., None],
            (np.float32(config.gamma) * ~windows.terminated)[..., None],
            values,
            windows.is_step[..., None],
            config.trace_decay,
        )
        choices = self._rows(windows.choices)
        steps = np.flatnonzero(windows.is_step[:-1])
        return Batch(
            features,
            choices.long() if self.spec.bins else choices,
            self._rows(returns),
            masks,
            steps,
            values.reshape(length * count, -1),
        )

    def _bonus(
        self, windows: Windows, features: Tensor, context: UpdateContext
    ) -> np.ndarray | float:
        """What is added to the scaled rewards, to explore."""
        return 0.0

    def _chunks(self, start: int, stop: int) -> list[slice]:
        size = min(CHUNK_ROWS, max(CHUNK_VALUES // self.spec.observation.size, 1))
        return [slice(row, row + size) for row in range(start, stop, size)]

    def _minibatches(self, batch: Batch, count: int, rng: np.random.Generator) -> Iterator[Tensor]:
        """`count` shuffled minibatches of rows, all of one size so that kernels are built once."""
        shape = count, self.config.batch_size
        passes = -(-shape[0] * shape[1] // len(batch.steps))
        order = rng.permuted(np.tile(batch.steps, (passes, 1)), axis=1)
        return iter(torch.from_numpy(np.resize(order, shape)).to(self.device))

    def _rows(self, array: np.ndarray) -> Tensor:
        """A `[length + 1, windows, ...]` array as one tensor of rows."""
        return torch.from_numpy(array).flatten(0, 1).to(self.device)
