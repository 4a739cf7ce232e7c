"""Simulators as the source of a run."""

import copy
import logging
import sys
from collections.abc import Iterator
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
    simulators_of,
    time_limit,
    training_simulators,
)
from bdq.train.envs.trial import examine
from bdq.train.envs.wrappers import added_layers, advice_on
from bdq.train.hardware import learner_threads
from bdq.train.inputs import stored_spec
from bdq.train.learner import Learner
from bdq.train.networks.policy import TorchActor

from . import cluster
from .balance import learners_envs
from .base import Cost, Feed, Source
from .collect import Collector, Place
from .evaluators import Evaluator, InProcess, InWorkers, seed_of, split_episodes
from .jobs import Collect, Evaluate
from .pool import Pool
from .processes import Host
from .rounds import Rounds
from .workers import Workers

log = logging.getLogger(__name__)
EVALUATION_WIDTH = 10  # environments side by side in one process


@contextmanager
def online_source(
    given: EnvSource | None, config: Config, known: Spec | None = None
) -> Iterator[OnlineSource]:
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
        self._factory, self.goals = factory, goals_of(env, self.spec)
        fixed = {}
        if isinstance(env, VectorEnv):
            if config.workers or config.address:
                raise ConfigError(
                    "a vector environment steps itself, so it takes no workers or address"
                )
            host, fixed = None, {"envs": env.num_envs}
        self._workers = Workers(factory, self._timing, host)
        # Evaluating would cut all of a ready vector's episodes, or open a second instance.
        self._evaluates = env is not factory.source and (config.envs > 1 or factory.is_single)
        if not self._evaluates:
            fixed["eval_episodes"] = 0
        images, stored = self.spec.observation.is_image, stored_spec(self.spec)
        self.traits = Traits(
            images,
            _stacked_frames(env) if images else 0,
            time_limit(env, config),
            bool(self.goals),
            # An update on images takes longer than any step, so their pace stays as it is.
            self._timing.step if self._timing.slow and not images else None,
            self._workers.at_once(config),
            fixed,
            joints=int((~self.spec.action.whole).sum()),
            step_size=stored.observation.size + stored.action.size + stored.mask_size,
        )
        if self.spec.wrappers:
            log.warning(advice_on(self.spec.wrappers))

    @contextmanager
    def open(self, learner: Learner) -> Iterator[Feed]:
        config, workers = learner.config, self._workers.count(learner)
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
        pool = self._workers.pool(config, jobs, len(shares[0]), stack) if jobs else None
        collector = None
        if ours:
            simulators = training_simulators(self._factory, learner.spec, ours)
            if not self._factory.is_single:
                stack.enter_context(closing(simulators))
            collector = Collector(simulators, explorer, seed, place)
        return Rounds(learner, collector, pool, shares), pool

    def _evaluator(
        self, learner: Learner, rounds: Rounds, workers: int, stack: ExitStack
    ) -> tuple[Evaluator, partial[Cost] | None]:
        config, basics = learner.config, (learner, rounds, self.traits.time_limit)
        evaluator: Evaluator
        # Quick episodes stay here, where they repeat exactly on any number of cores.
        if workers and (self._timing.slow or config.workers or config.address):
            parts = split_episodes(config.eval_episodes, workers)
            actor = TorchActor(copy.deepcopy(learner.policy).cpu(), learner.spec)
            jobs = [Evaluate(actor, part, seed_of(config.seed, 0, 0, 1)) for part in parts]
            pool = self._workers.pool(config, jobs, 1, stack)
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


def _stacked_frames(env: AnyEnv) -> int:
    """The size of the frame stack that the observation is, if it surely is one, else 0."""
    for outermost in added_layers(env)[:1]:
        if isinstance(outermost, FrameStackObservation) and outermost.padding_type == "reset":
            return outermost.stack_size
    return 0
