"""The state of a policy that smooths, limits or remembers, and the rules that update it.

The state lives with the caller, so the graph stays a pure function. Its row holds, in this order:

- the actions last applied, newest first: `history - 1` of them, or one if there is only a filter;
- with a history, the observation before this one, and the `history - 2` changes that led to it,
  newest first;
- with a history, a flag that is 1 once the episode has had a step.

Zeros begin an episode. The rules are written once, for numpy and for torch, since training, the
exported graph and a client that applies a fallback must all follow the same ones.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .layout import Layout


@dataclass(frozen=True)
class StateSpec:
    history: int = 1  # observations that the policy sees, the current one included
    smoothing: float = 0.0
    max_change: tuple[float | None, ...] = ()  # for each action value; None is no limit


class Arrays(NamedTuple):
    """The array library to compute with."""

    module: Any  # for its `where` and `concatenate`
    constant: Callable[[np.ndarray], Any]  # makes one of its arrays


NUMPY = Arrays(np, lambda values: values)


class StateRules:
    """Shapes: B rows, N action values, and `size` values of state."""

    def __init__(self, spec: StateSpec, observation: Layout, action: Layout) -> None:
        self.spec = spec
        self.past_actions, self.past_observations = max(spec.history - 1, 1), spec.history - 1
        self._branches, self._values = action.size, observation.size
        self._actions_end = self.past_actions * action.size
        self.memory_size = self._actions_end + self.past_observations * observation.size
        measured = [np.full(field.size, field.kind == "box") for field in observation.fields]
        self._measured = np.concatenate(measured)
        self.size = self.memory_size + bool(self.past_observations)
        self._low, self._high = inner_bounds(*action.bounds)
        self._neutral = np.tile(neutral_action(action), self.past_actions)
        self._gain = (1 - spec.smoothing * ~action.whole).astype(np.float32)
        self._limit: np.ndarray | None = None
        if spec.max_change:
            limit = np.array([np.inf if x is None else x for x in spec.max_change])
            # A little less, so that rounding the sum cannot take a step past the stated limit.
            rounding = 2 * np.spacing(np.maximum(-self._low, self._high))
            self._limit = (
                (limit - rounding).clip(0, 2 * (self._high - self._low)).astype(np.float32)
            )

    def start(self, actions: np.ndarray) -> np.ndarray:
        """The state `[B, size]` at an episode's start, with `[B, N]` as the last applied action."""
        state = np.zeros((len(actions), self.size), np.float32)
        state[:, : self._actions_end] = np.tile(actions, self.past_actions)
        return state

    def memory(self, observation: Any, state: Any, arrays: Arrays = NUMPY) -> Any:
        """What the policy sees of its state: `[B, memory_size]`.

        Before an episode's first step the action was neutral, and the observation was the first.

        A past Box value is shown as its change over the step after it. Two successive readings are
        nearly equal, so their difference would be lost if each were scaled by its own spread.
        """
        where, concatenate = arrays.module.where, arrays.module.concatenate
        actions = state[:, : self._actions_end] if self.past_observations else state
        if self._neutral.any():  # for those values 0 is outside the bounds, so it means "none"
            actions = where(actions == 0, arrays.constant(self._neutral), actions)
        if not self.past_observations:
            return actions
        end = self._actions_end + self._values
        last, first = state[:, self._actions_end : end], 0.0
        newest = observation - last
        if not self._measured.all():  # a category has no change, and is shown as it was
            measured = arrays.constant(self._measured) != 0
            newest = where(measured, newest, last)
            first = concatenate([where(measured, 0.0, observation)] * self.past_observations, 1)
        past = concatenate([newest, state[:, end:-1]], 1)
        return concatenate([actions, where(state[:, -1:] == 0, first, past)], 1)

    def state_behind(self, observation: np.ndarray, memory: np.ndarray) -> np.ndarray:
        """The inverse of `memory`, up to rounding: a state in mid-episode that gives it."""
        state = np.ones((len(memory), self.size), np.float32)
        state[:, : self.memory_size] = memory
        if self.past_observations:
            last = state[:, self._actions_end : self._actions_end + self._values]
            last[:] = np.where(self._measured, observation - last, last)
        return state

    def command(self, target: Any, memory: Any, arrays: Arrays = NUMPY) -> Any:
        """The action to apply, for the `target` `[B, N]` that the network chose:

        command = last + clip((1 - smoothing) * (target - last), -limit, limit)
        """
        if not (self.spec.smoothing or self.spec.max_change):
            return target
        last = memory[:, : self._branches] if self.memory_size > self._branches else memory
        change = target - last  # in this form, a command that has reached its target stays there
        if self.spec.smoothing:
            change = change * arrays.constant(self._gain)
        if self._limit is not None:
            change = _clip(change, -self._limit, self._limit, arrays)
        return _clip(last + change, self._low, self._high, arrays)

    def next_state(self, observation: Any, memory: Any, action: Any, arrays: Arrays = NUMPY) -> Any:
        """The state after `action` was applied."""
        if not self.past_observations:
            return action
        flag = observation[:, :1].clip(1, 1)  # fewer nodes in the graph than `ones_like`
        parts = [action, observation, flag]
        if self.past_observations > 1:
            older_actions = memory[:, : self._actions_end - self._branches]
            older_observations = memory[:, self._actions_end : -self._values]
            parts = [action, older_actions, observation, older_observations, flag]
        return arrays.module.concatenate(parts, 1)


def _clip(values: Any, low: np.ndarray, high: np.ndarray, arrays: Arrays) -> Any:
    if np.ptp(low) or np.ptp(high):
        return values.clip(arrays.constant(low), arrays.constant(high))
    return values.clip(float(low[0]), float(high[0]))  # one node in the graph, and not two


def neutral_action(action: Layout) -> np.ndarray:
    """0 where the bounds allow it, and otherwise their middle."""
    low, high = action.bounds
    middle = np.where(action.whole, np.floor(low / 2 + high / 2), low / 2 + high / 2)
    return np.where((low <= 0) & (high >= 0), 0, middle).astype(np.float32)


def inner_bounds(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bounds as float32, moved inwards where rounding took them outside."""
    low32, high32 = low.astype(np.float32), high.astype(np.float32)
    return (
        np.where(low32 < low, np.nextafter(low32, high32), low32),
        np.where(high32 > high, np.nextafter(high32, low32), high32),
    )
