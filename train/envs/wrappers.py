"""Finding the wrappers that change observations or actions, by watching what they do.

A policy's interface is the outermost wrapper's. A controller that has only the bare robot would
get wrong actions from it, so such wrappers become part of the policy's contract.
"""

import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box
from gymnasium.vector import VectorWrapper

from bdq.errors import ConfigError

from .tensors import to_numpy
from .vector import reset_result, step_result

# `gymnasium.make` adds these, and they change nothing.
PLAIN = wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker
NORMALISERS = {
    (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation): "observations",
    (wrappers.NormalizeReward, wrappers.vector.NormalizeReward): "rewards",
}
# What bdq can do in place of a wrapper, with no need for the controller to repeat it.
REPLACEMENTS = {
    "RescaleAction": "bdq spreads its bins over any range",
    "RescaleObservation": "bdq normalises observations",
    "FlattenObservation": "bdq takes Dict and Tuple observations",
    "DiscretizeAction": "the setting `bins` does this",
    "FrameStackObservation": "the setting `history` does this, for anything but images",
    "FilterObservation": "the setting `privileged` keeps keys from the policy",
    "ClipAction": "bdq's actions stay within their bounds",
}
TOLERANCE = 1e-6  # a cast to float32 is no change: the policy takes float32 anyway


def layers_of(env: Any) -> list[Any]:
    """The wrappers from the outermost inwards, and last the environment itself."""
    is_wrapper = isinstance(env, gymnasium.Wrapper | VectorWrapper)
    return [env, *layers_of(env.env)] if is_wrapper else [env]


def added_layers(env: Any) -> list[Any]:
    return [layer for layer in layers_of(env)[:-1] if type(layer) not in PLAIN]


def refuse_normalisers(env: Any) -> None:
    for layer in layers_of(env):
        for kinds, what in NORMALISERS.items():
            if isinstance(layer, kinds):
                raise ConfigError(
                    f"remove the wrapper {type(layer).__name__}: bdq scales {what} itself, and "
                    "the wrapper's running statistics would be missing from the policy"
                )


def unregistered(watch: Watch, may_make: bool) -> list[str]:
    """The changing wrappers, innermost first, except those that a registered task is made of."""
    spec, own = watch.layers[-1].spec, 0
    if watch.changing and isinstance(spec, EnvSpec) and spec.id in gymnasium.registry:
        if may_make:
            with gymnasium.make(spec.id, disable_env_checker=True, **spec.kwargs) as bare:
                own = len(added_layers(bare))
        else:  # `gymnasium.make` puts this wrapper around what the task's entry point returns
            marks = [x for x in layers_of(watch.env) if isinstance(x, wrappers.OrderEnforcing)]
            own = len(added_layers(marks[-1])) if marks else 0
    users = len(watch.layers) - 1 - own
    return [watch.descriptions[place] for place in reversed(watch.changing) if place < users]


def advice_on(wrappers: Sequence[str]) -> str:
    names = [wrapper.partition("(")[0] for wrapper in wrappers]
    tips = [
        f" {name} may not be needed: {REPLACEMENTS[name]}."
        for name in names
        if name in REPLACEMENTS
    ]
    if set(names) - REPLACEMENTS.keys():
        tips.append(" For a filter or a rate limit, use the setting `smoothing` or `max_change`.")
    return (
        f"the policy will see the environment through {', '.join(wrappers)}. Its controller must "
        "apply the same, and `bdq export` will ask for --wrapped to confirm that." + "".join(tips)
    )


def _description_of(wrapper: Any) -> str:
    """Its name, with the numbers that it was made with. Text could hold a path or a key."""
    names = inspect.signature(type(wrapper).__init__).parameters
    numbers = {name: vars(wrapper).get(name) for name in names}
    given = [f"{name}={x:g}" for name, x in numbers.items() if isinstance(x, int | float)]
    return type(wrapper).__name__ + (f"({', '.join(given)})" if given else "")


class Watch:
    """Compares what goes into and comes out of each added layer with the layer beneath it."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.layers = [*added_layers(env), env.unwrapped]
        self.descriptions = list(map(_description_of, self.layers[:-1]))
        self.changes_observations: set[int] = set()  # places in `layers`
        self.changes_actions: set[int] = set()
        self.changes_timing: set[int] = set()  # it steps the layer beneath other than once a step
        self._actions: list[list[Any]] = [[] for _ in self.layers]  # in the current outer step
        self._observations: list[Any] = [None] * len(self.layers)  # each layer's latest

    @property
    def changing(self) -> list[int]:
        return sorted(self.changes_observations | self.changes_actions | self.changes_timing)

    def attribute(self, name: str, falsified_by: set[int]) -> Any:
        """The outermost layer's attribute, unless one of these layers stands in front of it."""
        for place, layer in enumerate(self.layers):
            if hasattr(layer, name) or place in falsified_by:
                return getattr(layer, name, None)
        return None

    @contextmanager
    def watching(self) -> Iterator[None]:
        watched = self.layers  # the innermost too, whose faults a wrapper would report as its own
        own = [{n: vars(x)[n] for n in ("step", "reset") if n in vars(x)} for x in watched]
        for place, layer in enumerate(watched):
            self._watch(place, layer)
        try:
            yield
        finally:
            for layer, methods in zip(watched, own, strict=True):
                del layer.step, layer.reset
                vars(layer).update(methods)
        self._try_extreme_observations()

    def _watch(self, place: int, layer: Any) -> None:
        step, reset, is_wrapper = layer.step, layer.reset, place + 1 < len(self.layers)

        def observed(result: Any) -> Any:
            if not self.layers[1:]:
                return result
            observation = self._observations[place] = copy.deepcopy(to_numpy(result[0]))
            if is_wrapper and not same(observation, self._observations[place + 1]):
                self.changes_observations.add(place)
            return result

        def watched_step(action: Any) -> Any:
            given = copy.deepcopy(to_numpy(action)) if place or is_wrapper else None
            self._actions[place].append(given)
            if not is_wrapper:
                return observed(step_result(step(action)))
            passed_on = self._actions[place + 1] = []
            result = step(action)
            if len(passed_on) != 1:
                self.changes_timing.add(place)
            if not all(same(given, each, across_values=True) for each in passed_on):
                self.changes_actions.add(place)
            return observed(result)

        @wraps(reset)  # Gymnasium's checker reads its signature
        def watched_reset(*arguments: Any, **options: Any) -> Any:
            return observed(reset_result(reset(*arguments, **options)))

        layer.step, layer.reset = watched_step, watched_reset

    def _try_extreme_observations(self) -> None:
        """A clip may touch no observation of a short trial, and many of a trained policy."""
        for place, layer in enumerate(self.layers[:-1]):
            space = layer.env.observation_space
            plain = isinstance(layer, gymnasium.ObservationWrapper) and isinstance(space, Box)
            if plain and place not in self.changes_observations:
                for bound in np.clip([space.low, space.high], -1e6, 1e6).astype(space.dtype):
                    if not same(layer.observation(bound.copy()), bound):
                        self.changes_observations.add(place)


def same(one: Any, other: Any, across_values: bool = False) -> bool:
    """Whether two nested values are equal up to rounding.

    With `across_values`, rounding is relative to an array's largest value, not to each value.
    """
    if isinstance(one, Mapping) or isinstance(other, Mapping):
        both = isinstance(one, Mapping) and isinstance(other, Mapping)
        return (
            both
            and one.keys() == other.keys()
            and all(same(one[k], other[k], across_values) for k in one)
        )
    if isinstance(one, tuple) or isinstance(other, tuple):
        both = isinstance(one, tuple) and isinstance(other, tuple) and len(one) == len(other)
        return both and all(same(a, b, across_values) for a, b in zip(one, other, strict=True))
    one, other = np.asarray(one), np.asarray(other)
    if one.shape != other.shape or "f" not in (one.dtype.kind, other.dtype.kind):
        return np.array_equal(one, other)
    floor = TOLERANCE * np.abs(one).max(initial=0) if across_values else np.finfo("f4").tiny
    return np.allclose(one, other, rtol=TOLERANCE, atol=floor, equal_nan=True)
