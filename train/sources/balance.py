"""Sharing the simulating between the workers and the learner, so that neither waits for long.

The shares rest on timings. They never change a run, since it is the same however it is shared.
"""

from contextlib import closing
from time import perf_counter
from timeit import repeat
from typing import Any

import gymnasium

from bdq.spec import Spec
from bdq.train.agents.base import UpdateContext
from bdq.train.config import Config
from bdq.train.envs.vector import EnvGroup
from bdq.train.learner import Learner

from .collect import Collector, RolloutRequest

TRIAL_STEPS = 48
TRIAL_UPDATES = 8
LEAST_IDLE = 1 / 3  # less of a round than this does not repay acting in one more process


class _Timed(gymnasium.Wrapper):
    seconds = 0.0

    def step(self, action: Any) -> Any:
        start = perf_counter()
        result = self.env.step(action)
        self.seconds += perf_counter() - start
        return result


def learning_load(env: gymnasium.Env, spec: Spec, config: Config) -> float:
    """The time to learn from a step over the time to simulate it, in a trial that closes `env`."""
    small = {"envs": 1, "rollout": TRIAL_STEPS, "replay_size": 0}
    trial, timed = Learner(spec, config.model_copy(update=small)), _Timed(env)
    with closing(EnvGroup([timed], spec)) as simulators:
        collector = Collector(simulators, trial.agent.explorer(trial.policy), config.seed, 0, 1)
        collector.start(RolloutRequest(TRIAL_STEPS, step=0, progress=0, warming_up=True, seed=0))
    trial.add_rollout(collector.finish().rollout)
    context = UpdateContext(learning_rate=0, step=0, updates=0, reward_scale=1)
    arguments = trial.replay, TRIAL_UPDATES, context, trial.rng
    # The quickest, since the first also builds torch's kernels.
    learning = min(repeat(lambda: trial.agent.learn(*arguments), number=1, repeat=3))
    return (learning / TRIAL_UPDATES / config.steps_per_update) / (timed.seconds / TRIAL_STEPS)


def learners_share(envs: int, workers: int, load: float) -> int:
    """How many environments the learner can step after its updates, and end with the workers."""
    idle = 1 - workers * load  # the part of a round that it would otherwise wait
    return round(envs * idle / (workers + 1)) if idle >= LEAST_IDLE else 0
