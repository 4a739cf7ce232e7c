import numpy as np
import pytest
from gymnasium import spaces

from bdq.train.replay.buffer import Rollout
from bdq.train.replay.statistics import Statistics
from helpers import spec_of
from toys import UNIT


def statistics_of(observations, rewards=None, episode=10**9, rollout=100):
    observations = np.float32(observations).reshape(len(observations), 1, -1)
    rewards = np.ones(len(observations)) if rewards is None else np.array(rewards, float)
    done = np.arange(1, len(rewards) + 1) % episode == 0
    space = spaces.Box(-np.inf, np.inf, observations.shape[2:])
    statistics = Statistics(spec_of(space, UNIT).observation)
    for start in range(0, len(rewards), rollout):
        part = slice(start, start + rollout)
        columns = dict.fromkeys(Rollout._fields) | {"observations": observations[part]}
        columns |= {"rewards": rewards[part, None], "done": done[part, None]}
        statistics.add(Rollout(**columns | {"valid": np.ones_like(columns["done"])}))
    return statistics


def test_the_moments_of_drifting_rollouts_are_those_of_all_their_steps():
    values = np.float32(
        np.random.default_rng(0).normal(size=(1000, 2)).cumsum(0) + np.array([0, 1e5])
    )
    statistics = statistics_of(values).observations
    assert statistics.mean == pytest.approx(values.mean(0, dtype=float))
    assert statistics.std == pytest.approx(values.std(0, dtype=float))
    assert np.array_equal([statistics.low, statistics.high], [values.min(0), values.max(0)])


@pytest.mark.parametrize("places", [[0], [999], range(300, 310)])
@pytest.mark.parametrize("outlier", [65535, -9999, 3e38])
def test_outliers_change_neither_the_scale_nor_the_range(places, outlier):
    values = np.float32(np.random.default_rng(0).normal(20, 2, 1000))
    clean = np.delete(values, places)
    values[places] = outlier
    moments = statistics_of(values).observations
    assert (*moments.mean, *moments.std) == pytest.approx((clean.mean(), clean.std()))
    assert (*moments.low, *moments.high) == (clean.min(), clean.max())


def test_a_rare_flag_is_no_outlier_but_a_fault_among_its_values_is():
    values = np.zeros(5000)
    values[1000::500] = 1
    assert statistics_of(values).observations.high == [1]
    values[200] = 65535
    assert statistics_of(values).observations.high == [1]


def test_a_large_reward_is_clipped_only_until_it_has_recurred():
    rewards = np.full(10_000, -1.0)
    rewards[[100, 3000]] = 1e4
    statistics = statistics_of(np.zeros(10_000), rewards)
    assert statistics.reward_scale(7, 0.99) == pytest.approx(7 / 100)
    assert statistics.reward_limit(7, 0.99) == pytest.approx(300)  # 3 horizons of ordinary ones
    rewards[[5000, 7000]] = 1e4
    assert statistics_of(np.zeros(10_000), rewards).reward_limit(7, 0.99) > 1e4


@pytest.mark.parametrize(("episode", "horizon"), [(10**9, 100), (10, 1000 / 101)])
def test_a_typical_reward_summed_over_the_horizon_is_the_value_scale(episode, horizon):
    statistics = statistics_of(np.zeros(1000), [3, -3] * 500, episode)
    assert statistics.reward_scale(7, gamma=0.99) * 3 * horizon == pytest.approx(7)


@pytest.mark.parametrize(("contacts", "factor"), [(1, 1), (5, 4.5), (40, 10)])
def test_many_values_that_mostly_rest_are_damped_and_one_alone_is_not(contacts, factor):
    values = np.zeros((1000, 2 + contacts))  # the second never changes
    values[:, 0], values[::10, 2:] = np.arange(1000), 1
    statistics = Statistics(
        spec_of(spaces.Box(-1, 1, (2 + contacts,)), spaces.Discrete(2)).observation
    )
    statistics.observations.add(values)
    expected = values.std(0) * [1, 1, *[factor] * contacts]
    assert statistics.observation_units == pytest.approx(expected, rel=0.01)
