"""A round with simulators: they take their steps while the learner runs its updates."""

import math

import numpy as np

from bdq.train.learner import Learner
from bdq.train.means import Means
from bdq.train.replay.buffer import Rollout

from .base import Round
from .collect import Collecting, RolloutRequest


class Rounds:
    def __init__(self, learner: Learner, collecting: Collecting) -> None:
        self._learner, self._collecting = learner, collecting
        self._explorer = learner.agent.explorer(learner.agent.policy)
        self._returns_so_far = np.zeros(learner.config.envs)  # of each environment's episode

    def train(self) -> Round:
        learner, config, step = self._learner, self._learner.config, self._learner.counters.step
        left = config.steps - step if config.steps else math.inf
        length = int(min(config.rollout, (left + config.envs - 1) / config.envs))
        seed = int(learner.rng.integers(2**63))
        warming_up = step < config.warmup and not config.init
        request = RolloutRequest(length, step, learner.progress, warming_up, seed)
        if learner.agent.on_policy:  # its next steps must come from the policy that it learns now
            figures = self._learn()
            self._collecting.start(request)
        else:
            self._collecting.start(request)
            figures = self._learn()
        rollout, info_means = self._collecting.finish()
        if left < rollout.valid.size:  # so that a step budget is met exactly
            within = rollout.valid.cumsum().reshape(rollout.valid.shape) <= left
            rollout = rollout._replace(valid=rollout.valid & within)
        learner.add_rollout(rollout)
        learner.counters.step += int(np.count_nonzero(rollout.valid))
        figures.add(self._explorer.figures(request.progress, warming_up))
        figures.merge(info_means)
        return Round(figures, self._episode_returns(rollout))

    def _learn(self) -> Means:
        config, counters = self._learner.config, self._learner.counters
        earned = int((counters.step - config.warmup) / config.steps_per_update)
        return self._learner.learn(earned - counters.updates)

    def _episode_returns(self, rollout: Rollout) -> list[float]:
        totals = self._returns_so_far + rollout.rewards.cumsum(0)
        counted, returns = np.zeros_like(self._returns_so_far), []
        for time, env in zip(*np.nonzero(rollout.done & rollout.valid), strict=True):
            returns.append(totals[time, env] - counted[env])
            counted[env] = totals[time, env]
        self._returns_so_far = totals[-1] - counted
        return returns
