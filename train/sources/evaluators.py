"""Greedy episodes during a run: in this process, or side by side in workers."""

import math
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from bdq.errors import SimulatorError
from bdq.train.envs.make import blamed_on_environment
from bdq.train.envs.vector import Simulators
from bdq.train.evaluate import Evaluation, evaluate
from bdq.train.learner import Learner
from bdq.train.networks.policy import TorchActor

from .pool import Interrupted, Pool
from .rounds import Rounds

# Without a time limit, an evaluation cuts its episodes off here, or at training's longest.
SHORTEST_CUT_OFF = 1_000


def seed_of(*entropy: int) -> int:
    """A seed for environments, far from the small ones that `bdq eval` is given."""
    return int(np.random.default_rng(entropy).integers(2**24, 2**30))


class Evaluator(ABC):
    def __init__(self, learner: Learner, rounds: Rounds, time_limit: int | None) -> None:
        self._learner, self._rounds, self._time_limit = learner, rounds, time_limit

    def __call__(self, actor: TorchActor, match: int, interrupted: Interrupted) -> Evaluation:
        seed = seed_of(self._learner.config.seed, self._learner.counters.step, 1 + match)
        longest = self._time_limit or max(SHORTEST_CUT_OFF, self._rounds.longest_episode)
        return self._play(actor, seed, longest, interrupted)

    @property
    def expected_length(self) -> int:
        """Of an episode, going by training's."""
        return self._rounds.longest_episode or self._time_limit or SHORTEST_CUT_OFF

    @abstractmethod
    def _play(
        self, actor: TorchActor, seed: int, longest: int, stop: Interrupted
    ) -> Evaluation: ...


class InProcess(Evaluator):
    def __init__(
        self,
        learner: Learner,
        rounds: Rounds,
        time_limit: int | None,
        simulators: Simulators,
        afterwards: Callable[[int], None] | None = None,  # given a fresh seed
    ) -> None:
        super().__init__(learner, rounds, time_limit)
        self._simulators, self._afterwards = simulators, afterwards

    def _play(self, actor: TorchActor, seed: int, longest: int, stop: Interrupted) -> Evaluation:
        episodes, step = self._learner.config.eval_episodes, self._learner.counters.step
        with blamed_on_environment(f"stopped while evaluating at step {step:,}", SimulatorError):
            result = evaluate(actor, self._simulators, episodes, seed, longest, stop)
        if self._afterwards:
            self._afterwards(seed_of(seed))
        return result


class InWorkers(Evaluator):
    def __init__(
        self, learner: Learner, rounds: Rounds, time_limit: int | None, pool: Pool, at_once: int
    ) -> None:
        """`at_once` is how many environments training steps in the time of one step."""
        super().__init__(learner, rounds, time_limit)
        self._pool, self._at_once = pool, at_once

    def _play(self, actor: TorchActor, seed: int, longest: int, stop: Interrupted) -> Evaluation:
        self._pool.wait_until_ready()
        self._pool.start(pickle.dumps((actor.policy.weights(), seed, longest)))
        replies = self._pool.finish(stop)
        parts = [pickle.loads(reply) if reply else Evaluation(complete=False) for reply in replies]
        result = Evaluation(complete=all(part.complete for part in parts))
        for part in parts:
            result.returns += part.returns
            result.lengths += part.lengths
            result.actions += part.actions
        result.steps = max(part.steps for part in parts) * self._at_once
        return result


def split_episodes(episodes: int, workers: int) -> list[range]:
    each = math.ceil(episodes / workers)
    return [range(first, min(first + each, episodes)) for first in range(0, episodes, each)]
