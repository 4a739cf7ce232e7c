"""Stepping environments with an exploring policy, for one round at a time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bdq.actor import refuse_nan
from bdq.errors import SimulatorError
from bdq.train.agents.exploration import Explorer
from bdq.train.envs.make import blamed_on_environment
from bdq.train.envs.vector import Simulators, Step
from bdq.train.means import Means
from bdq.train.replay.buffer import Rollout

Interrupted = Callable[[], bool]


class RolloutRequest(NamedTuple):
    """One round of steps."""

    length: int  # steps of each environment
    step: int  # of the run, when the round begins
    progress: float
    warming_up: bool
    seed: int


class Collected(NamedTuple):
    rollout: Rollout
    info_means: Means


class Collector:
    def __init__(
        self, simulators: Simulators, explorer: Explorer, seed: int, first: int, envs: int
    ) -> None:
        """`simulators` are the run's environments from number `first`, of `envs` in all."""
        self._simulators, self.explorer, self._seed = simulators, explorer, seed
        # Rounding and random draws depend on a row's place in its batch. So each environment keeps
        # its place in a batch of all of them, and copies of ours stand in for the others.
        self._ours = slice(first, first + simulators.count)
        self._batch = (np.arange(envs) - first) % simulators.count
        with blamed_on_environment("the environment failed to reset", SimulatorError):
            simulators.reset(seed + first)

    def collect(self, request: RolloutRequest, interrupted: Interrupted) -> Collected:
        """It takes at least one step. If it is interrupted, the remaining ones are not valid."""
        simulators = self._simulators
        rng = np.random.default_rng([request.seed, self._seed])
        steps: list[Rollout] = []
        simulators.info_means = Means()
        with blamed_on_environment(f"stopped after step {request.step:,}", SimulatorError):
            while len(steps) < request.length and not (steps and interrupted()):
                observations, masks = simulators.observations, simulators.masks
                actions, choices = self._act(request, rng)
                step = simulators.step(actions)
                if step.done.any():
                    self._check_last_states(step)
                    simulators.restart(step.done)
                steps.append(Rollout(observations, masks, choices, *step))
        steps += [Rollout(*map(np.zeros_like, steps[0]))] * (request.length - len(steps))
        return Collected(Rollout(*map(np.array, zip(*steps, strict=True))), simulators.info_means)

    def _act(
        self, request: RolloutRequest, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        simulators = self._simulators
        masks = self.explorer.spec.masks_for(simulators.observations, simulators.optional_masks)
        if masks is not None:  # an environment that is resetting shows its last state's mask
            masks = (masks | simulators.resetting[:, None])[self._batch]
        actions, choices = self.explorer.explore(
            simulators.observations[self._batch], masks, request.progress, request.warming_up, rng
        )
        return actions[self._ours], choices[self._ours]

    def _check_last_states(self, step: Step) -> None:
        """No action is asked for in an episode's last state, so nothing else would check it."""
        policy, spec = self.explorer.policy, self.explorer.spec
        rows = step.next_observations[step.done]
        masks = spec.masks_for(rows, step.next_masks[step.done] if spec.masked else None)
        if masks is not None:
            masks = masks | step.terminated[step.done, None]
        markers = policy.invalid_marker(*policy.tensors(rows, masks))
        refuse_nan(spec, markers.numpy(force=True), rows, masks)


def joined(parts: list[Collected]) -> Collected:
    """The same round in several collectors, as one."""
    if len(parts) == 1:
        return parts[0]
    info_means = Means()
    for part in parts:
        info_means.merge(part.info_means)
    columns = zip(*(part.rollout for part in parts), strict=True)
    return Collected(Rollout(*(np.concatenate(arrays, 1) for arrays in columns)), info_means)
