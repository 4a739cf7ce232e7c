"""Simulators as training sees them: through the policy's filter, and with its memory."""

import numpy as np

from bdq.errors import InputError
from bdq.spec import Spec
from bdq.train.inputs import sees_last_reward, stored_spec

from .vector import Simulators, Step


def for_training(simulators: Simulators, spec: Spec) -> Simulators:
    """`simulators` have `simulated_spec(spec)`, and the result has `stored_spec(spec)`."""
    return Stateful(simulators, spec) if spec.state or spec.privileged else simulators


class Stateful(Simulators):
    """It takes the network's choices, and applies the commands that follow from them."""

    def __init__(self, inner: Simulators, spec: Spec) -> None:
        super().__init__(stored_spec(spec), inner.count)
        self._inner, self._rules, self._public = inner, spec.state_rules, spec.observation.size
        self._state = np.zeros((self.count, self._rules.size if self._rules else 0), np.float32)
        self._last_rewards = np.zeros((self.count, int(sees_last_reward(spec))), np.float32)

    def reset(self, seed: int) -> None:
        self._inner.reset(seed)
        self._state = np.zeros_like(self._state)
        self._last_rewards = np.zeros_like(self._last_rewards)
        self._observe()

    def restart(self, done: np.ndarray) -> None:
        self._inner.restart(done)
        self._observe()

    def close(self) -> None:
        self._inner.close()

    def _advance(self, actions: np.ndarray, wanted: np.ndarray) -> Step:
        inner, public = self._inner, self._public
        inner.info_means = self.info_means
        if rules := self._rules:
            memory = self.observations[:, public : public + rules.memory_size]
            actions = rules.command(actions, memory)
            self._state = rules.next_state(self.observations[:, :public], memory, actions)
        step = inner.step(actions, wanted)
        self._last_rewards[:] = step.rewards[:, None]
        next_rows = self._rows(step.next_observations)
        going_on = (step.valid & ~step.done)[:, None]
        self._state, self._last_rewards = self._state * going_on, self._last_rewards * going_on
        if step.done.any() or not step.valid.all():
            self._observe()
        else:
            self.observations, self.masks, self.resetting = next_rows, inner.masks, inner.resetting
        return step._replace(next_observations=next_rows)

    def _observe(self) -> None:
        inner = self._inner
        self.observations = self._rows(inner.observations)
        self.masks, self.resetting = inner.masks, inner.resetting

    def _rows(self, observations: np.ndarray) -> np.ndarray:
        public, privileged = observations[:, : self._public], observations[:, self._public :]
        if not (finite := np.isfinite(privileged).all(1)).all():  # the policy checks the others
            raise InputError(self._inner.spec.fault(observations[finite.argmin()], None))
        memory = self._rules.memory(public, self._state) if self._rules else self._state
        return np.concatenate([public, memory, privileged, self._last_rewards], 1)
