"""Simulators as the source of a run: where they step, and how learning overlaps with them."""

import copy
import multiprocessing
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import FrameStackObservation, OrderEnforcing, TimeLimit

from bdq.errors import ConfigError, TrainingError
from bdq.train.config import Config, Traits
from bdq.train.envs.make import (
    AnyEnv,
    EnvSource,
    blamed_on_environment,
    examine,
    make_env,
    simulators_of,
    time_limit,
)
from bdq.train.evaluate import Evaluation, evaluate
from bdq.train.hardware import is_large, learner_threads, usable_cores
from bdq.train.learner import Learner
from bdq.train.networks.policy import TorchActor

from .balance import learners_share, learning_load
from .base import Feed, Source
from .collect import Collecting, Collector, Shared, Workers
from .rounds import Rounds

EVALUATION_WIDTH = 10  # environments side by side
ENVS_PER_WORKER = 4  # at least
STEPS_WORTH_A_WORKER = 128  # in a round


class OnlineSource(Source):
    def __init__(self, given: EnvSource | None, config: Config) -> None:
        source = config.env if given is None else given
        if source is None:
            raise ConfigError("no environment is named: give its id or, from Python, its factory")
        self._source: EnvSource = source
        env = make_env(source, config)
        self._borrowed = env is source  # the caller's one instance: theirs to close
        with ExitStack() as stack:
            if not self._borrowed:
                stack.callback(env.close)
            self.spec = examine(env, config)
        self._vector = isinstance(env, VectorEnv)
        fixed = {"envs": env.num_envs} if isinstance(env, VectorEnv) else {}
        if self._borrowed:  # evaluating would interrupt its episodes
            fixed["eval_episodes"] = 0
        images = self.spec.observation.is_image
        frames = _stacked_frames(env) if images else 0
        self.traits = Traits(images, frames, time_limit(env, config), fixed)

    @contextmanager
    def open(self, learner: Learner) -> Iterator[Feed]:
        workers = 0 if self._vector else worker_count(learner.config)
        with ExitStack() as stack:
            stack.enter_context(learner_threads(learner.config, learner.policy, workers))
            rounds = Rounds(learner, self._collecting(learner, workers, stack))
            yield Feed(rounds.train, self._evaluator(learner, stack))

    def _collecting(self, learner: Learner, count: int, stack: ExitStack) -> Collecting:
        config, policy = learner.config, learner.agent.policy
        acting = copy.deepcopy(policy).cpu() if count else policy
        seed = _seed(config.seed, learner.counters.step, 0)

        def collector(envs: np.ndarray) -> Collector:
            simulators = simulators_of(self._source, config, self.spec, len(envs))
            explorer = learner.agent.explorer(acting)
            return Collector(simulators, explorer, seed, int(envs[0]), config.envs)

        if not count:
            alone = collector(np.arange(config.envs))
            return alone if self._borrowed else stack.enter_context(closing(alone))
        ours, theirs = np.split(np.arange(config.envs), [self._learners_share(learner, count)])
        shares = np.array_split(theirs, count)
        makers: list[Callable[[], Collector]] = [partial(collector, share) for share in shares]
        workers = stack.enter_context(closing(Workers(policy, acting, makers)))
        if not len(ours):
            return workers
        # Ours are made after the fork, so that no worker inherits them.
        return Shared(policy, acting, stack.enter_context(closing(collector(ours))), workers)

    def _evaluator(self, learner: Learner, stack: ExitStack) -> Callable[[], Evaluation] | None:
        if self._borrowed or not (episodes := learner.config.eval_episodes):
            return None
        width = min(episodes, EVALUATION_WIDTH)
        simulators = simulators_of(self._source, learner.config, self.spec, width)
        stack.enter_context(closing(simulators))
        actor = TorchActor(learner.policy, self.spec)

        def evaluator() -> Evaluation:
            doing = f"stopped while evaluating at step {learner.counters.step:,}"
            with blamed_on_environment(doing, TrainingError):
                return evaluate(actor, simulators, episodes, _seed(learner.config.seed, 0, 1))

        return evaluator

    def _learners_share(self, learner: Learner, count: int) -> int:
        if is_large(learner.policy):  # it is busy enough, and its threads would round differently
            return 0
        load = 0.0  # an on-policy agent learns between rounds, not during them
        if not learner.agent.on_policy:
            env: Any = make_env(self._source, learner.config)
            load = learning_load(env, self.spec, learner.config)
        return learners_share(learner.config.envs, count, load)


def _stacked_frames(env: AnyEnv) -> int:
    """The size of the frame stack that the observation is, if it surely is one, else 0."""
    while isinstance(env, TimeLimit | OrderEnforcing):
        env = env.env
    stacked = isinstance(env, FrameStackObservation) and env.padding_type == "reset"
    return getattr(env, "stack_size", 0) if stacked else 0


def worker_count(config: Config) -> int:
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    if not can_fork or config.envs * config.rollout < STEPS_WORTH_A_WORKER:
        return 0
    return min(usable_cores(config) - 1, config.envs // ENVS_PER_WORKER)


def _seed(*entropy: int) -> int:
    """A seed for environments, far from the small ones that `bdq eval` is given."""
    return int(np.random.default_rng(entropy).integers(2**24, 2**30))
