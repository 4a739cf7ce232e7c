import numpy as np
import pytest
import torch
from gymnasium import spaces

from bdq.train.agents.novelty import flatness, novelty, terminated_share
from bdq.train.config import Traits, resolve
from bdq.train.networks.numpy_greedy import numpy_greedy
from bdq.train.replay.buffer import Replay, Windows
from worked import START, agent_for, pin, replay_with


def windows_of(rewards, terminated=False, is_step=True):
    """`rewards` are `[length + 1, windows]`. Each window stands still, and the last far away."""
    rewards = np.float32(rewards)
    states = torch.arange(rewards.shape[1]).expand(rewards.shape).float()[..., None].clone()
    states[:, -1] += 5
    flags = (np.broadcast_to(flag, rewards.shape) for flag in (terminated, is_step))
    nothing = np.zeros((*rewards.shape, 1), int)
    return Windows(nothing[..., 0], states, nothing[..., :0], nothing, rewards, *flags)


def test_rewards_are_flat_if_they_mostly_repeat():
    assert flatness(windows_of([[0], [0], [0], [1], [0]]), 0.5) == 1
    assert flatness(windows_of([[-1], [-1], [-1], [-1]]), 1) == 1
    assert flatness(windows_of([[1], [2], [3], [3], [4], [5], [5]]), 3) == 0
    assert flatness(windows_of([[1e-6], [2e-6], [3e-6], [4e-6]]), 3e-6) == 0  # at any scale
    assert flatness(windows_of([[0], [0]]), 0) == 0  # one step shows nothing


def test_the_share_of_episodes_that_terminate_leaves_out_time_limits():
    is_step = [[True] * 3, [False] * 3]
    assert terminated_share(windows_of(np.zeros((2, 3)), [True, True, False], is_step)) == 2 / 4


def test_novelty_is_the_centred_distance_to_other_windows():
    states = torch.tensor([0.0, 1.0, 5.0]).expand(4, 3)[..., None]  # nearest: 1, 1 and 4 away
    assert novelty(states, np.random.default_rng(0)) == pytest.approx(
        np.tile([-0.5, -0.5, 1], (4, 1))
    )
    assert np.isfinite(novelty(states[:, :1], np.random.default_rng(0))).all()


@pytest.mark.parametrize(
    ("rewards", "progress", "bonus"),
    [([0, 0, 0, 0], 0, 2), ([0, 0, 0, 0], 0.3, 1), ([0, 0, 0, 0], 0.6, 0), ([0, 1, 2, 3], 0, 0)],
)
def test_the_bonus_is_for_flat_rewards_and_fades_out(rewards, progress, bonus):
    agent = agent_for([2], novelty=1.0, window=3, gamma=0, priority_alpha=0)
    windows = windows_of(np.tile(rewards, (3, 1)).T)  # at 0, 1 and 7
    context = START._replace(progress=progress, typical_reward=2.0, flatness=flatness(windows, 2.0))
    first_steps = agent._with_targets(windows, context).targets[:3, 0]
    assert first_steps.tolist() == pytest.approx(bonus * (np.array([1, 1, 6]) * 3 / 8 - 1))


@pytest.mark.parametrize(("interval", "recent"), [(1, 30), (20, 0)])
def test_replay_favours_recent_steps_unless_rewards_are_sparse(interval, recent):
    agent = agent_for([2], recent_steps=30, window=1, priority_alpha=0)
    replay = Replay(agent.spec, 200, 1, 1)
    for step in range(100):
        replay_with(agent, [0], step * (step % interval == 0), replay=replay)
    context = START._replace(typical_reward=1.0)
    assert agent._recent(replay, context, np.random.default_rng(0)) == recent


@pytest.mark.parametrize("in_numpy", [False, True])
@pytest.mark.parametrize(("progress", "choice"), [(0, 2), (0.45, 3), (0.6, 4)])
def test_the_pull_to_neutral_fades_out_and_is_not_in_the_policy(in_numpy, progress, choice):
    settings = {"neutral_pull": 10.0, "noise": 0, "epsilon": 0, "normalize": True}
    agent = agent_for(spaces.Box(-1, 1, (1,)), **settings)
    pin(agent.online, 0.0, [0.0, 0.0, 0.0, 1.0, 1.5])  # at first it takes 1.25 and 10 from these
    explorer, state = agent.explorer(agent.policy), np.zeros((1, 1), np.float32)
    explorer.stand_in = numpy_greedy(agent.policy) if in_numpy else None
    assert bool(explorer.stand_in) == in_numpy
    assert explorer.explore(state, None, progress, False, np.random.default_rng(0))[1] == choice
    assert agent.policy(torch.tensor(state))[1] == 4


def test_exploration_follows_the_number_of_joints():
    few, some, many = (resolve({}, Traits(joints=count)) for count in (4, 7, 8))
    assert [config.epsilon[0] for config in (few, some, many)] == [0.2, 0.1, 0.02]
    assert [config.neutral_pull for config in (few, some, many)] == [0, 0, 1.5]
    for chosen in {"init": "earlier"}, {"preset": "paper"}:
        config = resolve(chosen, Traits(joints=12))
        assert config.neutral_pull == config.novelty == 0
