"""How many workers a run has, and how they share the simulating with the learner.

The shares rest on timings. They never change a run, since it is the same however it is shared.
"""

from timeit import repeat

import numpy as np

from bdq.spec import Spec
from bdq.train.agents.base import UpdateContext
from bdq.train.config import Config
from bdq.train.envs.trial import Timing
from bdq.train.hardware import is_large
from bdq.train.inputs import stored_spec
from bdq.train.learner import Learner
from bdq.train.replay.buffer import Rollout

from .pool import Timeouts

ENVS_PER_WORKER = 4  # at least
STEPS_WORTH_A_WORKER = 128  # in a round
TRIAL_STEPS = 48
TRIAL_UPDATES = 8
LEAST_IDLE = 1 / 4  # a learner that would wait for less of a round than this does not simulate
SHORTEST_TIMEOUT = 20.0  # seconds
TIMEOUT_FACTOR = 50  # on the longest that the trial waited


def worker_count(config: Config, timing: Timing, cores: int) -> int:
    if config.workers is not None:
        return min(config.workers, config.envs)
    if timing.waits:  # it needs no core while it does
        return config.envs
    if config.address or (timing.slow and cores > 1):  # the learner needs little time beside them
        return min(cores, config.envs)
    if config.envs * config.rollout < STEPS_WORTH_A_WORKER:
        return 0
    return min(cores - 1, config.envs // ENVS_PER_WORKER)


def timeouts_of(config: Config, timing: Timing, envs: int) -> Timeouts:
    """For a worker with this many environments, which shows life once it has stepped them all."""
    patient = max(SHORTEST_TIMEOUT, TIMEOUT_FACTOR * envs * timing.longest)
    # All workers start at once, and a fresh interpreter has its imports to do.
    start = 3 * SHORTEST_TIMEOUT + patient + config.envs * timing.making
    return Timeouts(start, config.step_timeout or patient)


def learners_envs(learner: Learner, workers: int, timing: Timing) -> int:
    """How many environments the learner steps itself, beside its workers."""
    config = learner.config
    # A large network keeps the learner busy, and its threads would round actions differently.
    if config.workers or config.address or timing.slow or is_large(learner.policy):
        return 0
    load = 0.0  # an on-policy agent learns between rounds, not during them
    if not learner.agent.on_policy:
        load = update_seconds(learner.spec, config) / config.steps_per_update / timing.typical
    return learners_share(config.envs, workers, load)


def update_seconds(spec: Spec, config: Config) -> float:
    """The time of one update with its targets, on a learner that is then thrown away."""
    small = {"envs": 1, "rollout": TRIAL_STEPS, "replay_size": 0}
    trial = Learner(spec, config.model_copy(update=small))
    blank = Rollout.blank(stored_spec(spec), TRIAL_STEPS, 1)
    trial.replay.add(blank._replace(valid=np.ones_like(blank.valid)))
    context = UpdateContext(learning_rate=0, step=0, updates=0, reward_scale=1, progress=1)
    arguments = trial.replay, TRIAL_UPDATES, context, trial.rng
    # The quickest, since the first also builds torch's kernels.
    return min(repeat(lambda: trial.agent.learn(*arguments), number=1, repeat=3)) / TRIAL_UPDATES


def learners_share(envs: int, workers: int, load: float) -> int:
    """How many environments the learner can step after its updates, and end with the workers.

    `load` is the time to learn from a step over the time to simulate it.
    """
    idle = 1 - workers * load  # the part of a round that it would otherwise wait
    return round(envs * idle / (workers + 1)) if idle >= LEAST_IDLE else 0
