from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces

from bdq.actor import Actor
from bdq.train.disturbances import Disturbed
from bdq.train.envs.vector import EnvGroup
from bdq.train.evaluate import Evaluation, evaluate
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


@pytest.mark.parametrize(("cycles", "share"), [(10, 0), (30, 1), (None, 0.2)])
def test_chatter_is_the_share_of_power_above_a_fifth_of_the_rate(cycles, share):
    def wave(cycles):
        return np.sin(2 * np.pi * cycles * np.arange(100) / 100)[:, None]

    episode = 7 + (wave(cycles) if cycles else np.hstack([2 * wave(5), wave(40)]))
    assert Evaluation(actions=[episode]).chatter == pytest.approx(share, abs=1e-9)


def test_successes_and_early_ends_are_counted():
    class Task(Swing):
        def info(self):
            return {"is_success": self.time == 3}

    envs = [Task(3), Task(4), Task(5), Task(6)]
    envs[1].terminates = True
    result = evaluate(Scripted(), EnvGroup(envs, Scripted.spec), 4, seed=0)
    assert (result.success_rate, result.terminated, result.p99_jump) == (0.25, 1, 0.5)


def test_a_delay_starts_each_episode_from_the_neutral_action():
    late = Disturbed(Scripted(), delay=2, noise=0, seed=0)
    for episode in evaluate(late, EnvGroup([Swing(5)], late.spec), 2, seed=0).actions:
        assert (episode * [4, 10]).tolist() == [[0, 0], [0, 0], [3, 5], [1, 5], [3, 5]]


def test_noise_is_a_share_of_the_range_that_training_saw():
    class Echo(Scripted):
        spec = replace(Scripted.spec, seen_low=(10,), seen_high=(30,))

        def act_rows(self, observations, masks):
            return observations

    seen = Disturbed(Echo(), delay=0, noise=0.1, seed=0).act_rows(np.zeros((4000, 1), "f4"), None)
    assert seen.std() == pytest.approx(2, rel=0.05)


def test_the_action_jump_is_the_mean_change_as_a_share_of_the_range():
    result = evaluate(Scripted(), EnvGroup([Swing(3), Swing(6)], Scripted.spec), 3, seed=0)
    assert (result.returns, result.lengths) == ([3, 6, 3], [3, 6, 3])
    assert result.mean_jump == pytest.approx((0.5 + 0) / 2)
