"""A round with simulators: they take their steps while the learner runs its updates."""

import math
import pickle

import numpy as np

from bdq.train.learner import Learner
from bdq.train.means import Means
from bdq.train.networks.numpy_greedy import numpy_greedy
from bdq.train.replay.buffer import Rollout

from .base import Round
from .collect import Collected, Collector, RolloutRequest, joined
from .pool import Interrupted, Pool


class Rounds:
    """A round always uses the policy as it was when the round began.

    So a run depends neither on which process finishes first nor on how they share the environments.
    """

    def __init__(
        self, learner: Learner, ours: Collector | None, pool: Pool | None, shares: list[np.ndarray]
    ) -> None:
        """`ours` steps the first environments in this process. `shares` are each worker's."""
        self._learner, self._ours, self._pool, self._shares = learner, ours, pool, shares
        self._explorer = learner.agent.explorer(learner.agent.policy)
        # Of each environment's episode so far.
        self._returns, self._lengths = (
            np.zeros(learner.config.envs),
            np.zeros(learner.config.envs, int),
        )
        self.longest_episode = 0

    def train(self, interrupted: Interrupted) -> Round:
        learner, config, step = self._learner, self._learner.config, self._learner.counters.step
        left = config.steps - step if config.steps else math.inf
        length = int(min(config.rollout, (left + config.envs - 1) / config.envs))
        seed = int(learner.rng.integers(2**63))
        warming_up = step < config.warmup and not config.init
        temperature = self._explorer.next_temperature(learner.replay, learner.progress, learner.rng)
        request = RolloutRequest(
            length, step, learner.progress, warming_up, seed, None, temperature
        )
        figures, (rollout, info_means) = self._learn_and_collect(request, interrupted)
        if left < rollout.valid.size:  # so that a step budget is met exactly
            within = rollout.valid.cumsum().reshape(rollout.valid.shape) <= left
            rollout = rollout._replace(valid=rollout.valid & within)
        if rollout.valid.any():
            learner.add_rollout(rollout)
        learner.counters.step += int(np.count_nonzero(rollout.valid))
        figures.add(self._explorer.figures(request.progress, warming_up))
        figures.merge(info_means)
        restarts = self._pool.restarts if self._pool else 0
        return Round(figures, self._episode_returns(rollout), restarts)

    def begin_anew(self, seed: int) -> None:
        """Reset this process's environments, after something else has used them."""
        assert self._ours
        self._ours.reset(seed)
        self._learner.replay.end_episodes()
        self._returns[:] = self._lengths[:] = 0

    def _learn_and_collect(
        self, request: RolloutRequest, interrupted: Interrupted
    ) -> tuple[Means, Collected]:
        agent, ours, pool = self._learner.agent, self._ours, self._pool
        # An on-policy agent's next steps must come from the policy that it learns now.
        figures = self._learn(interrupted) if agent.on_policy else None
        request = request._replace(stand_in=numpy_greedy(agent.policy))
        if pool is None:
            assert ours
            collected = ours.collect(request, interrupted)
            return figures or self._learn(interrupted), collected
        weights = None if request.stand_in else agent.policy.weights()
        pool.start(pickle.dumps((request, weights)))
        if ours and weights:  # it acts after the updates, with the policy from before them
            ours.explorer.policy.copy_from(weights)
        figures = figures or self._learn(interrupted)
        parts = [ours.collect(request, interrupted)] if ours else []
        for envs, reply in zip(self._shares, pool.finish(interrupted), strict=True):
            parts.append(pickle.loads(reply) if reply else self._lost(envs, request))
        return figures, joined(parts)

    def _lost(self, envs: np.ndarray, request: RolloutRequest) -> Collected:
        """No steps, in place of a worker's. The episodes that it did not finish are forgotten."""
        self._learner.replay.drop_newest(envs, self._lengths[envs])
        self._returns[envs] = self._lengths[envs] = 0
        return Collected(Rollout.blank(self._explorer.spec, request.length, len(envs)), Means())

    def _learn(self, interrupted: Interrupted) -> Means:
        config, counters = self._learner.config, self._learner.counters
        earned = int((counters.step - config.warmup) / config.steps_per_update)
        return self._learner.learn(earned - counters.updates, interrupted)

    def _episode_returns(self, rollout: Rollout) -> list[float]:
        returns = []
        for rewards, valid, done in zip(rollout.rewards, rollout.valid, rollout.done, strict=True):
            self._returns += rewards
            self._lengths += valid
            if (ended := done & valid).any():
                returns += self._returns[ended].tolist()
                self.longest_episode = max(self.longest_episode, int(self._lengths[ended].max()))
                self._returns[ended] = self._lengths[ended] = 0
        return returns
