"""Environments that step side by side, seen as flat arrays."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from bdq.errors import InputError
from bdq.spec import Spec
from bdq.train.means import Means

from .info import add_info, add_vector_info


class Step(NamedTuple):
    """One step of each environment. The fields are the last ones of a `Rollout`."""

    rewards: np.ndarray
    terminated: np.ndarray
    done: np.ndarray
    next_observations: np.ndarray
    next_masks: np.ndarray
    valid: np.ndarray


class Simulators(ABC):
    """`observations` and `masks` are what to act on next. They are replaced, never changed."""

    observations: np.ndarray
    can_pause = False  # whether some can be left out of a step

    def __init__(self, spec: Spec, count: int) -> None:
        self.spec, self.count = spec, count
        self.masks = np.zeros((count, spec.mask_size), bool)  # of width 0 without masks
        self.info_means = Means()

    @property
    def optional_masks(self) -> np.ndarray | None:
        return self.masks if self.spec.masked else None

    @abstractmethod
    def reset(self, seed: int) -> None:
        """Start environment i afresh with seed + i."""

    @abstractmethod
    def _advance(self, actions: np.ndarray, wanted: np.ndarray) -> Step: ...

    @abstractmethod
    def restart(self, done: np.ndarray) -> None:
        """Begin new episodes where the last step ended one."""

    @abstractmethod
    def close(self) -> None: ...

    def step(self, actions: np.ndarray, wanted: np.ndarray | None = None) -> Step:
        """Step all environments, or at least the `wanted` ones."""
        step = self._advance(actions, np.ones(self.count, bool) if wanted is None else wanted)
        if not (finite := np.abs(step.rewards) <= np.finfo(np.float32).max).all():
            raise InputError(f"the reward is not finite ({step.rewards[finite.argmin()]})")
        return step

    def _mask_of(self, info: dict[str, Any], terminated: bool = False) -> np.ndarray | None:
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

    def restart(self, done: np.ndarray) -> None:
        if done.any():
            self._begin(dict.fromkeys(np.flatnonzero(done).tolist()))

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _begin(self, seeds: dict[int, Any]) -> None:
        results = [self.envs[index].reset(seed=seed) for index, seed in seeds.items()]
        observations, infos = zip(*results, strict=True)
        self._observe(list(seeds), observations, infos, [False] * len(seeds))

    def _advance(self, actions: np.ndarray, wanted: np.ndarray) -> Step:
        indices = np.flatnonzero(wanted).tolist()
        each = self.spec.action.unflatten_each(actions)
        results = [self.envs[index].step(each[index]) for index in indices]
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        self._observe(indices, observations, infos, terminated)
        outcomes = np.zeros((3, self.count))
        outcomes[0, indices] = np.ravel(rewards)
        outcomes[1:, indices] = terminated, truncated
        ends = outcomes[1:] != 0
        for info, *last in zip(infos, terminated, truncated, strict=True):
            add_info(self.info_means, info, any(last))
        return Step(outcomes[0], ends[0], ends[0] | ends[1], self.observations, self.masks, wanted)

    def _observe(self, indices: list[int], observations: Any, infos: Any, terminated: Any) -> None:
        layout = self.spec.observation
        try:
            rows = layout.flatten_batch(list(observations))
        except InputError:
            for observation in observations:
                layout.flatten(observation)  # names the fault without a batch axis in the way
            raise
        self.observations = self.observations.copy()
        self.observations[indices] = rows
        masks = list(map(self._mask_of, infos, terminated))
        if self.spec.masked:
            self.masks = self.masks.copy()
            self.masks[indices] = masks


class VectorGroup(Simulators):
    """The user's own vector environment, in any of Gymnasium's three autoreset modes."""

    def __init__(self, env: VectorEnv, spec: Spec) -> None:
        super().__init__(spec, env.num_envs)
        self.env = env
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._resetting = np.zeros(self.count, bool)

    def reset(self, seed: int) -> None:
        self._resetting = np.zeros(self.count, bool)
        self._observe(*self.env.reset(seed=seed), np.ones(self.count, bool))

    def restart(self, done: np.ndarray) -> None:
        if self._mode == AutoresetMode.DISABLED and done.any():
            self._observe(*self.env.reset(options={"reset_mask": done}), done)

    def close(self) -> None:
        self.env.close()

    def _advance(self, actions: np.ndarray, wanted: np.ndarray) -> Step:
        observations, rewards, terminated, truncated, info = self.env.step(
            self.spec.action.unflatten(actions)
        )
        terminated = np.array(terminated, bool)
        done, valid = terminated | np.asarray(truncated, bool), ~self._resetting
        same_step = self._mode == AutoresetMode.SAME_STEP
        self._observe(observations, info, np.ones(self.count, bool) if same_step else ~terminated)
        rows, masks = self.observations, self.masks
        if self._mode == AutoresetMode.NEXT_STEP:
            self._resetting = done
        elif same_step and done.any():
            rows, masks = rows.copy(), masks.copy()
            rows[done] = self.spec.observation.flatten_batch(list(info["final_obs"][done]))
            self._read_masks(info["final_info"], done & ~terminated, masks)
        add_vector_info(self.info_means, info, valid & ~done, False)
        add_vector_info(self.info_means, info.get("final_info", info), valid & done, True)
        rewards = np.where(valid & wanted, rewards, 0.0)
        return Step(rewards, terminated, done, rows, masks, valid & wanted)

    def _observe(self, observations: Any, info: dict[str, Any], choosing: np.ndarray) -> None:
        self.observations = self.spec.observation.flatten_batch(observations).copy()
        self.masks = self.masks.copy()
        self._read_masks(info, choosing, self.masks)

    def _read_masks(self, info: dict[str, Any], choosing: np.ndarray, masks: np.ndarray) -> None:
        if self.spec.masked or "action_mask" in info:
            given = info.get("_action_mask", np.full(self.count, "action_mask" in info))
            for index in np.flatnonzero(choosing):
                one = {"action_mask": info["action_mask"][index]} if given[index] else {}
                masks[index] = self._mask_of(one)
