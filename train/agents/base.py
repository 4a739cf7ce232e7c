"""What the loop asks of an agent, and what all agents share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bdq.spec import Spec
from bdq.train.config import Config
from bdq.train.hardware import learning_dtype
from bdq.train.networks.policy import Policy, Stored
from bdq.train.replay.buffer import Replay, Windows

from .exploration import Explorer
from .returns import lambda_returns

# A pass over more rows, or over more values of observations, falls out of the cache.
CHUNK_ROWS = 512
CHUNK_VALUES = 2**20


class Moment(NamedTuple):
    """Where a run stands when a round of updates begins."""

    learning_rate: float
    step: int
    updates: int  # done so far
    reward_scale: float
    needs_float32: bool = False  # whether fewer bits would lose an observation


class Lesson(NamedTuple):
    """The rows of a round's windows, ready to learn from."""

    features: Tensor
    choices: Tensor
    targets: Tensor
    masks: Tensor | None
    steps: np.ndarray  # the rows that are steps, and so have a choice and a target

    def take(self, rows: Tensor) -> list[Tensor]:
        return [x.index_select(0, rows) for x in (self.features, self.choices, self.targets)]


@torch.no_grad()
def pull(behind: nn.Module, ahead: nn.Module, share: float) -> None:
    """Move one network's weights this share of the way to another's."""
    for weight, goal in zip(behind.parameters(), ahead.parameters(), strict=True):
        weight.lerp_(goal, share)


class Agent(Stored, ABC):
    """A round takes windows for all of its updates, and computes their targets in one pass.

    In a window each state is the next state of the one before it, so that pass costs one row for
    each target, whatever the length of the returns.
    """

    on_policy = False  # whether it learns only from the newest steps, before taking more

    def __init__(self, policy: Policy, spec: Spec, config: Config) -> None:
        super().__init__()
        self.policy, self.spec, self.config = policy, spec, config
        self.device = policy.device
        self.dtype = learning_dtype(config, self.device)

    @abstractmethod
    def learn(
        self, replay: Replay, updates: int, moment: Moment, rng: np.random.Generator
    ) -> float:
        """Run a round of updates, and return their mean loss."""

    @abstractmethod
    def _state_values(self, features: Tensor, masks: Tensor | None) -> Tensor:
        """`[B, columns]`: what returns bootstrap from."""

    def explorer(self, policy: Policy) -> Explorer:
        """What acts in the environments, with `policy` or a copy of it."""
        return Explorer(policy, self.spec, self.config)

    def _follow(self, target: nn.Module, online: nn.Module, done: int, updates: int) -> None:
        """Move a target network as far as `updates` more updates call for."""
        interval = self.config.target_interval
        if moves := (done + updates) // interval - done // interval:
            pull(target, online, 1 - (1 - self.config.target_rate) ** moves)

    def _draw(self, replay: Replay, updates: int, rng: np.random.Generator) -> Windows:
        window = self.config.window
        return replay.sample(-(-updates * self.config.batch_size // window), window, rng)

    @torch.no_grad()
    def _lesson(self, windows: Windows, moment: Moment) -> Lesson:
        """Begin a round: compute the targets."""
        config = self.config
        observations = windows.observations.flatten(0, 1)
        shape = len(observations), *self.policy.features.shape
        dtype = torch.float32 if moment.needs_float32 else self.dtype
        features = observations.new_empty(shape, dtype=dtype)
        for chunk in self._chunks(0, len(features)):
            features[chunk] = self.policy.features(observations[chunk])
        masks = self._rows(windows.masks) if self.spec.masked else None

        length, count = windows.rows.shape
        # No return ends at a window's first row, so that row needs no value.
        chunks = self._chunks(count, len(features))
        later = torch.cat(
            [self._state_values(features[c], None if masks is None else masks[c]) for c in chunks]
        ).numpy(force=True)
        values = np.zeros((length, count, later.shape[1]), np.float32)
        values[1:] = later.reshape(length - 1, count, -1)
        returns = lambda_returns(
            (windows.rewards * moment.reward_scale)[..., None],
            (np.float32(config.gamma) * ~windows.terminated)[..., None],
            values,
            windows.is_step[..., None],
            config.trace_decay,
        )
        choices = self._rows(windows.choices)
        steps = np.flatnonzero(windows.is_step[:-1])
        return Lesson(
            features,
            choices.long() if self.spec.bins else choices,
            self._rows(returns),
            masks,
            steps,
        )

    def _chunks(self, start: int, stop: int) -> list[slice]:
        size = min(CHUNK_ROWS, max(CHUNK_VALUES // self.spec.observation.size, 1))
        return [slice(row, row + size) for row in range(start, stop, size)]

    def _batches(self, lesson: Lesson, count: int, rng: np.random.Generator) -> Iterator[Tensor]:
        """`count` shuffled batches of rows. All have one size, which kernels are built for."""
        shape = count, self.config.batch_size
        passes = -(-shape[0] * shape[1] // len(lesson.steps))
        order = rng.permuted(np.tile(lesson.steps, (passes, 1)), axis=1)
        return iter(torch.from_numpy(np.resize(order, shape)).to(self.device))

    def _rows(self, array: np.ndarray) -> Tensor:
        """A `[length + 1, windows, ...]` array as one tensor of rows."""
        return torch.from_numpy(array).flatten(0, 1).to(self.device)
