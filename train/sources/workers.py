"""Whether a run can have workers, and starting them: on this machine or on a cluster."""

import logging
import math
import pickle
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial

from bdq.spec import Spec
from bdq.train.config import Config
from bdq.train.envs.make import Factory, blamed_on_environment
from bdq.train.envs.trial import MOST_SECONDS, PLAIN_STEPS, Timing, fingerprint
from bdq.train.hardware import usable_cores
from bdq.train.learner import Learner

from . import cluster
from .balance import timeouts_of, worker_count
from .jobs import Fingerprint
from .pool import Job, LocalPool, Pool
from .processes import Host

log = logging.getLogger(__name__)
SECONDS_WORTH_AN_INTERPRETER = 5.0  # of simulating; a fresh one takes about two to start


class Workers:
    def __init__(self, factory: Factory, timing: Timing, host: Host | None) -> None:
        """`host` starts local workers. Without one there can be none."""
        self._factory, self._timing, self._host = factory, timing, host

    def pool(self, config: Config, jobs: Sequence[Job], envs: int, stack: ExitStack) -> Pool:
        """`envs` is the most that one job has."""
        arguments = [pickle.dumps(job) for job in jobs], timeouts_of(config, self._timing, envs)
        if config.address:
            return stack.enter_context(closing(cluster.ClusterPool(self._factory, *arguments)))
        assert self._host
        return stack.enter_context(closing(LocalPool(self._host, *arguments)))

    def at_once(self, config: Config) -> int | None:
        """How many environments can step together, if not all of them."""
        if not (self._host or config.address):
            return 1
        return config.workers or (None if self._timing.waits else self._cores(config))

    def _cores(self, config: Config) -> int:
        return sum(cluster.node_cores().values()) if config.address else usable_cores(config)

    def count(self, learner: Learner) -> int:
        config, host = learner.config, self._host
        count = worker_count(config, self._timing, self._cores(config))
        if config.address:
            return max(count, 1)
        if host is None or not count or host.is_fork:
            return count if host else 0
        simulating = config.seconds or (config.steps or 0) * self._timing.step
        if config.workers is None and simulating < SECONDS_WORTH_AN_INTERPRETER:
            return 0
        if fault := self._fault_in_a_fresh_interpreter(config, learner.spec):
            log.warning("simulating in this process alone, since the environment %s", fault)
            return 0
        return count

    def _fault_in_a_fresh_interpreter(self, config: Config, spec: Spec) -> str | None:
        """Such a worker lacks whatever the user's script has changed in the modules it imported."""
        steps = min(math.ceil(MOST_SECONDS / 4 / self._timing.step), PLAIN_STEPS)
        try:
            with ExitStack() as stack:
                pool = self.pool(config, [Fingerprint(spec, steps)], steps, stack)
                pool.wait_until_ready()
                pool.start(pickle.dumps(None))
                (reply,) = pool.finish(lambda: False)
        except Exception as error:  # pickling can raise anything
            return f"cannot be sent to a worker: {error}"
        if reply is None:  # it crashed or hung there, which only workers can recover from
            return None
        if isinstance(theirs := pickle.loads(reply), str):
            return f"fails in a fresh interpreter: {theirs}"
        with blamed_on_environment("the environment fails its check"):
            ours = partial(fingerprint, spec=spec, steps=steps)
            if (first := ours(self._factory())) != theirs and first == ours(self._factory()):
                return "acts differently in a fresh interpreter: set it up inside its factory"
        return None
