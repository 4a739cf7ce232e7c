"""What workers do with their environments: collect, evaluate, or show how they behave."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from bdq.errors import SimulatorError
from bdq.spec import Spec
from bdq.train.agents.exploration import Explorer
from bdq.train.envs.make import blamed_on_environment, simulators_of, training_simulators
from bdq.train.envs.trial import fingerprint
from bdq.train.evaluate import Evaluation, evaluate
from bdq.train.networks.policy import TorchActor

from .collect import Collected, Collector, Place, RolloutRequest
from .generators import reseed_generators
from .pool import Answer, Interrupted
from .processes import Make

RESTART_SEEDS = 2**16  # apart, so that a restarted worker repeats no environment's episodes


@dataclass(frozen=True)
class Collect:
    """Its messages are a round's request and, unless that has a stand-in, the policy's weights."""

    spec: Spec
    explorer: Explorer
    seed: int
    place: Place
    count: int  # of environments

    @contextmanager
    def open(self, make: Make, attempt: int) -> Iterator[Answer]:
        torch.set_num_threads(1)
        threadpool_limits(1, "blas")
        seed = self.seed + attempt * RESTART_SEEDS
        with closing(training_simulators(make, self.spec, self.count)) as simulators:
            reseed_generators(seed + self.place.first)
            collector = Collector(simulators, self.explorer, seed, self.place)

            def answer(message: tuple[RolloutRequest, Any], interrupted: Interrupted) -> Collected:
                request, weights = message
                if weights:
                    self.explorer.policy.copy_from(weights)
                return collector.collect(request, interrupted)

            yield answer


@dataclass(frozen=True)
class Evaluate:
    """Its messages are a policy's weights, the first episode's seed, and the most steps."""

    actor: TorchActor
    episodes: range  # which of an evaluation's are its own
    seed: int

    @contextmanager
    def open(self, make: Make, attempt: int) -> Iterator[Answer]:
        torch.set_num_threads(1)
        with closing(simulators_of(make, self.actor.spec, 1)) as simulators:
            reseed_generators(self.seed + attempt * RESTART_SEEDS + self.episodes.start)

            def answer(message: tuple[list[np.ndarray], int, int], stop: Interrupted) -> Evaluation:
                weights, seed, longest = message
                self.actor.policy.copy_from(weights)
                count, seed = len(self.episodes), seed + self.episodes.start
                with blamed_on_environment("stopped while evaluating", SimulatorError):
                    return evaluate(self.actor, simulators, count, seed, longest, stop)

            yield answer


@dataclass(frozen=True)
class Fingerprint:
    """It answers any message with the environment's fingerprint, or with why it cannot be made."""

    spec: Spec
    steps: int

    @contextmanager
    def open(self, make: Make, attempt: int) -> Iterator[Answer]:
        try:
            env = make()
        except Exception as error:  # unpickling the factory can raise anything
            cause = str(error)
            yield lambda *_: cause
            return

        def answer(*_: object) -> bytes:
            with blamed_on_environment("the environment failed", SimulatorError):
                return fingerprint(env, self.spec, self.steps)

        yield answer
