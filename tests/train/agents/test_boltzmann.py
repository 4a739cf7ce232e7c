import numpy as np
import pytest

from bdq.train.agents.boltzmann import temperature_for
from bdq.train.config import Traits, resolve
from bdq.train.networks.numpy_greedy import numpy_greedy
from helpers import quick_train, score
from toys import Copy, Masked
from worked import START, agent_for, pin, replay_with

SOFT = {"boltzmann": (0.6, 0.15), "epsilon": 0, "advantage_learning": 0.9}


@pytest.mark.parametrize("scale", [1e-4, 1, 50])
@pytest.mark.parametrize("share", [0.15, 0.6])
def test_a_branch_leaves_its_best_bin_as_often_as_with_that_epsilon(share, scale):
    rng = np.random.default_rng(0)
    scores = scale * rng.standard_normal((2000, 6, 5))
    scores[..., 4] = -np.inf
    odds = np.exp((scores - scores.max(2, keepdims=True)) / temperature_for(scores, share, rng))
    assert 1 - (1 / odds.sum(2)).mean() == pytest.approx(share * 3 / 4, abs=0.015)


def test_with_one_allowed_bin_there_is_nothing_to_explore():
    assert temperature_for(np.array([[[1.0, -np.inf]]]), 0.5, np.random.default_rng(0)) == 0


@pytest.mark.parametrize("in_numpy", [False, True])
def test_bins_are_drawn_from_the_softmax_of_their_advantages(in_numpy):
    agent = agent_for([3], epsilon=0, normalize=True)
    pin(agent.online, 5.0, 2 * np.log([1, 2, 7], dtype=np.float32))
    explorer = agent.explorer(agent.policy)
    explorer.stand_in, explorer.temperature = numpy_greedy(agent.policy) if in_numpy else None, 2.0
    states = np.zeros((20_000, 1), np.float32)
    choices = explorer.explore(states, None, 0, False, np.random.default_rng(0))[1]
    assert np.bincount(choices[:, 0]) / len(states) == pytest.approx([0.1, 0.2, 0.7], abs=0.01)


@pytest.mark.parametrize("double_q", [False, True])
@pytest.mark.parametrize(("branch_loss", "expected"), [(True, [1, 3]), (False, [2])])
def test_advantage_learning_takes_a_share_of_the_gap_from_the_target(
    branch_loss, expected, double_q
):
    agent = agent_for([2, 2], advantage_learning=0.5, branch_loss=branch_loss, double_q=double_q)
    pin(agent.target, 9.0, [0.0, 4.0, 1.0, 0.0])  # the taken bins are 4 and 0 below the best
    replay = replay_with(agent, [0, 0], 3.0, terminated=True)
    batch, _ = agent._with_weights(replay.sample(1, 1, np.random.default_rng(0)), START)
    assert batch.targets[0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("task", "least"), [(Copy, 4.5), (Masked, 28)])
def test_together_they_learn(tmp_path, task, least):
    run = quick_train(task, tmp_path, steps=4000, **SOFT)
    assert score(run, task()) > least


def test_they_are_the_default_for_many_joints():
    config = resolve({}, Traits(joints=8))
    assert (config.boltzmann, config.advantage_learning) == ((0.6, 0.15), 0.9)


@pytest.mark.parametrize(
    ("chosen", "joints"),
    [
        ({}, 7),
        ({"algo": "idq"}, 8),
        ({"preset": "paper"}, 8),
        ({"epsilon": (0.1, 0.02)}, 8),
        ({"noise": 0.2}, 8),
        ({"dataset": "log.csv", "algo": "bdq"}, 8),
    ],
)
def test_other_runs_explore_as_they_would_without_them(chosen, joints):
    config = resolve(chosen, Traits(joints=joints))
    assert (config.boltzmann, config.advantage_learning) == ((0, 0), 0)
    assert config.epsilon == resolve(chosen).epsilon
