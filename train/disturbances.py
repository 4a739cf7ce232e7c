"""A policy as it would act on a real robot: with noisy sensors, and with late commands."""

from collections import deque
from typing import Any

import numpy as np

from bdq.actor import Actor
from bdq.errors import ConfigError
from bdq.state import neutral_action


class Disturbed(Actor):
    """For one environment at a time."""

    def __init__(self, actor: Actor, delay: int, noise: float, seed: int) -> None:
        """`noise` is a standard deviation, as a share of each value's range in training."""
        self._actor, self._delay, self._rng = actor, delay, np.random.default_rng(seed)
        self.spec = spec = actor.spec
        if delay and (spec.masked or spec.mask_in_observation):
            raise ConfigError("a delayed action could be one that its step's mask forbids")
        noisy = ~spec.observation.whole
        noisy[spec.mask_columns or slice(0)] = False
        widths: np.ndarray = np.subtract(spec.seen_high, spec.seen_low)
        self._std = noise * (noisy * widths if spec.seen_low else 255)
        self.reset()

    @property
    def state(self) -> np.ndarray | None:
        return self._actor.state

    @state.setter
    def state(self, state: np.ndarray | None) -> None:
        self._actor.state = state

    def reset(self, *arguments: Any, **options: Any) -> None:
        self._actor.reset(*arguments, **options)
        self._on_their_way = deque([neutral_action(self.spec.action)[None]] * self._delay)

    def act_rows(self, observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        noisy = observations + self._std * self._rng.standard_normal(observations.shape)
        if self.spec.observation.is_image:
            noisy = noisy.round().clip(0, 255)
        self._on_their_way.append(self._actor.act_rows(noisy.astype(observations.dtype), masks))
        return self._on_their_way.popleft()
