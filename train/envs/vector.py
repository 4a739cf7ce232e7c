"""Environments that step side by side, seen as flat arrays."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from bdq.errors import InputError
from bdq.spec import MASK_KEY, Spec
from bdq.train.means import Means

from .info import add_info, add_vector_info
from .masks import mask_method, with_mask
from .precision import ExactRange
from .tensors import device_of, to_numpy, to_tensors

LARGEST_REWARD = float(np.finfo(np.float32).max)


class Step(NamedTuple):
    """One step of each environment. The fields are the last ones of a `Rollout`."""

    rewards: np.ndarray
    terminated: np.ndarray
    done: np.ndarray
    next_observations: np.ndarray
    next_masks: np.ndarray
    valid: np.ndarray


def group_of(env: gymnasium.Env | VectorEnv, spec: Spec) -> Simulators:
    return VectorGroup(env, spec) if isinstance(env, VectorEnv) else EnvGroup([env], spec)


def reset_result(result: Any) -> tuple[Any, dict[str, Any]]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise InputError("reset must return (observation, info), as in `return observation, {}`")
    return result


def step_result(result: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
    if not (
        isinstance(result, tuple | list) and len(result) == 5 and isinstance(result[4], Mapping)
    ):
        raise InputError(
            "step must return five values, (observation, reward, terminated, truncated, info), "
            "with a dict last. The old Gym's `done` is now `terminated` and `truncated`"
        )
    return result  # type: ignore[return-value]


class Simulators(ABC):
    """`observations` and `masks` are what to act on next. They are replaced, never changed."""

    observations: np.ndarray
    can_pause = False  # whether some can be left out of a step
    exact_range: ExactRange | None = None  # if set, it is shown each observation before rounding

    def __init__(self, spec: Spec, count: int) -> None:
        self.spec, self.count = spec, count
        self.masks = np.zeros((count, spec.mask_size), bool)  # of width 0 without masks
        self.resetting = np.zeros(count, bool)  # their next step only resets, whatever its action
        self.info_means = Means()
        self._everyone = np.ones(count, bool)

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
        step = self._advance(actions, self._everyone if wanted is None else wanted)
        for reward in step.rewards.tolist():
            if not abs(reward) <= LARGEST_REWARD:
                raise InputError(f"the reward is not finite ({reward})")
        return step

    def _mask_of(self, info: dict[str, Any], terminated: bool = False) -> np.ndarray | None:
        if (MASK_KEY in info) == self.spec.masked:
            return self.spec.flatten_mask(info.get(MASK_KEY))
        if self.spec.masked and terminated:  # nothing is chosen there
            return np.zeros(self.spec.mask_size, bool)
        raise InputError(f'info["{MASK_KEY}"] must come with every reset and step, or with none')


class EnvGroup(Simulators):
    """A plain loop. It costs less for each step than Gymnasium's vector environments.

    Each result is copied before the next environment steps, since instances may share a buffer.
    """

    can_pause = True

    def __init__(self, envs: list[gymnasium.Env], spec: Spec) -> None:
        super().__init__(spec, len(envs))
        self.envs = envs
        self._mask_methods = [mask_method(env) if spec.masked else None for env in envs]
        layout = spec.observation
        self.observations = np.zeros((self.count, *layout.row_shape), layout.row_dtype)
        # Floats of this shape are a row as they are, and need no conversion.
        is_row = not (layout.nested or layout.is_image) and len(layout.fields[0].shape) == 1
        self._plain_shape = layout.row_shape if is_row else None

    def reset(self, seed: int) -> None:
        self._begin({index: seed + index for index in range(self.count)})

    def restart(self, done: np.ndarray) -> None:
        if done.any():
            self._begin(dict.fromkeys(np.flatnonzero(done).tolist()))

    def close(self) -> None:
        with ExitStack() as stack:  # so that one that fails to close leaves no other open
            for env in self.envs:
                stack.callback(env.close)

    def _begin(self, seeds: dict[int, Any]) -> None:
        self.observations, self.masks = self.observations.copy(), self.masks.copy()
        for index, seed in seeds.items():
            self._observe(index, *reset_result(self.envs[index].reset(seed=seed)))

    def _advance(self, actions: np.ndarray, wanted: np.ndarray) -> Step:
        self.observations, self.masks = self.observations.copy(), self.masks.copy()
        each = self.spec.action.unflatten_each(actions)
        rewards = np.zeros(self.count)
        terminated, done = np.zeros((2, self.count), bool)
        for index in wanted.nonzero()[0].tolist():
            observation, reward, ended, truncated, info = step_result(
                self.envs[index].step(each[index])
            )
            rewards[index] = reward if isinstance(reward, float) else _one("reward", reward)
            ended = ended if isinstance(ended, bool) else bool(_one("terminated", ended))
            last = ended or bool(
                truncated if isinstance(truncated, bool) else _one("truncated", truncated)
            )
            terminated[index], done[index] = ended, last
            self._observe(index, observation, info, ended)
            add_info(self.info_means, info, last)
        return Step(rewards, terminated, done, self.observations, self.masks, wanted)

    def _observe(
        self, index: int, observation: Any, info: dict[str, Any], terminated: bool = False
    ) -> None:
        plain = type(observation) is np.ndarray and observation.dtype.kind == "f"
        is_row = plain and observation.shape == self._plain_shape
        self.observations[index] = (
            observation if is_row else self.spec.observation.flatten(observation)
        )
        if self.exact_range:
            self.exact_range.add(observation)
        if self.spec.masked or MASK_KEY in info:
            method = self._mask_methods[index]
            self.masks[index] = self._mask_of(with_mask(info, method), terminated)


def _one(name: str, value: Any) -> float:
    """A number, or an array of one, as a float."""
    if (array := np.asarray(value)).size != 1 or array.dtype.kind not in "fiub":
        raise InputError(
            f"the {name} must be one number, not {array.dtype.name} of shape {array.shape}. Add "
            "several rewards up into one, and make a batch of robots a gymnasium.vector.VectorEnv"
        )
    return float(array.item())


class VectorGroup(Simulators):
    """The user's own vector environment, in any of Gymnasium's three autoreset modes."""

    def __init__(self, env: VectorEnv, spec: Spec) -> None:
        super().__init__(spec, env.num_envs)
        self.env = env
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._mask_method = mask_method(env) if spec.masked else None

    def reset(self, seed: int) -> None:
        self.resetting = np.zeros(self.count, bool)
        observations, info = reset_result(self.env.reset(seed=seed))
        self._device = device_of(observations)  # None unless it gives tensors
        observations, info = self._from_env((observations, info))
        self._observe(observations, info, np.ones(self.count, bool))

    def restart(self, done: np.ndarray) -> None:
        if self._mode == AutoresetMode.DISABLED and done.any():
            result = self.env.reset(options={"reset_mask": self._for_env(done)})
            observations, info = self._from_env(result)
            self._observe(observations, info, done)

    def close(self) -> None:
        self.env.close()

    def _advance(self, actions: np.ndarray, wanted: np.ndarray) -> Step:
        given = self._for_env(self.spec.action.unflatten(actions))
        result = self._from_env(step_result(self.env.step(given)))
        observations, info = result[0], result[4]
        rewards = self._one_each("reward", result[1], float)
        terminated = self._one_each("terminated", result[2], bool)
        done, valid = terminated | self._one_each("truncated", result[3], bool), ~self.resetting
        same_step = self._mode == AutoresetMode.SAME_STEP
        self._observe(observations, info, np.ones(self.count, bool) if same_step else ~terminated)
        rows, masks = self.observations, self.masks
        if self._mode == AutoresetMode.NEXT_STEP:
            self.resetting = done
        elif same_step and done.any():
            rows, masks = self._last_states(info, done, terminated)
        add_vector_info(self.info_means, info, valid & wanted & ~done, False)
        add_vector_info(self.info_means, info.get("final_info", info), valid & wanted & done, True)
        rewards = np.where(valid & wanted, rewards, 0.0)
        return Step(rewards, terminated, done, rows, masks, valid & wanted)

    def _for_env(self, value: Any) -> Any:
        return value if self._device is None else to_tensors(value, self._device)

    def _from_env(self, result: tuple) -> Any:
        return result if self._device is None else to_numpy(result)

    def _one_each(self, name: str, values: Any, dtype: type) -> np.ndarray:
        if (array := np.asarray(values)).size != self.count:
            raise InputError(
                f"the {name} must be one number for each of the {self.count} environments, and "
                f"has shape {array.shape}"
            )
        return array.reshape(-1).astype(dtype)

    def _last_states(
        self, info: dict[str, Any], done: np.ndarray, terminated: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The step's next observations and masks, for an environment that has already reset."""
        if "final_obs" not in info:
            raise InputError(
                'with same-step autoreset, info["final_obs"] must hold the last observation of '
                "each episode that ends. Add it, or use next-step autoreset"
            )
        rows, masks, final = self.observations.copy(), self.masks.copy(), info["final_obs"]
        layout = self.spec.observation
        if layout.is_stacked(final) and getattr(final, "dtype", None) != np.dtype(object):
            rows[done] = layout.flatten_batch(final)[done]
        else:
            rows[done] = layout.flatten_batch([final[index] for index in np.flatnonzero(done)])
        if self._mask_method:  # it is too late to ask for that state's mask
            masks[done] = True
        else:
            self._read_masks(info.get("final_info", {}), done & ~terminated, masks)
        return rows, masks

    def _observe(self, observations: Any, info: dict[str, Any], choosing: np.ndarray) -> None:
        self.observations = self.spec.observation.flatten_batch(observations).copy()
        if self.exact_range:
            self.exact_range.add(observations)
        self.masks = self.masks.copy()
        self._read_masks(with_mask(info, self._mask_method), choosing, self.masks)

    def _read_masks(self, info: dict[str, Any], choosing: np.ndarray, masks: np.ndarray) -> None:
        if self.spec.masked or MASK_KEY in info:
            given = info.get(f"_{MASK_KEY}", np.full(self.count, MASK_KEY in info))
            for index in np.flatnonzero(choosing).tolist():
                one = {MASK_KEY: _row_of(info[MASK_KEY], index)} if given[index] else {}
                masks[index] = self._mask_of(one)


def _row_of(stacked: Any, index: int) -> Any:
    """One environment's part of a vector's `info`, in which `_key` marks who gave `key`."""
    if not isinstance(stacked, Mapping):
        return stacked[index]
    keys = stacked.keys() - {f"_{key}" for key in stacked}
    return {key: _row_of(stacked[key], index) for key in keys}
