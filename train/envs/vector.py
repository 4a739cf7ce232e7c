"""Environments that step side by side, seen as flat arrays."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from bdq.errors import InputError
from bdq.spec import Spec


class Step(NamedTuple):
    """One step of each environment. The fields are the last ones of a `Rollout`."""

    rewards: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    next_observations: np.ndarray
    next_masks: np.ndarray
    real: np.ndarray


class Simulators(ABC):
    """`observations` and `masks` are what to act on next. They are replaced, never changed."""

    observations: np.ndarray
    can_pause = False  # whether some can be left out of a step

    def __init__(self, spec: Spec, count: int) -> None:
        self.spec, self.count = spec, count
        self.flags = np.zeros((count, spec.mask_size), bool)  # of width 0 without masks

    @property
    def masks(self) -> np.ndarray | None:
        return self.flags if self.spec.masked else None

    @abstractmethod
    def reset(self, seed: int) -> None:
        """Start environment i afresh with seed + i."""

    @abstractmethod
    def _advance(self, actions: np.ndarray, wanted: np.ndarray) -> Step: ...

    @abstractmethod
    def restart(self, ended: np.ndarray) -> None:
        """Begin new episodes where the last step ended one."""

    @abstractmethod
    def close(self) -> None: ...

    def step(self, actions: np.ndarray, wanted: np.ndarray | None = None) -> Step:
        """Step all environments, or at least the `wanted` ones."""
        step = self._advance(actions, np.ones(self.count, bool) if wanted is None else wanted)
        if not (finite := np.abs(step.rewards) <= np.finfo(np.float32).max).all():
            raise InputError(f"the reward is not finite ({step.rewards[finite.argmin()]})")
        return step

    def _flags_of(self, info: dict[str, Any], terminated: bool = False) -> np.ndarray | None:
        if ("action_mask" in info) == self.spec.masked:
            return self.spec.flatten_mask(info.get("action_mask"))
        if self.spec.masked and terminated:  # nothing is chosen there
            return np.zeros(self.spec.mask_size, bool)
        raise InputError('info["action_mask"] must come with every reset and step, or with none')


class EnvGroup(Simulators):
    """A plain loop. It costs less for each step than Gymnasium's vector environments."""

    can_pause = True

    def __init__(self, envs: list[gymnasium.Env], spec: Spec) -> None:
        super().__init__(spec, len(envs))
        self.envs = envs
        layout = spec.observation
        self.observations = np.zeros((self.count, *layout.row_shape), layout.row_dtype)

    def reset(self, seed: int) -> None:
        self._begin({index: seed + index for index in range(self.count)})

    def restart(self, ended: np.ndarray) -> None:
        if ended.any():
            self._begin(dict.fromkeys(np.flatnonzero(ended).tolist()))

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _begin(self, seeds: dict[int, Any]) -> None:
        results = [self.envs[index].reset(seed=seed) for index, seed in seeds.items()]
        observations, infos = zip(*results, strict=True)
        self._see(list(seeds), observations, infos, [False] * len(seeds))

    def _advance(self, actions: np.ndarray, wanted: np.ndarray) -> Step:
        indices = np.flatnonzero(wanted).tolist()
        each = self.spec.action.unflatten_each(actions)
        results = [self.envs[index].step(each[index]) for index in indices]
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        self._see(indices, observations, infos, terminated)
        outcomes = np.zeros((3, self.count))
        outcomes[0, indices] = np.ravel(rewards)
        outcomes[1:, indices] = terminated, truncated
        ends = outcomes[1:] != 0
        return Step(outcomes[0], ends[0], ends[0] | ends[1], self.observations, self.flags, wanted)

    def _see(self, indices: list[int], observations: Any, infos: Any, terminated: Any) -> None:
        layout = self.spec.observation
        try:
            rows = layout.flatten_batch(list(observations))
        except InputError:
            for observation in observations:
                layout.flatten(observation)  # names the fault without a batch axis in the way
            raise
        self.observations = self.observations.copy()
        self.observations[indices] = rows
        flags = list(map(self._flags_of, infos, terminated))
        if self.spec.masked:
            self.flags = self.flags.copy()
            self.flags[indices] = flags


class VectorGroup(Simulators):
    """The user's own vector environment, in any of Gymnasium's three autoreset modes."""

    def __init__(self, env: VectorEnv, spec: Spec) -> None:
        super().__init__(spec, env.num_envs)
        self.env = env
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._resetting = np.zeros(self.count, bool)

    def reset(self, seed: int) -> None:
        self._resetting = np.zeros(self.count, bool)
        self._see(*self.env.reset(seed=seed), np.ones(self.count, bool))

    def restart(self, ended: np.ndarray) -> None:
        if self._mode == AutoresetMode.DISABLED and ended.any():
            self._see(*self.env.reset(options={"reset_mask": ended}), ended)

    def close(self) -> None:
        self.env.close()

    def _advance(self, actions: np.ndarray, wanted: np.ndarray) -> Step:
        observations, rewards, terminated, truncated, info = self.env.step(
            self.spec.action.unflatten(actions)
        )
        terminated = np.array(terminated, bool)
        ended, real = terminated | np.asarray(truncated, bool), ~self._resetting
        same_step = self._mode == AutoresetMode.SAME_STEP
        self._see(observations, info, np.ones(self.count, bool) if same_step else ~terminated)
        rows, flags = self.observations, self.flags
        if self._mode == AutoresetMode.NEXT_STEP:
            self._resetting = ended
        elif same_step and ended.any():
            rows, flags = rows.copy(), flags.copy()
            rows[ended] = self.spec.observation.flatten_batch(list(info["final_obs"][ended]))
            self._read_flags(info["final_info"], ended & ~terminated, flags)
        rewards = np.where(real & wanted, rewards, 0.0)
        return Step(rewards, terminated, ended, rows, flags, real & wanted)

    def _see(self, observations: Any, info: dict[str, Any], choosing: np.ndarray) -> None:
        self.observations = self.spec.observation.flatten_batch(observations).copy()
        self.flags = self.flags.copy()
        self._read_flags(info, choosing, self.flags)

    def _read_flags(self, info: dict[str, Any], choosing: np.ndarray, flags: np.ndarray) -> None:
        if self.spec.masked or "action_mask" in info:
            given = info.get("_action_mask", np.full(self.count, "action_mask" in info))
            for index in np.flatnonzero(choosing):
                one = {"action_mask": info["action_mask"][index]} if given[index] else {}
                flags[index] = self._flags_of(one)
