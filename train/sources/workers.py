"""Collecting in other processes while the learner runs its updates.

A round of steps always uses the policy as it was when the round began, so a run depends neither on
which process finishes first nor on how the environments are shared among them.
"""

import pickle
from contextlib import closing, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from time import monotonic
from typing import Any

import numpy as np
import torch

from bdq.errors import Error, SimulatorError
from bdq.spec import Spec
from bdq.train.agents.exploration import Explorer
from bdq.train.envs.make import blamed_on_environment, training_simulators
from bdq.train.envs.trial import fingerprint

from .collect import Collected, Collector, Interrupted, RolloutRequest
from .generators import reseed_generators
from .processes import Host, Make

POLL_SECONDS = 0.05
SECONDS_TO_STOP = 3.0  # for a worker to finish its step, once it is told to stop
STOP = "stop"


@dataclass(frozen=True)
class Share:
    """A worker's job: to collect from `count` of the run's environments, from number `first`."""

    spec: Spec
    explorer: Explorer
    seed: int
    first: int
    count: int
    envs: int

    def __call__(self, pipe: Connection, make: Make) -> None:
        torch.set_num_threads(1)
        try:
            with blamed_on_environment("a worker cannot make the environment", SimulatorError):
                simulators = training_simulators(make, self.spec, self.count)
            with closing(simulators):
                reseed_generators(self.seed + self.first)
                collector = Collector(simulators, self.explorer, self.seed, self.first, self.envs)
                while True:
                    if (message := pipe.recv()) != STOP:  # which may come too late for its round
                        request, weights = message
                        self.explorer.policy.copy_from(weights)
                        pipe.send(collector.collect(request, pipe.poll))
        except Error as error:
            pipe.send(error)


@dataclass(frozen=True)
class Fingerprint:
    """A worker's job: to show what the environment does there."""

    spec: Spec
    steps: int

    def __call__(self, pipe: Connection, make: Make) -> None:
        try:
            with blamed_on_environment("it fails there"):
                pipe.send(fingerprint(make(), self.spec, self.steps))
        except Error as error:
            pipe.send(error)


class Workers:
    def __init__(self, host: Host, shares: list[Share]) -> None:
        self._processes = [host.start(share) for share in shares]

    def start(self, request: RolloutRequest, weights: list[np.ndarray]) -> None:
        self._tell((request, weights))

    def finish(self, interrupted: Interrupted) -> list[Collected]:
        replies: dict[Any, Collected] = {}
        pipes, give_up_at = [process.pipe for process in self._processes], None
        while waiting := [pipe for pipe in pipes if pipe not in replies]:
            if give_up_at is None and interrupted():
                give_up_at = monotonic() + SECONDS_TO_STOP
                self._tell(STOP)
            if give_up_at and monotonic() > give_up_at:
                raise SimulatorError("a simulator did not finish its step when the run stopped")
            for pipe in wait(waiting, POLL_SECONDS):
                replies[pipe] = receive(pipe)
        return [replies[pipe] for pipe in pipes]

    def _tell(self, message: Any) -> None:
        data = pickle.dumps(message)
        for process in self._processes:
            with suppress(OSError):  # it has gone, and `finish` finds what it said last
                process.pipe.send_bytes(data)


def receive(pipe: Any) -> Any:
    try:
        reply = pipe.recv()
    except (EOFError, OSError):
        raise SimulatorError("a simulator's process died") from None
    if isinstance(reply, Error):
        raise reply
    return reply
