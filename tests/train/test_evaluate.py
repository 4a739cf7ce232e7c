import numpy as np
import pytest
from gymnasium import spaces

from bdq.actor import Actor
from bdq.train.envs.vector import EnvGroup
from bdq.train.evaluate import evaluate
from helpers import spec_of
from toys import Counter


class Swing(Counter):
    def __init__(self, length):
        super().__init__(length)
        self.action_space = spaces.Box(np.float32([0, -5]), np.float32([4, 5]))


class Scripted(Actor):
    """The first value alternates between 3 and 1, which is half of its range. The second stays."""

    spec = spec_of(Swing(1).observation_space, Swing(1).action_space)

    def act_rows(self, observations, masks):
        return np.float32([[3 - 2 * (time % 2), 5] for (time,) in observations])


def test_the_action_jump_is_the_mean_change_as_a_share_of_the_range():
    result = evaluate(Scripted(), EnvGroup([Swing(3), Swing(6)], Scripted.spec), 3, seed=0)
    assert (result.returns, result.lengths) == ([3, 6, 3], [3, 6, 3])
    assert result.mean_jump == pytest.approx((0.5 + 0) / 2)
