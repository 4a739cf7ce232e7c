"""The environment's side of a run: its spec, its simulators, and where they step."""

import copy
import multiprocessing
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import FrameStackObservation, OrderEnforcing, TimeLimit

from bdq.errors import ConfigError, TrainingError
from bdq.train.config import Config
from bdq.train.config.presets import IMAGES, SHORT_EPISODE, SHORT_EPISODES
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
from bdq.train.hardware import is_large, usable_cores
from bdq.train.learner import Learner
from bdq.train.networks.policy import TorchActor

from .balance import learners_share, learning_load
from .collect import Collector, Shared, Source, Workers

EVALUATION_STEPS = 3_000  # about, in 5 to 50 episodes
EVALUATION_WIDTH = 10  # environments side by side
ENVS_PER_WORKER = 4  # at least
STEPS_WORTH_A_WORKER = 128  # in a round


class Task:
    """Checks the environment. `config` then has all that follows from it filled in."""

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

        self.stacked_frames = 0
        if self.spec.observation.is_image:
            config = config.with_defaults(IMAGES)
            self.stacked_frames = _stacked_frames(env)
        limit = time_limit(env, config)
        if limit and limit <= SHORT_EPISODE:
            config = config.with_defaults(SHORT_EPISODES)
        episodes = 0 if self._borrowed else config.eval_episodes
        if episodes is None:
            episodes = int(np.clip(EVALUATION_STEPS // (limit or 300), 5, 50))
        config = config.paced(env.num_envs if isinstance(env, VectorEnv) else config.envs)
        self.config = config.model_copy(update={"eval_episodes": episodes})
        self.workers = 0 if isinstance(env, VectorEnv) else _worker_count(config)

    def prepare(self, learner: Learner) -> None:
        """A new run starts with an empty replay."""

    def experience(self, learner: Learner, stack: ExitStack) -> Source:
        config, policy = self.config, learner.agent.policy
        acting = copy.deepcopy(policy).cpu() if self.workers else policy
        seed = _seed(config.seed, learner.counters.step, 0)

        def collector(envs: np.ndarray) -> Collector:
            simulators = simulators_of(self._source, config, self.spec, len(envs))
            explorer = learner.agent.explorer(acting)
            return Collector(simulators, explorer, seed, int(envs[0]), config.envs)

        if not self.workers:
            alone = collector(np.arange(config.envs))
            return alone if self._borrowed else stack.enter_context(closing(alone))
        ours, theirs = np.split(np.arange(config.envs), [self._learners_share(learner)])
        shares = np.array_split(theirs, self.workers)
        makers: list[Callable[[], Collector]] = [partial(collector, share) for share in shares]
        workers = stack.enter_context(closing(Workers(policy, acting, makers)))
        if not len(ours):
            return workers
        # Ours are made after the fork, so that no worker inherits them.
        return Shared(policy, acting, stack.enter_context(closing(collector(ours))), workers)

    def evaluator(self, learner: Learner, stack: ExitStack) -> Callable[[], Evaluation] | None:
        if not (episodes := self.config.eval_episodes):
            return None
        width = min(episodes, EVALUATION_WIDTH)
        simulators = simulators_of(self._source, self.config, self.spec, width)
        stack.enter_context(closing(simulators))
        actor = TorchActor(learner.policy, self.spec)

        def evaluator() -> Evaluation:
            doing = f"stopped while evaluating at step {learner.counters.step:,}"
            with blamed_on_environment(doing, TrainingError):
                return evaluate(actor, simulators, episodes, _seed(self.config.seed, 0, 1))

        return evaluator

    def _learners_share(self, learner: Learner) -> int:
        if is_large(learner.policy):  # it is busy enough, and its threads would round differently
            return 0
        load = 0.0  # an on-policy agent learns between rounds, not during them
        if not learner.agent.on_policy:
            env: Any = make_env(self._source, self.config)
            load = learning_load(env, self.spec, self.config)
        return learners_share(self.config.envs, self.workers, load)


def _stacked_frames(env: AnyEnv) -> int:
    """The size of the frame stack that the observation is, if it surely is one, else 0."""
    while isinstance(env, TimeLimit | OrderEnforcing):
        env = env.env
    stacked = isinstance(env, FrameStackObservation) and env.padding_type == "reset"
    return getattr(env, "stack_size", 0) if stacked else 0


def _worker_count(config: Config) -> int:
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    if not can_fork or config.envs * (config.rollout or 0) < STEPS_WORTH_A_WORKER:
        return 0
    return min(usable_cores(config) - 1, config.envs // ENVS_PER_WORKER)


def _seed(*entropy: int) -> int:
    """A seed for environments, far from the small ones that `bdq eval` is given."""
    return int(np.random.default_rng(entropy).integers(2**24, 2**30))
