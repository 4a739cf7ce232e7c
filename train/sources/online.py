"""Simulators as the source of a run, and where they step."""

import copy
import logging
import math
import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import FrameStackObservation

from bdq.errors import ConfigError
from bdq.spec import Spec
from bdq.train.config import Config, Traits
from bdq.train.envs.goals import goals_of
from bdq.train.envs.make import (
    AnyEnv,
    EnvSource,
    Factory,
    blamed_on_environment,
    simulators_of,
    time_limit,
    training_simulators,
)
from bdq.train.envs.trial import MOST_SECONDS, PLAIN_STEPS, examine, fingerprint
from bdq.train.envs.wrappers import added_layers, advice_on
from bdq.train.hardware import learner_threads, usable_cores
from bdq.train.learner import Learner
from bdq.train.networks.policy import TorchActor

from . import cluster
from .balance import learners_envs, timeouts_of, worker_count
from .base import Cost, Feed, Source
from .collect import Collector, Place
from .evaluators import Evaluator, InProcess, InWorkers, seed_of, split_episodes
from .jobs import Collect, Evaluate, Fingerprint
from .pool import Job, LocalPool, Pool
from .processes import Host
from .rounds import Rounds

log = logging.getLogger(__name__)
EVALUATION_WIDTH = 10  # environments side by side in one process
SECONDS_WORTH_AN_INTERPRETER = 5.0  # of simulating; a fresh one takes about two to start


@contextmanager
def online_source(
    given: EnvSource | None, config: Config, known: Spec | None = None
) -> Iterator["OnlineSource"]:
    """`known` is the spec of the run, if it is being resumed."""
    if (source := config.env if given is None else given) is None:
        raise ConfigError("no environment is named: give its id or, from Python, its factory")
    factory, host = Factory(source, config), None
    with ExitStack() as stack:
        if config.address:
            stack.enter_context(cluster.connected(config.address))
        elif config.envs == 1 and not config.workers:
            stack.enter_context(factory.one_instance())
        elif config.workers != 0 and sys.platform == "linux" and not factory.is_single:
            # Now, before the first environment can start a thread.
            host = stack.enter_context(closing(Host(factory)))
        yield OnlineSource(factory, config, known, host)


class OnlineSource(Source):
    def __init__(
        self, factory: Factory, config: Config, known: Spec | None, host: Host | None
    ) -> None:
        env, self.spec, self._timing = examine(factory, config, known)
        factory.carry_registration(env)
        self._factory, self._host, self.goals = factory, host, goals_of(env, self.spec)
        fixed = {}
        if isinstance(env, VectorEnv):
            if config.workers or config.address:
                raise ConfigError(
                    "a vector environment steps itself, so it takes no workers or address"
                )
            self._host, fixed = None, {"envs": env.num_envs}
        # Evaluating would cut all of a ready vector's episodes, or open a second instance.
        self._evaluates = env is not factory.source and (config.envs > 1 or factory.is_single)
        if not self._evaluates:
            fixed["eval_episodes"] = 0
        images = self.spec.observation.is_image
        self.traits = Traits(
            images,
            _stacked_frames(env) if images else 0,
            time_limit(env, config),
            bool(self.goals),
            # An update on images takes longer than any step, so their pace stays as it is.
            self._timing.step if self._timing.slow and not images else None,
            self._at_once(config),
            fixed,
        )
        if self.spec.wrappers:
            log.warning(advice_on(self.spec.wrappers))

    @contextmanager
    def open(self, learner: Learner) -> Iterator[Feed]:
        config, workers = learner.config, self._worker_count(learner)
        with ExitStack() as stack:
            busy_cores = 0 if config.address or self._timing.waits else workers
            stack.enter_context(learner_threads(config, learner.policy, busy_cores))
            rounds, pool = self._rounds(learner, workers, stack)
            feed = Feed(rounds.train)
            if self._evaluates and config.eval_episodes:
                feed = Feed(rounds.train, *self._evaluator(learner, rounds, workers, stack))
            if pool:
                pool.wait_until_ready()
            yield feed

    def _rounds(
        self, learner: Learner, workers: int, stack: ExitStack
    ) -> tuple[Rounds, Pool | None]:
        config, policy = learner.config, learner.agent.policy
        explorer = learner.agent.explorer(copy.deepcopy(policy).cpu() if workers else policy)
        seed = seed_of(config.seed, learner.counters.step, 0)
        place = Place(0, 1 if self._timing.slow else config.envs)
        ours = learners_envs(learner, workers, self._timing) if workers else config.envs
        shares = np.array_split(np.arange(ours, config.envs), workers) if workers else []
        jobs = [
            Collect(learner.spec, explorer, seed, place._replace(first=int(share[0])), len(share))
            for share in shares
        ]
        pool = self._pool(config, jobs, len(shares[0]), stack) if jobs else None
        collector = None
        if ours:
            simulators = training_simulators(self._factory, learner.spec, ours)
            if not self._factory.is_single:
                stack.enter_context(closing(simulators))
            collector = Collector(simulators, explorer, seed, place)
        return Rounds(learner, collector, pool, shares), pool

    def _evaluator(
        self, learner: Learner, rounds: Rounds, workers: int, stack: ExitStack
    ) -> tuple[Evaluator, "partial[Cost] | None"]:
        config, basics = learner.config, (learner, rounds, self.traits.time_limit)
        evaluator: Evaluator
        # Quick episodes stay here, where they repeat exactly on any number of cores.
        if workers and (self._timing.slow or config.workers or config.address):
            parts = split_episodes(config.eval_episodes, workers)
            actor = TorchActor(copy.deepcopy(learner.policy).cpu(), learner.spec)
            jobs = [Evaluate(actor, part, seed_of(config.seed, 0, 0, 1)) for part in parts]
            pool = self._pool(config, jobs, 1, stack)
            pool.wait_until_ready()
            evaluator, in_turn = InWorkers(*basics, pool, workers), len(parts[0])
        else:
            width = 1 if self._factory.is_single else min(config.eval_episodes, EVALUATION_WIDTH)
            simulators = simulators_of(self._factory, learner.spec, width)
            afterwards = rounds.begin_anew if self._factory.is_single else None
            if not self._factory.is_single:
                stack.enter_context(closing(simulators))
            evaluator, in_turn = InProcess(*basics, simulators, afterwards), config.eval_episodes
        if not self._timing.slow:
            return evaluator, None
        return evaluator, partial(self._evaluation_cost, evaluator, in_turn, max(workers, 1))

    def _evaluation_cost(self, evaluator: Evaluator, in_turn: int, at_once: int) -> Cost:
        steps = in_turn * evaluator.expected_length
        return Cost(steps * at_once, steps * self._timing.step)

    def _pool(self, config: Config, jobs: Sequence[Job], envs: int, stack: ExitStack) -> Pool:
        """`envs` is the most that one job has."""
        arguments = [pickle.dumps(job) for job in jobs], timeouts_of(config, self._timing, envs)
        if config.address:
            return stack.enter_context(closing(cluster.ClusterPool(self._factory, *arguments)))
        assert self._host
        return stack.enter_context(closing(LocalPool(self._host, *arguments)))

    def _at_once(self, config: Config) -> int | None:
        """How many environments can step together, if not all of them."""
        if not (self._host or config.address):
            return 1
        return config.workers or (None if self._timing.waits else self._cores(config))

    def _cores(self, config: Config) -> int:
        return sum(cluster.node_cores().values()) if config.address else usable_cores(config)

    def _worker_count(self, learner: Learner) -> int:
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
                pool = self._pool(config, [Fingerprint(spec, steps)], steps, stack)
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


def _stacked_frames(env: AnyEnv) -> int:
    """The size of the frame stack that the observation is, if it surely is one, else 0."""
    for outermost in added_layers(env)[:1]:
        if isinstance(outermost, FrameStackObservation) and outermost.padding_type == "reset":
            return outermost.stack_size
    return 0
