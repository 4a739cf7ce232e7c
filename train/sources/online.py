"""Simulators as the source of a run, and where they step."""

import copy
import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import FrameStackObservation

from bdq.errors import ConfigError, SimulatorError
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
from bdq.train.evaluate import Evaluation, evaluate
from bdq.train.hardware import is_large, learner_threads, usable_cores
from bdq.train.learner import Learner
from bdq.train.networks.policy import TorchActor

from .balance import learners_share, update_seconds, worker_count
from .base import Feed, Source
from .collect import Collector, Interrupted
from .processes import Host
from .rounds import Rounds
from .workers import Fingerprint, Share, Workers, receive

log = logging.getLogger(__name__)
EVALUATION_WIDTH = 10  # environments side by side
# Without a time limit, an evaluation cuts its episodes off here, or at training's longest.
SHORTEST_CUT_OFF = 1_000
SECONDS_WORTH_AN_INTERPRETER = 5.0  # of simulating; a fresh one takes about two to start


@contextmanager
def online_source(
    given: EnvSource | None, config: Config, known: Spec | None = None
) -> Iterator["OnlineSource"]:
    """`known` is the spec of the run, if it is being resumed."""
    if (source := config.env if given is None else given) is None:
        raise ConfigError("no environment is named: give its id or, from Python, its factory")
    factory = Factory(source, config)
    wanted = usable_cores(config) > 1 if config.workers is None else config.workers
    if wanted and sys.platform == "linux" and not isinstance(source, VectorEnv):
        with closing(Host(factory)) as host:  # before the first environment can start a thread
            yield OnlineSource(factory, config, known, host)
    else:
        yield OnlineSource(factory, config, known, None)


class OnlineSource(Source):
    def __init__(
        self, factory: Factory, config: Config, known: Spec | None, host: Host | None
    ) -> None:
        env, self.spec, self._step_seconds = examine(factory, config, known)
        factory.carry_registration(env)
        self._factory, self._host = factory, None if isinstance(env, VectorEnv) else host
        self._borrowed = env is factory.source  # the caller's one instance, and theirs to close
        fixed = {"envs": env.num_envs} if isinstance(env, VectorEnv) else {}
        if self._borrowed:  # evaluating would interrupt its episodes
            fixed["eval_episodes"] = 0
        images = self.spec.observation.is_image
        frames = _stacked_frames(env) if images else 0
        self.goals = goals_of(env, self.spec)
        self.traits = Traits(images, frames, time_limit(env, config), bool(self.goals), fixed)
        if self.spec.wrappers:
            log.warning(advice_on(self.spec.wrappers))

    @contextmanager
    def open(self, learner: Learner) -> Iterator[Feed]:
        workers = self._worker_count(learner)
        with ExitStack() as stack:
            stack.enter_context(learner_threads(learner.config, learner.policy, workers))
            rounds = self._rounds(learner, workers, stack)
            episodes = 0 if self._borrowed else learner.config.eval_episodes
            if not episodes:
                yield Feed(rounds.train)
                return
            simulators = simulators_of(self._factory, learner.spec, min(episodes, EVALUATION_WIDTH))
            stack.enter_context(closing(simulators))

            def play(actor: TorchActor, match: int, interrupted: Interrupted) -> Evaluation:
                step = learner.counters.step
                seed = _seed(learner.config.seed, step, 1 + match)
                longest = self.traits.time_limit or max(SHORTEST_CUT_OFF, rounds.longest_episode)
                with blamed_on_environment(
                    f"stopped while evaluating at step {step:,}", SimulatorError
                ):
                    return evaluate(actor, simulators, episodes, seed, longest, interrupted)

            yield Feed(rounds.train, play)

    def _rounds(self, learner: Learner, count: int, stack: ExitStack) -> Rounds:
        config, policy, workers = learner.config, learner.agent.policy, None
        explorer = learner.agent.explorer(copy.deepcopy(policy).cpu() if count else policy)
        seed = _seed(config.seed, learner.counters.step, 0)
        ours = self._learners_share(learner, count) if count else config.envs
        if count:
            assert self._host
            parts = np.array_split(np.arange(ours, config.envs), count)
            shares = [
                Share(learner.spec, explorer, seed, int(p[0]), len(p), config.envs) for p in parts
            ]
            workers = Workers(self._host, shares)
        if not ours:
            return Rounds(learner, None, workers)
        simulators = training_simulators(self._factory, learner.spec, ours)
        if not self._borrowed:
            stack.enter_context(closing(simulators))
        return Rounds(learner, Collector(simulators, explorer, seed, 0, config.envs), workers)

    def _worker_count(self, learner: Learner) -> int:
        config = learner.config
        if self._host is None or not (count := worker_count(config)):
            return 0
        if self._host.is_fork:
            return count
        simulating = config.seconds or (config.steps or 0) * self._step_seconds
        if config.workers is None and simulating < SECONDS_WORTH_AN_INTERPRETER:
            return 0
        if fault := self._fault_in_a_fresh_interpreter(self._host, learner.spec):
            log.warning("simulating in this process alone, since the environment %s", fault)
            return 0
        return count

    def _fault_in_a_fresh_interpreter(self, host: Host, spec: Spec) -> str | None:
        """Such a worker lacks whatever the user's script has changed in the modules it imported."""
        steps = int(np.clip(MOST_SECONDS / 4 / self._step_seconds, 1, PLAIN_STEPS))
        try:
            theirs = receive(host.start(Fingerprint(spec, steps)).pipe)
        except Exception as error:  # pickling can raise anything
            return f"cannot be sent to a worker: {error}"
        with blamed_on_environment("the environment fails its check"):
            ours = partial(fingerprint, spec=spec, steps=steps)
            if (first := ours(self._factory())) != theirs and first == ours(self._factory()):
                return "acts differently in a fresh interpreter: set it up inside its factory"
        return None

    def _learners_share(self, learner: Learner, workers: int) -> int:
        config = learner.config
        # A large network keeps the learner busy, and its threads would round actions differently.
        if config.workers or is_large(learner.policy):
            return 0
        load = 0.0  # an on-policy agent learns between rounds, not during them
        if not learner.agent.on_policy:
            load = (
                update_seconds(learner.spec, config) / config.steps_per_update / self._step_seconds
            )
        return learners_share(config.envs, workers, load)


def _stacked_frames(env: AnyEnv) -> int:
    """The size of the frame stack that the observation is, if it surely is one, else 0."""
    for outermost in added_layers(env)[:1]:
        if isinstance(outermost, FrameStackObservation) and outermost.padding_type == "reset":
            return outermost.stack_size
    return 0


def _seed(*entropy: int) -> int:
    """A seed for environments, far from the small ones that `bdq eval` is given."""
    return int(np.random.default_rng(entropy).integers(2**24, 2**30))
