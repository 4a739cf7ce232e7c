from functools import partial

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from bdq.train.agents import build_agent
from bdq.train.envs.vector import EnvGroup, VectorGroup
from bdq.train.networks.policy import build_policy
from bdq.train.replay.buffer import Replay, Rollout
from bdq.train.replay.sum_tree import SumTree
from bdq.train.sources.collect import Collector, Place, RolloutRequest
from helpers import config_of, spec_of
from toys import Counter

SPEC = spec_of(Counter().observation_space, Counter().action_space)
MAKERS = [partial(Counter, 3, terminates=True), partial(Counter, 5)]


def collector(mode=None):
    if mode:
        simulators = VectorGroup(SyncVectorEnv(MAKERS, autoreset_mode=mode), SPEC)
    else:
        simulators = EnvGroup([make() for make in MAKERS], SPEC)
    config = config_of(hidden=[4])
    policy = build_policy(SPEC, config)
    return Collector(
        simulators, build_agent(policy, SPEC, config).explorer(policy), 0, Place(0, len(MAKERS))
    )


def collect(source, replay, length):
    replay.add(source.collect(RolloutRequest(length, 0, 0.0, True, 0), lambda: False).rollout)


def check_rows(replay):
    windows = replay.sample(300, 6, np.random.default_rng(0))
    times, steps = windows.observations[..., 0].numpy(), windows.is_step[:-1]
    assert steps[0].all()
    assert (times[1:] == times[:-1] + 1)[steps].all()
    assert (windows.rewards[:-1] == 1)[steps].all()
    # The first counter is terminated and truncated at once. The second is only truncated.
    terminal = (windows.rows[1:] % 2 == 0) & (times[1:] == 3)
    assert (windows.terminated[:-1] == terminal)[steps].all()
    return set(times[1:][steps])


@pytest.mark.parametrize("alpha", [0, 0.6])
@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_every_step_leads_to_its_true_next_observation(mode, alpha):
    source, replay = collector(mode), Replay(SPEC, 46, 2, 4, alpha)
    for _ in range(30):  # laps the ring several times
        collect(source, replay, 4)
        reached = check_rows(replay)
    assert reached == {1, 2, 3, 4, 5}


@pytest.mark.parametrize("added", [300, 1_250])
def test_recent_steps_are_drawn_more_often_and_old_ones_still_are(added):
    replay, rollout = Replay(SPEC, 1_002, 2, 50), Rollout.blank(SPEC, 50, 2)
    for first in range(0, added, 50):
        times = np.arange(first, first + 50.0)[:, None].repeat(2, 1)
        replay.add(rollout._replace(rewards=times, valid=~rollout.valid))
    times = replay.sample(20_000, 0, np.random.default_rng(0), recent=100).rewards[0]
    ages, kept = 2 * (added - 1 - times), min(2 * added, 1_000)
    for age in 20, 100, 400:
        expected = age / (age + 100) / (kept / (kept + 100))
        assert (ages < age).mean() == pytest.approx(expected, abs=0.01)
    assert 0.95 * kept < ages.max() < kept


@pytest.mark.parametrize("length", [2, 3, 5])
def test_no_step_leads_into_the_episode_that_a_resume_begins(length):
    replay = Replay(SPEC, 100, 2, 5)
    collect(collector(), replay, length)
    resumed = Replay(SPEC, 100, 2, 5)
    resumed.restore(replay.state())
    resumed.end_episodes()
    collect(collector(), resumed, length)
    check_rows(resumed)
    assert resumed.arrays["is_step"].sum() == 4 * length


def test_observations_are_kept_and_gathered_on_the_device():
    replay = Replay(SPEC, 100, 2, 5, device="meta")  # its tensors cannot come back to the host
    collect(collector(), replay, 5)
    observations = replay.sample(3, 6, np.random.default_rng(0)).observations
    assert observations.is_meta
    assert observations.shape == (7, 3, SPEC.observation.size)


def test_the_tree_samples_in_proportion_to_priority():
    tree, places = SumTree(5000), np.array([0, 40, 1500, 4999])
    tree.set(places, np.array([1.0, 9.0, 3.0, 4.0]))
    tree.set(np.array([40]), 2.0)
    drawn, counts = np.unique(tree.sample(20_000, np.random.default_rng(0)), return_counts=True)
    assert drawn.tolist() == places.tolist()
    assert counts / 20_000 == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.015)


def test_importance_weights_undo_priorities_and_new_steps_get_the_highest():
    source, replay = collector(), Replay(SPEC, 100, 2, 1, alpha=0.5)
    collect(source, replay, 1)
    replay.prioritise(np.array([0, 1]), np.array([1.0, 16.0]))
    collect(source, replay, 1)
    assert replay.importance_weights(np.arange(3), 0.5) == pytest.approx([1, 0.5, 0.5])
