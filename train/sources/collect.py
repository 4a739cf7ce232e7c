"""Collecting experience, in this process, in others while this one learns, or in both.

A round of steps always uses the policy as it was when the round began, so a run depends neither on
which process finishes first nor on how the environments are shared among them.
"""

import multiprocessing
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NamedTuple, Protocol

import numpy as np
import torch

from bdq.actor import refuse_nan
from bdq.errors import Error, TrainingError
from bdq.train.agents.exploration import Explorer
from bdq.train.envs.make import blamed_on_environment
from bdq.train.envs.vector import Simulators, Step
from bdq.train.means import Means
from bdq.train.networks.policy import Policy
from bdq.train.replay.buffer import Rollout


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


class Collecting(Protocol):
    """Between `start` and `finish` the learner is free to run its updates."""

    def start(self, request: RolloutRequest) -> None: ...
    def finish(self) -> Collected: ...


class Collector:
    def __init__(
        self, simulators: Simulators, explorer: Explorer, seed: int, first: int, envs: int
    ) -> None:
        """`simulators` are the run's environments from number `first`, of `envs` in all."""
        self._simulators, self._explorer, self._seed = simulators, explorer, seed
        # Rounding and random draws depend on a row's place in its batch. So each environment keeps
        # its place in a batch of all of them, and copies of ours stand in for the others.
        self._ours = slice(first, first + simulators.count)
        self._batch = (np.arange(envs) - first) % simulators.count
        with blamed_on_environment("the environment failed to reset", TrainingError):
            simulators.reset(seed + first)

    def start(self, request: RolloutRequest) -> None:
        simulators = self._simulators
        rng = np.random.default_rng([request.seed, self._seed])
        steps, simulators.info_means = [], Means()
        with blamed_on_environment(f"stopped after step {request.step:,}", TrainingError):
            for _ in range(request.length):
                observations, masks = simulators.observations, simulators.masks
                actions, choices = self._act(request, rng)
                step = simulators.step(actions)
                if step.done.any():
                    self._check_last_states(step)
                    simulators.restart(step.done)
                steps.append((observations, masks, choices, *step))
        self._rollout = Rollout(*map(np.array, zip(*steps, strict=True)))

    def finish(self) -> Collected:
        return Collected(self._rollout, self._simulators.info_means)

    def close(self) -> None:
        self._simulators.close()

    def _act(
        self, request: RolloutRequest, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        observations, masks = (
            self._simulators.observations[self._batch],
            self._simulators.optional_masks,
        )
        masks = None if masks is None else masks[self._batch]
        actions, choices = self._explorer.explore(
            observations, masks, request.progress, request.warming_up, rng
        )
        return actions[self._ours], choices[self._ours]

    def _check_last_states(self, step: Step) -> None:
        """No action is asked for in an episode's last state, so nothing else would check it."""
        policy, spec = self._explorer.policy, self._explorer.spec
        rows = step.next_observations[step.done]
        masks = (step.next_masks | step.terminated[:, None])[step.done] if spec.masked else None
        refuse_nan(
            spec, policy.invalid_marker(*policy.tensors(rows, masks)).numpy(force=True), rows, masks
        )


class Workers:
    """Collectors in forked processes, so that any factory works, closures included."""

    def __init__(self, policy: Policy, copy: Policy, makers: list[Callable[[], Collector]]) -> None:
        """Each maker's collector acts with `copy`, which is kept equal to `policy`."""
        self._weights = list(policy.state_dict().values())
        self._pipes: list[Connection] = []
        self._processes = []
        context = multiprocessing.get_context("fork")
        for make in makers:
            ours, theirs = context.Pipe()
            self._pipes.append(ours)
            process = context.Process(target=_work, args=(make, copy, theirs, self._pipes))
            process.start()
            theirs.close()
            self._processes.append(process)

    def start(self, request: RolloutRequest) -> None:
        weights = [weight.numpy(force=True) for weight in self._weights]
        for pipe in self._pipes:
            try:
                pipe.send((request, weights))
            except OSError:
                self.finish()  # it has gone; this raises what it said last

    def finish(self) -> Collected:
        parts = []
        for pipe in self._pipes:
            try:
                parts.append(pipe.recv())
            except (EOFError, OSError):
                raise TrainingError("a simulator's process died") from None
            if isinstance(parts[-1], Error):
                raise parts[-1]
        return _joined(parts)

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        for process in self._processes:
            process.join(5)
            process.kill()


class Shared:
    """Workers, and a first share of the environments that the learner steps after its updates."""

    def __init__(self, policy: Policy, copy: Policy, ours: Collector, workers: Workers) -> None:
        """`ours` acts with `copy`, which keeps the weights that `policy` began the round with."""
        self._policy, self._copy, self._ours, self._workers = policy, copy, ours, workers

    def start(self, request: RolloutRequest) -> None:
        self._workers.start(request)
        self._copy.load_state_dict(self._policy.state_dict())
        self._request = request

    def finish(self) -> Collected:
        self._ours.start(self._request)
        return _joined([self._ours.finish(), self._workers.finish()])


def _joined(parts: list[Collected]) -> Collected:
    if len(parts) == 1:
        return parts[0]
    info_means = Means()
    for part in parts:
        info_means.merge(part.info_means)
    columns = zip(*(part.rollout for part in parts), strict=True)
    return Collected(Rollout(*(np.concatenate(arrays, 1) for arrays in columns)), info_means)


def _work(
    make: Callable[[], Collector], policy: Policy, pipe: Connection, inherited: list[Connection]
) -> None:
    for end in inherited:
        end.close()  # so that the pipe ends when the learner does, even if it is killed
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)  # the learner finishes the round, then saves
    torch.set_num_threads(1)
    targets = [tensor.numpy() for tensor in policy.state_dict().values()]
    collector = None
    try:
        try:
            collector = make()
            while True:
                request, weights = pipe.recv()
                for target, weight in zip(targets, weights, strict=True):
                    target[...] = weight
                collector.start(request)
                pipe.send(collector.finish())
        except Error as error:
            pipe.send(error)
    except (EOFError, OSError):
        pass  # the learner has gone
    finally:
        if collector:
            collector.close()
