"""Stepping environments with an exploring policy, for one round at a time."""

from typing import NamedTuple

import numpy as np

from bdq.actor import any_true, refuse_nan
from bdq.errors import SimulatorError
from bdq.train.agents.exploration import Explorer
from bdq.train.envs.make import blamed_on_environment
from bdq.train.envs.vector import Simulators, Step
from bdq.train.means import Means
from bdq.train.networks.numpy_greedy import NumpyGreedy
from bdq.train.replay.buffer import Rollout

from .pool import Interrupted


class RolloutRequest(NamedTuple):
    """One round of steps."""

    length: int  # steps of each environment
    step: int  # of the run, when the round begins
    progress: float
    warming_up: bool
    seed: int
    stand_in: NumpyGreedy | None = None  # for the policy, whose weights then need not be sent
    temperature: float = 0.0


class Collected(NamedTuple):
    rollout: Rollout
    info_means: Means


class Place(NamedTuple):
    """Where a collector's environments stand among the run's.

    Rounding and random draws depend on a row's place in its batch. So the run's environments form
    batches of a fixed size, and each keeps its row whichever collector has it. Copies of a
    collector's own rows stand in for the rest of a batch.
    """

    first: int
    batch_size: int


class Collector:
    def __init__(self, simulators: Simulators, explorer: Explorer, seed: int, place: Place) -> None:
        self._simulators, self.explorer = simulators, explorer
        self._seed, self._first = seed, place.first
        size, end = place.batch_size, place.first + simulators.count
        # For each batch that has some of ours: which of ours fills each row, and which rows count.
        self._batches = {
            start // size: (
                (np.arange(start, start + size) - place.first) % simulators.count,
                slice(max(place.first - start, 0), min(end - start, size)),
            )
            for start in range(place.first // size * size, end, size)
        }
        self.reset(seed)

    def reset(self, seed: int) -> None:
        with blamed_on_environment("the environment failed to reset", SimulatorError):
            self._simulators.reset(seed + self._first)

    def collect(self, request: RolloutRequest, interrupted: Interrupted) -> Collected:
        """It takes at least one step. If it is interrupted, the remaining ones are not valid."""
        simulators = self._simulators
        rngs = [np.random.default_rng([request.seed, self._seed + n]) for n in self._batches]
        steps: list[Rollout] = []
        simulators.info_means = Means()
        self.explorer.stand_in, self.explorer.temperature = request.stand_in, request.temperature
        with blamed_on_environment(f"stopped after step {request.step:,}", SimulatorError):
            while len(steps) < request.length and not (steps and interrupted()):
                observations, masks = simulators.observations, simulators.masks
                actions, choices = self._act(request, rngs)
                step = simulators.step(actions)
                if any_true(step.done):
                    self._check_last_states(step)
                    simulators.restart(step.done)
                steps.append(Rollout(observations, masks, choices, *step))
        steps += [Rollout(*map(np.zeros_like, steps[0]))] * (request.length - len(steps))
        return Collected(Rollout(*map(np.array, zip(*steps, strict=True))), simulators.info_means)

    def _act(
        self, request: RolloutRequest, rngs: list[np.random.Generator]
    ) -> tuple[np.ndarray, ...]:
        simulators, parts = self._simulators, []
        masks = self.explorer.spec.masks_for(simulators.observations, simulators.optional_masks)
        if masks is not None:  # an environment that is resetting shows its last state's mask
            masks = masks | simulators.resetting[:, None]
        for (rows, ours), rng in zip(self._batches.values(), rngs, strict=True):
            batch = simulators.observations.take(rows, 0), None if masks is None else masks[rows]
            results = self.explorer.explore(*batch, request.progress, request.warming_up, rng)
            parts.append(tuple(result[ours] for result in results))
        return tuple(map(np.concatenate, zip(*parts, strict=True))) if parts[1:] else parts[0]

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
