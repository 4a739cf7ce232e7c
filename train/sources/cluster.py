"""Workers on a Ray cluster. Each node has one actor, which keeps a local pool of them."""

import logging
import os
import pickle
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import cloudpickle
import numpy as np

from bdq.errors import ConfigError, Error, SimulatorError, needs_extra

from .pool import MOST_RESTARTS, POLL_SECONDS, Interrupted, LocalPool, Timeouts
from .processes import Host, Make
from .ray_setup import private_ray

log = logging.getLogger(__name__)
# Ray lowers its workers' priority, and the learner would then keep simulators from their steps.
FULL_PRIORITY = {"env_vars": {"RAY_worker_niceness": "0"}}


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Join a cluster, unless the caller's program has joined one already."""
    with ExitStack() as stack:
        with private_ray(local=False):
            with needs_extra("ray"):
                import ray
            if not ray.is_initialized():
                try:
                    ray.init(address, logging_level=logging.ERROR)
                except (ConnectionError, ValueError) as error:
                    raise ConfigError(f"cannot reach Ray at {address}: {error}") from None
                stack.callback(ray.shutdown)
        yield


def node_cores() -> dict[str, int]:
    """The cores that each living node offers."""
    import ray

    cores = {
        node["NodeID"]: int(node["Resources"].get("CPU", 0))
        for node in ray.nodes()
        if node["Alive"]
    }
    if not any(cores.values()):
        raise ConfigError("the Ray cluster has no node with a CPU")
    return {node: count for node, count in cores.items() if count}


class Node:
    """The actor. `stop` runs on a second thread, beside a round."""

    def __init__(self, factory: bytes, folder: str) -> None:
        if os.path.isdir(folder):
            os.chdir(folder)  # paths and modules in the settings mean what they did to the user
        self._host, self._stop = Host(_Unpickled(factory)), threading.Event()

    def open(self, jobs: list[bytes], timeouts: Timeouts, attempt: int) -> None:
        self._pool = LocalPool(self._host, jobs, timeouts, attempt)
        self._pool.wait_until_ready()

    def answer(self, message: bytes) -> tuple[list[bytes | None], int]:
        """The replies, and the restarts that they took."""
        before = self._pool.restarts
        self._stop.clear()
        self._pool.start(message)
        return self._pool.finish(self._stop.is_set), self._pool.restarts - before

    def stop(self) -> None:
        self._stop.set()

    def close(self) -> None:
        self._host.close()


@dataclass(frozen=True)
class _Unpickled:
    """A factory that only the workers unpickle, and so only they import the user's modules."""

    factory: bytes

    def __call__(self) -> Any:
        return _loaded(self.factory)()


_loaded = cache(pickle.loads)


@dataclass
class _Share:
    """The jobs of one actor."""

    jobs: list[bytes]
    node: str
    actor: Any = None
    opening: Any = None  # the call that is starting its workers, until that has returned
    answering: Any = None
    attempt: int = 0


class ClusterPool:
    """The jobs are spread over the nodes by their cores. Those of a lost node move to another."""

    def __init__(self, make: Make, jobs: list[bytes], timeouts: Timeouts) -> None:
        try:
            self._factory = cloudpickle.dumps(make)
        except Exception as error:  # pickling can raise anything
            raise ConfigError(f"the environment cannot be sent to the cluster: {error}") from None
        self._timeouts, self.restarts, cores = timeouts, 0, node_cores()
        ends = np.cumsum([0, *cores.values()]) * len(jobs) // sum(cores.values())
        parts = zip(cores, ends, ends[1:], strict=False)
        self._shares = [_Share(jobs[start:end], node) for node, start, end in parts if end > start]
        for share in self._shares:
            self._open(share)

    def wait_until_ready(self) -> None:
        while any(share.opening for share in self._shares):
            self._listen({})

    def start(self, message: bytes) -> None:
        for share in self._shares:
            if not share.opening:
                share.answering = share.actor.answer.remote(message)

    def finish(self, interrupted: Interrupted) -> list[bytes | None]:
        replies: dict[int, list[bytes | None]] = {}
        self._listen(replies)  # at least once, for actors that are starting
        while busy := [share for share in self._shares if share.answering]:
            for share in busy if interrupted() else ():
                share.actor.stop.remote()
            self._listen(replies)
        parts = (replies.get(i, [None] * len(share.jobs)) for i, share in enumerate(self._shares))
        return [reply for part in parts for reply in part]

    def close(self) -> None:
        import ray

        closing = [share.actor.close.remote() for share in self._shares if not share.opening]
        if closing:
            ray.wait(closing, num_returns=len(closing), timeout=self._timeouts.step)
        for share in self._shares:
            ray.kill(share.actor)

    def _open(self, share: _Share) -> None:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        # It reserves no CPU, or the jobs of a lost node would find no room on the others.
        strategy = NodeAffinitySchedulingStrategy(share.node, soft=False)
        kind = ray.remote(Node).options(
            num_cpus=0, max_concurrency=2, scheduling_strategy=strategy, runtime_env=FULL_PRIORITY
        )
        share.actor = kind.remote(self._factory, os.getcwd())
        attempt = share.attempt * 1_000  # its workers count their own restarts on from there
        share.opening = share.actor.open.remote(share.jobs, self._timeouts, attempt)

    def _listen(self, replies: dict[int, list[bytes | None]]) -> None:
        import ray

        calls = {share.opening or share.answering: i for i, share in enumerate(self._shares)}
        calls.pop(None, None)
        for call in ray.wait(list(calls), timeout=POLL_SECONDS)[0]:
            share = self._shares[calls[call]]
            share.opening = share.answering = None
            try:
                result = ray.get(call)
            except ray.exceptions.RayTaskError as error:
                cause = error.cause
                raise (
                    cause
                    if isinstance(cause, Error)
                    else SimulatorError(f"a node failed: {cause!r}")
                ) from None
            except ray.exceptions.RayError as error:
                self._move(share, error)
            else:
                if result:
                    replies[calls[call]], restarts = result
                    self.restarts += restarts

    def _move(self, share: _Share, error: Exception) -> None:
        import ray

        ray.kill(share.actor)  # in case it was only out of reach
        if share.attempt == MOST_RESTARTS:
            raise SimulatorError(f"the cluster lost its workers {MOST_RESTARTS + 1} times: {error}")
        log.warning("a node of the cluster was lost; its workers will restart on another")
        self.restarts += len(share.jobs)
        share.attempt += 1
        cores = {node: count for node, count in node_cores().items() if node != share.node}
        load = {node: sum(len(s.jobs) for s in self._shares if s.node == node) for node in cores}
        share.node = min(cores, key=lambda node: load[node] / cores[node], default=share.node)
        self._open(share)
