"""Experience in arrays, with each observation stored once."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bdq.errors import ConfigError
from bdq.spec import Spec

from .sum_tree import SumTree

PRIORITY_OFFSET = 1e-8  # keeps a step with no error drawable


class Rollout(NamedTuple):
    """Steps of several environments: every array begins `[time, environments]`."""

    observations: np.ndarray
    masks: np.ndarray  # of width 0 without masks
    choices: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    done: np.ndarray  # terminated or truncated
    next_observations: np.ndarray  # at an episode's end, its true last observation
    next_masks: np.ndarray
    valid: np.ndarray  # false for a step that was not taken, such as a vector environment's reset

    @classmethod
    def blank(cls, spec: Spec, length: int, envs: int) -> Rollout:
        """Zeros, with no valid step."""
        shape, layout = (length, envs), spec.observation
        observations = np.zeros((*shape, *layout.row_shape), layout.row_dtype)
        masks, no = np.zeros((*shape, spec.mask_size), bool), np.zeros(shape, bool)
        choices = np.zeros((*shape, spec.action.size), np.int64 if spec.bins else np.float32)
        return cls(observations, masks, choices, np.zeros(shape), no, no, observations, masks, no)


class Windows(NamedTuple):
    """Consecutive rows of the replay: every array begins `[length + 1, windows]`."""

    rows: np.ndarray
    observations: Tensor
    masks: np.ndarray
    choices: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    is_step: np.ndarray


class Replay:
    """A ring `[length, environments]` in which a step's next observation is the row after it.

    The row after the newest step, and after an episode's last, holds only that observation and
    has `is_step` false. That one flag keeps a return from crossing a reset or the write point.

    The observations take nearly all of the memory, and stay on the device that learns from them.
    """

    def __init__(
        self,
        spec: Spec,
        size: int,
        envs: int,
        rollout: int,
        alpha: float = 0.0,
        stack: int = 0,
        device: torch.device | str = "cpu",
    ) -> None:
        """With `stack`, an observation is that many frames, and only its newest is stored."""
        self.envs = envs
        shortest = 2 * rollout + 2 + 2 * stack  # so that a rollout never overwrites its own start
        self.length = max(-(-size // envs), shortest)
        self.alpha, self._stack = alpha, stack
        rows, layout = self.length * envs, spec.observation
        shape = layout.row_shape[1:] if stack else layout.row_shape
        try:
            # numpy's zeros, unlike torch's, take no memory until they are written.
            self.frames = torch.from_numpy(np.zeros((rows, *shape), layout.row_dtype)).to(device)
            self.arrays = {
                "masks": np.zeros((rows, spec.mask_size), bool),
                "choices": np.zeros(
                    (rows, spec.action.size), np.int32 if spec.bins else np.float32
                ),
                "rewards": np.zeros(rows, np.float32),
                "terminated": np.zeros(rows, bool),
                "is_step": np.zeros(rows, bool),
                "leads_on": np.zeros(rows, bool),  # the next row is of the same episode
            }
        except torch.OutOfMemoryError:
            raise ConfigError(
                f"a replay_size of {size:,} does not fit on the GPU: lower it, or set device to cpu"
            ) from None
        except MemoryError, ValueError:
            raise ConfigError(f"a replay_size of {size:,} does not fit in memory") from None
        self.written = np.zeros(envs, np.int64)  # rows that each environment has moved past
        self._written_before = self.written  # as it was before the newest rollout
        self._tree = SumTree(rows) if alpha else None
        self._top_priority = np.ones(())

    @property
    def used_rows(self) -> int:
        return min(int(self.written.max()) + 1, self.length) * self.envs

    def add(self, rollout: Rollout) -> None:
        valid = rollout.valid
        advance = valid * (1 + rollout.done)
        places = self.written + advance.cumsum(0) - advance
        env_indices = np.arange(self.envs)
        rows = self._rows(places, env_indices)[valid]
        next_rows = self._rows(places + 1, env_indices)[valid]
        for to, given in (next_rows, rollout.next_observations), (rows, rollout.observations):
            kept = (given[:, :, -1] if self._stack else given)[valid]
            self.frames.index_copy_(0, self._index(to), torch.from_numpy(kept).to(self.frames))
        arrays = self.arrays
        arrays["masks"][next_rows] = rollout.next_masks[valid]
        for name in ("masks", "choices", "rewards", "terminated"):
            arrays[name][rows] = getattr(rollout, name)[valid]
        arrays["leads_on"][next_rows] = False
        arrays["leads_on"][rows] = True
        if self._stack:  # the oldest steps have just lost their earlier frames
            ahead = self.written + advance.sum(0) + np.arange(self._stack)[:, None]
            next_rows = np.concatenate([next_rows, self._rows(ahead, env_indices).ravel()])
        arrays["is_step"][next_rows] = False
        arrays["is_step"][rows] = True
        if self._tree:
            touched = np.concatenate([next_rows, rows])
            self._tree.set(touched, self._top_priority * arrays["is_step"][touched])
        self._written_before, self.written = self.written, self.written + advance.sum(0)

    def end_episodes(self) -> None:
        """Call when the environments start afresh, so that no step leads into a new episode."""
        self.written = (
            self.written
            + self.arrays["leads_on"][self._rows(self.written - 1, np.arange(self.envs))]
        )

    def drop_newest(self, envs: np.ndarray, counts: np.ndarray) -> None:
        """Forget these environments' newest steps, which must not span the end of an episode."""
        for env, count in zip(envs, counts, strict=True):
            rows = self._rows(self.written[env] - np.arange(1, min(count, self.length) + 1), env)
            self.arrays["is_step"][rows] = self.arrays["leads_on"][rows] = False
            if self._tree:
                self._tree.set(rows, 0.0)

    def sample(self, count: int, length: int, rng: np.random.Generator, recent: int = 0) -> Windows:
        """Windows of `length` rows and the row after. Each begins with a step."""
        return self.windows(self.draw(count, rng, recent), length)

    def draw(self, count: int, rng: np.random.Generator, recent: int = 0) -> np.ndarray:
        """The rows of random steps. With `recent`, their chances go as 1 / (age + recent)^2."""
        if self._tree:
            return self._tree.sample(count, rng)
        rows: np.ndarray = np.empty(0, np.int64)
        while len(rows) < count:
            drawn: np.ndarray = (
                self._recent_rows(2 * count, recent, rng)
                if recent
                else rng.integers(self.used_rows, size=2 * count)
            )
            steps: np.ndarray = drawn[self.arrays["is_step"][drawn]]
            rows = np.concatenate([rows, steps])
        return rows[:count]

    def _recent_rows(self, count: int, recent: int, rng: np.random.Generator) -> np.ndarray:
        """By inverting P(age < x) = x / (x + recent), with ages in each environment's own rows."""
        envs, scale = rng.integers(self.envs, size=count), recent / self.envs
        oldest = np.minimum(self.written[envs], self.length - 1)
        shares = rng.random(count) * oldest / (oldest + scale)
        ages = (scale * shares / (1 - shares)).astype(int)
        return self._rows(self.written[envs] - 1 - ages, envs)

    def newest(self) -> Windows:
        """The last rollout, as one window for each environment."""
        lengths = self.written - self._written_before
        windows = self.windows(
            self._rows(self._written_before, np.arange(self.envs)), int(lengths.max())
        )
        within = np.arange(len(windows.rows))[:, None] < lengths
        return windows._replace(is_step=windows.is_step & within)

    def rows_from(self, starts: np.ndarray, count: int) -> np.ndarray:
        """`[count, starts]`: each start, and its environment's rows after it."""
        return (starts + self.envs * np.arange(count)[:, None]) % (self.length * self.envs)

    def windows(self, starts: np.ndarray, length: int) -> Windows:
        rows = self.rows_from(starts, length + 1)
        others = (self.arrays[name].take(rows, 0) for name in Windows._fields[2:])
        return Windows(rows, self.observations(rows), *others)

    def observations(self, rows: np.ndarray) -> Tensor:
        if self._stack:  # an episode's first frame also stands for those before it
            history = [rows]
            for _ in range(self._stack - 1):
                before = (history[0] - self.envs) % (self.length * self.envs)
                history.insert(0, np.where(self.arrays["leads_on"][before], before, history[0]))
            rows = np.stack(history, -1)
        return self.frames.index_select(0, self._index(rows.ravel())).unflatten(0, rows.shape)

    def importance_weights(self, rows: np.ndarray, beta: float) -> np.ndarray:
        """w = (the batch's least priority / priority)^beta, which corrects the sampling's bias."""
        assert self._tree
        priorities = self._tree.leaves[rows]
        return ((priorities.min() / priorities) ** beta).astype(np.float32)

    def prioritise(self, rows: np.ndarray, errors: np.ndarray) -> None:
        """priority = (error + offset)^alpha."""
        assert self._tree
        priorities = (errors.astype(float) + PRIORITY_OFFSET) ** self.alpha
        self._tree.set(rows, priorities)
        self._top_priority = np.maximum(self._top_priority, priorities.max())

    def state(self) -> dict[str, np.ndarray]:
        state = {name: array[: self.used_rows] for name, array in self.arrays.items()}
        if self._tree:
            state["priorities"] = self._tree.leaves[: self.used_rows]
        return {
            **state,
            "observations": self.frames[: self.used_rows].numpy(force=True),
            "written": self.written,
            "written_before": self._written_before,
            "top_priority": self._top_priority,
        }

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.written, self._top_priority = state["written"], state["top_priority"]
        self._written_before = state["written_before"]
        self.frames[: self.used_rows] = torch.from_numpy(state["observations"])
        for name, array in self.arrays.items():
            array[: self.used_rows] = state[name]
        if self._tree:
            self._tree.set(np.arange(self.used_rows), state["priorities"])

    def _rows(self, places: np.ndarray, env_indices: np.ndarray) -> np.ndarray:
        return places % self.length * self.envs + env_indices

    def _index(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(rows).to(self.frames.device)
