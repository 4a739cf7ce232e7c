import numpy as np
import pytest
from gymnasium import spaces

from bdq.actor import Actor
from bdq.train.envs.vector import EnvGroup
from bdq.train.evaluate import evaluate
from helpers import spec_of
from toys import Counter, Toy


class Swing(Counter):
    def __init__(self, length):
        super().__init__(length)
        self.action_space = spaces.Box(np.float32([0, -5]), np.float32([4, 5]))


class Scripted(Actor):
    """The first value alternates between 3 and 1, which is half of its range. The second stays."""

    spec = spec_of(Swing(1).observation_space, Swing(1).action_space)

    def act_rows(self, observations, masks):
        return np.float32([[3 - 2 * (time % 2), 5] for (time,) in observations])


def test_episode_i_has_seed_plus_i_however_many_play_at_once():
    class Still(Actor):
        spec = spec_of(Toy().observation_space, Toy().action_space)

        def act_rows(self, observations, masks):
            return np.zeros((len(observations), 2), np.float32)

    def returns(width, episodes, seed):
        group = EnvGroup([Toy() for _ in range(width)], Still.spec)
        return evaluate(Still(), group, episodes, seed).returns

    assert returns(2, 5, 7) == [returns(1, 1, seed)[0] for seed in range(7, 12)]


def test_the_action_jump_is_the_mean_change_as_a_share_of_the_range():
    result = evaluate(Scripted(), EnvGroup([Swing(3), Swing(6)], Scripted.spec), 3, seed=0)
    assert (result.returns, result.lengths) == ([3, 6, 3], [3, 6, 3])
    assert result.mean_jump == pytest.approx((0.5 + 0) / 2)
