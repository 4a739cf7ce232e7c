"""Worked examples of the paper's five equations, and of what the fast recipe changes."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces

from bdq.train.agents import build_agent
from bdq.train.agents.optimizer import Optimizer
from bdq.train.agents.returns import lambda_returns, td_loss, td_priorities
from bdq.train.networks.policy import build_policy
from helpers import config_of, spec_of
from worked import SMALL, START, STATE, agent_for, figures_of, learn, pin, replay_with, target_of


def test_equation_1_a_branch_value_is_v_plus_its_centred_advantage():
    network = agent_for([3, 2]).online
    pin(network, 10.0, [1.0, 2.0, 6.0, -1.0, 3.0])
    q = network(torch.zeros(1, 1))[0]
    assert q[0].tolist() == pytest.approx([8, 9, 13])
    assert q[1, :2].tolist() == pytest.approx([8, 12])  # padding stays out of the mean


@pytest.mark.parametrize(("double_q", "expected"), [(True, 1 + 0.9 * 8.5), (False, 1 + 0.9 * 11.5)])
def test_equation_2_one_target_from_the_mean_over_branches(double_q, expected):
    agent = agent_for([2, 2], double_q=double_q)
    pin(agent.online, 0.0, [1.0, 0.0, 0.0, 1.0])  # chooses bins 0 and 1
    pin(agent.target, 10.0, [-2.0, 2.0, 1.0, -1.0])  # Q is [8, 12] and [11, 9]
    assert target_of(agent, replay_with(agent, [0, 0], 1.0)) == pytest.approx([expected])
    assert target_of(agent, replay_with(agent, [0, 0], 1.0, terminated=True)) == [1.0]


def test_equation_3_the_loss_is_the_weighted_mean_of_squared_branch_errors():
    values, targets = torch.tensor([[1.0, 5.0], [0.0, 2.0]]), torch.tensor([[2.0], [2.0]])
    loss = td_loss(values, targets, torch.tensor([1.0, 0.5]))
    assert loss.item() == pytest.approx(((1 + 9) / 2 + 0.5 * (4 + 0) / 2) / 2)


def test_equation_4_priorities_sum_absolute_errors():
    assert td_priorities(torch.tensor([[1.0, 3.0]]), torch.tensor([[2.0]])).tolist() == [2.0]


@pytest.mark.parametrize(("branch_loss", "loss", "error"), [(True, 5, 4), (False, 1, 1)])
def test_an_update_uses_equations_3_and_4(branch_loss, loss, error):
    agent = agent_for([2, 2], branch_loss=branch_loss)
    pin(agent.online, 2.0, [-1.0, 1.0, 3.0, -3.0])  # bins 0 and 0 are worth 1 and 5
    replay = replay_with(agent, [0, 0], 2.0, terminated=True)
    assert learn(agent, replay) == pytest.approx(loss)
    assert replay.state()["priorities"][0] == pytest.approx(error**0.6)


def test_equation_5_scales_the_trunks_gradient_and_not_the_heads():
    def gradients(scaled):
        network = agent_for([2, 2, 2], head_hidden=8, scale_trunk_gradient=scaled).online
        network(torch.tensor([[1.0], [-1.0]]))[:, :, 0].sum().backward()
        return network.trunk[0].weight.grad, network.heads.hidden.weight.grad

    (trunk, heads), (plain_trunk, plain_heads) = gradients(True), gradients(False)
    assert plain_trunk.abs().sum() > 0
    assert torch.equal(trunk, plain_trunk / 4)
    assert torch.equal(heads, plain_heads)


def test_the_target_network_is_copied_every_interval():
    agent = agent_for([2])
    replay = replay_with(agent, [0], 1.0)
    learn(agent, replay, done=998)
    assert not torch.equal(agent.target.heads.outputs.bias, agent.online.heads.outputs.bias)
    learn(agent, replay, done=999)
    assert torch.equal(agent.target.heads.outputs.bias, agent.online.heads.outputs.bias)


@pytest.mark.parametrize(("interval", "moves"), [(1, 32), (10, 3)])
def test_the_target_moves_once_a_round_as_far_as_its_polyak_steps_compound(interval, moves):
    agent = agent_for([2], target_rate=0.02, target_interval=interval, learning_rate=1e-12)
    pin(agent.online, 1.0, [0.0, 0.0])
    pin(agent.target, 0.0, [0.0, 0.0])
    figures_of(agent, replay_with(agent, [0], 1.0), updates=32)
    assert agent.target.heads.outputs.bias[0].item() == pytest.approx(1 - 0.98**moves)


@pytest.mark.parametrize(("step", "beta"), [(0, 0.4), (1_000_000, 0.7), (9_000_000, 1.0)])
def test_an_update_weights_each_error_by_its_importance(step, beta):
    agent = agent_for([2], priority_alpha=1, batch_size=200)
    pin(agent.online, 0.0, [0.0, 0.0])
    replay = replay_with(agent, [0], 0.0, terminated=True)  # row 0 has no error
    replay_with(agent, [0], 3.0, terminated=True, replay=replay)  # row 2 has an error of 3
    replay.prioritise(np.array([0, 2]), np.array([1.0, 4.0]))
    share = np.mean(replay.sample(200, 1, np.random.default_rng(0)).rows[0] == 2)
    figures = agent.learn(replay, 1, START._replace(step=step), np.random.default_rng(0))
    assert figures["loss"] == pytest.approx(share * (1 / 4) ** beta * 3**2, rel=1e-4)


def test_an_update_reports_its_values_errors_and_loss_terms_in_the_rewards_units():
    agent = agent_for([2], conservatism=0.5)
    pin(agent.online, 4.0, [0.0, 0.0])
    replay = replay_with(agent, [0], 5.0, terminated=True)
    figures = agent.learn(replay, 1, START._replace(reward_scale=2.0), np.random.default_rng(0))
    terms = {"td_loss": (10 - 4) ** 2, "conservative_loss": 0.5 * np.log(2)}
    assert figures == pytest.approx(
        {"loss": sum(terms.values()), **terms, "q_value": 4 / 2, "td_error": 6 / 2}
    )


@pytest.mark.parametrize(
    ("progress", "warming_up", "epsilon"),
    [(0, True, 1), (0, False, 0.6), (0.5, False, 0.4), (2, False, 0.2)],
)
def test_each_branch_takes_a_random_bin_as_often_as_epsilon_says(progress, warming_up, epsilon):
    agent = agent_for([4, 4], epsilon=(0.6, 0.2))
    pin(agent.online, 0.0, [1.0, 0.0, 0.0, 0.0] * 2)
    states, rng = np.zeros((20_000, 1), np.float32), np.random.default_rng(0)
    _, choices = agent.explorer(agent.policy).explore(states, None, progress, warming_up, rng)
    assert (choices != 0).mean(0) == pytest.approx([0.75 * epsilon] * 2, abs=0.01)
    assert (choices != 0).all(1).mean() == pytest.approx((0.75 * epsilon) ** 2, abs=0.01)


@pytest.mark.parametrize("max_norm", [0, 0.5])
def test_the_optimizer_is_adam_with_each_gradient_tensor_clipped_on_its_own(max_norm):
    torch.manual_seed(0)
    ours, inputs = torch.nn.Conv2d(3, 4, 2), torch.randn(20, 5, 6, 6, 3).movedim(-1, 2)
    theirs = copy.deepcopy(ours)
    optimizer = Optimizer(ours, max_norm, factor=0.1)
    reference = torch.optim.Adam(theirs.parameters(), lr=0.01)
    for number, x in enumerate(inputs):  # channels come last, and so they do in the gradient
        optimizer.step(number * ours(x).square().mean(), learning_rate=0.1)
        reference.zero_grad()
        (number * theirs(x).square().mean()).backward()
        for weight in theirs.parameters():
            torch.nn.utils.clip_grad_norm_(weight, max_norm or 1e9)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("double_q", [True, False])
def test_the_target_does_not_maximise_over_masked_bins(double_q):
    agent = agent_for([3], masked=True, double_q=double_q)
    for network in (agent.online, agent.target):
        pin(network, 103 / 3, [1.0, 100.0, 2.0])
    replay = replay_with(agent, [0], 0.0, next_mask=[1, 0, 1])
    assert target_of(agent, replay) == pytest.approx([1.8], abs=1e-4)
    replay = replay_with(agent, [0], 3.0, terminated=True, next_mask=[0, 0, 0])
    assert target_of(agent, replay) == [3.0]


def test_padding_never_wins_when_all_values_are_negative():
    agent = agent_for([11, 5, 1, 2], head_hidden=8)
    with torch.no_grad():
        agent.online.heads.value.bias.fill_(-100)
        agent.online.heads.advantages.bias.copy_(torch.arange(11.0))  # highest in the padding
    assert agent.policy(torch.zeros(1, 1))[0].tolist() == [[10, 4, 0, 1]]


def test_lambda_returns_blend_every_length_and_stop_at_an_episodes_end():
    rewards, values = np.array([1.0, 2, 0, 3, 0]), np.array([0.0, 10, 20, 30, 40])
    is_step = np.array([True, True, False, True, True])  # row 2 is a truncated episode's last
    returns = lambda_returns(rewards, np.full(5, 0.5), values, is_step, decay=0.5)
    assert returns[[0, 1, 3]].tolist() == [1 + 0.5 * (10 + 12) / 2, 2 + 0.5 * 20, 3 + 0.5 * 40]


def test_a_rounds_targets_are_lambda_returns():
    agent = agent_for([2], window=2, trace_decay=0.5, priority_alpha=0)
    pin(agent.target, 10.0, [0.0, 0.0])
    replay = replay_with(agent, [0], 2.0, replay=replay_with(agent, [0], 1.0))
    targets = agent._with_targets(replay.windows(np.array([0]), 2), START).targets
    assert targets[:2, 0].tolist() == pytest.approx([1 + 0.9 * (10 + 11) / 2, 2 + 0.9 * 10])


def test_observations_are_normalised_and_then_clipped():
    features = agent_for([2], normalize=True).policy.features
    features.fit(np.array([5.0]), np.array([2.0]))
    assert features(torch.tensor([[1.0], [999.0]])).tolist() == [[-2], [10]]


def test_a_box_branch_follows_the_line_through_its_knots_and_categories_do_not():
    actions = spaces.Tuple([spaces.Box(-1, 1, (1,)), spaces.Discrete(5)])
    network = agent_for(actions, knots=3).online
    pin(network, 0.0, [0.0] * 10, knots=[-2.0, 2.0, 0.0] * 2)
    assert network(torch.zeros(1, 1))[0, :, :5].tolist() == [
        pytest.approx([-2.2, -0.2, 1.8, 0.8, -0.2]),
        [0] * 5,
    ]


@pytest.mark.parametrize("second", [spaces.Box(-1, 1, (2,)), spaces.Discrete(9)])
def test_mixing_the_weights_of_the_heads_is_the_same_as_mixing_their_outputs(second):
    network = agent_for(spaces.Tuple([spaces.Box(-1, 1, (1,)), second]), knots=3).online
    states = torch.linspace(-2, 2, 20)[:, None]  # more rows than the trunk has units
    alone = torch.cat([network(state[None]) for state in states])
    torch.testing.assert_close(network(states), alone, rtol=1e-4, atol=1e-8)


def test_the_paper_preset_has_the_published_network():
    spec = spec_of(spaces.Box(-1, 1, (11,)), spaces.Box(-1, 1, (3,)), preset="paper")
    policy = build_policy(spec, config_of(preset="paper"))
    trunk, hidden = 12 * 512 + 513 * 256, 4 * 257 * 128
    assert sum(p.numel() for p in policy.parameters()) == trunk + hidden + 129 + 3 * 129 * 33
    assert spec.bins[0] == tuple(np.linspace(-1, 1, 33))


def test_the_paper_explores_with_noise_and_stores_the_nearest_bin():
    spec = spec_of(STATE, spaces.Box(-2, 2, (1,)), preset="paper")
    config = config_of(**SMALL)
    agent = build_agent(build_policy(spec, config), spec, config)
    pin(agent.online, 0.0, (-np.abs(np.arange(33.0) - 16)).tolist())
    states, rng = np.zeros((4000, 1), np.float32), np.random.default_rng(0)
    actions, choices = agent.explorer(agent.policy).explore(states, None, 0.0, False, rng)
    assert actions.std() == pytest.approx(0.4, rel=0.05)
    assert np.array_equal(choices, np.rint(actions * 8 + 16))
