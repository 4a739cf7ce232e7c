"""For each algorithm beside BDQ: a worked update. For all: learn, resume, export and serve."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import bdq
from bdq.export import export
from bdq.serve.process import ServerProcess
from bdq.train import resume
from bdq.train.agents.returns import clipped_objective
from bdq.train.config.algorithms import ALGORITHMS
from bdq.train.envs.vector import EnvGroup
from bdq.train.evaluate import evaluate
from helpers import config_of, needs_a_gpu, quick_train
from toys import Copy, Masked, Spot, Toy
from worked import agent_for, fix, learn, replay_with, target_of

LINE = spaces.Box(-2, 2, (1,))
UNPUBLISHED = {"preset": "fast", "window": 1}
BINNED = ["idq", "dueling-ddqn", "additive-q", "factored-pg"]
ONLINE = [name for name, algorithm in ALGORITHMS.items() if not algorithm.imitates]


def settings_for(algo):
    return {"algo": algo, **({"rollout": 16, "warmup": 0} if algo == "factored-pg" else {})}


def test_idq_gives_each_branch_its_own_target_and_its_own_weights():
    agent = agent_for([2, 2], algo="idq")
    for network in (agent.online, agent.target):
        fix(network.values, [10.0, 20.0])
        fix(network.advantages, [-1.0, 1.0, 3.0, -3.0])  # Q is [9, 11] and [23, 17]
    replay = replay_with(agent, [0, 0], 1.0)
    assert target_of(agent, replay) == pytest.approx([1 + 0.9 * 11, 1 + 0.9 * 23])
    assert learn(agent, replay) == pytest.approx(((10.9 - 9) ** 2 + (21.7 - 23) ** 2) / 2, 1e-4)

    network = agent_for([2, 2], algo="idq", head_hidden=8, hidden=[16]).online
    network(torch.ones(1, 1))[0, 0, 1].backward()
    assert all(w.grad[0].any() and not w.grad[1].any() for w in network.parameters())


def test_dueling_ddqn_values_each_joint_action():
    agent = agent_for([2, 3], masked=True, algo="dueling-ddqn")
    fix(agent.online.state_value, [10.0])
    fix(agent.online.advantages, [0.0, 1, 9, 3, 5, 0])  # Q is 7 more; (1, 1) is second best
    fix(agent.target.state_value, [20.0])
    fix(agent.target.advantages, [6.0, 0, 0, 0, 0, 0])
    mask = [1, 1, 1, 1, 0]
    assert agent.policy(torch.zeros(1, 1), torch.tensor([mask]) > 0)[1].tolist() == [[1, 1]]
    replay = replay_with(agent, [1, 0], 1.0, next_mask=mask)
    assert learn(agent, replay) == pytest.approx((1 + 0.9 * 19 - 10) ** 2)


@pytest.mark.parametrize("head_hidden", [0, 8])
def test_dueling_ddqn_values_one_choice_as_it_does_among_all(head_hidden):
    network = agent_for([2, 3], algo="dueling-ddqn", head_hidden=head_hidden).online
    features, choices = torch.tensor([[1.0], [-2.0]]), torch.tensor([[1, 0], [0, 2]])
    among_all = network.value(network(features), choices)
    assert torch.allclose(network.value_at(features, choices), among_all, atol=1e-7)


def test_dueling_ddqn_refuses_with_the_count():
    with pytest.raises(bdq.ConfigError, match="1,000,000,000,000,000,000,000 outputs"):
        agent_for([10] * 21, algo="dueling-ddqn")


def test_additive_q_has_one_error_on_the_sum():
    agent = agent_for([2, 2], algo="additive-q", **UNPUBLISHED)
    fix(agent.online.head, [1.0, 2.0, 3.0, 4.0])
    fix(agent.target.head, [5.0, 1.0, 2.0, 5.0])
    assert learn(agent, replay_with(agent, [1, 0], 1.0)) == pytest.approx((1 + 0.9 * 10 - 5) ** 2)


def test_wire_fitting_interpolates_between_its_wires():
    agent = agent_for(LINE, algo="wire-fit", wires=2, **UNPUBLISHED)
    fix(agent.online.state_value, [0.0])
    fix(agent.online.wires, [3.0, np.arctanh(0.5), 1.0, np.arctanh(-0.5)])
    assert agent.policy(torch.zeros(1, 1))[0].item() == pytest.approx(1.0)
    best, other = 1 / (0.25 + 1e-3), 1 / (0.25 + 0.1 * 2 + 1e-3)
    value = (3 * best + 1 * other) / (best + other)
    assert learn(agent, replay_with(agent, [0.0], 5.0, True)) == pytest.approx((5 - value) ** 2)


def test_ddpg_bootstraps_from_its_target_actor_and_climbs_its_critic():
    agent = agent_for(LINE, algo="ddpg", hidden=[1])
    for critic, slope in ((agent.critic, 1.0), (agent.target_critic, 4.0)):
        fix(critic.layers[0], [2.0])
        fix(critic.head, [0.0])
        critic.layers[0].weight.data[0, 1] = 1
        critic.head.weight.data.fill_(slope)  # Q is slope * (choice + 2)
    fix(agent.target_actor.head, [np.arctanh(0.5)])
    fix(agent.policy.network.head, [0.0])
    assert learn(agent, replay_with(agent, [-1.0], 1.0)) == pytest.approx((1 + 0.9 * 10 - 1) ** 2)
    assert agent.policy.network.head.bias.item() == pytest.approx(1e-4, rel=0.01)  # one Adam step
    moved = 0.999 * np.arctanh(0.5) + 0.001 * 1e-4
    assert agent.target_actor.head.bias.item() == pytest.approx(moved, rel=1e-5)
    assert agent.target_critic.head.weight.item() == pytest.approx(0.999 * 4 + 0.001, rel=1e-5)


def test_the_policy_gradient_sums_log_probabilities_and_clips_its_objective():
    agent = agent_for([2, 3], algo="factored-pg", preset="fast")
    fix(agent.policy.network.head, np.log([1, 3, 1, 1, 2]))
    chance = agent.log_prob(torch.zeros(1, 1), None, torch.tensor([[1, 2]])).exp()
    assert chance.item() == pytest.approx(3 / 4 * 2 / 4)
    ratios, advantages = torch.tensor([1.5, 1.5, 0.5]), torch.tensor([2.0, -2.0, -1.0])
    objective = clipped_objective(ratios.log(), advantages, 0.2)
    assert objective.item() == pytest.approx((1.2 * 2 - 1.5 * 2 - 0.8) / 3)


def test_the_policy_gradient_centres_its_advantages():
    """One step is its own baseline, so however much it paid, the policy learns nothing from it."""
    agent = agent_for([2], algo="factored-pg", preset="fast")
    before = agent.policy.network.head.bias.tolist()
    learn(agent, replay_with(agent, [1], 5.0, terminated=True))
    assert agent.policy.network.head.bias.tolist() == before


def test_only_a_parent_edge_can_make_two_random_joints_agree(tmp_path):
    """Two joints must agree, on a side that cannot be foreseen. The best pays 1 a step."""

    class Agree(Toy):
        def __init__(self):
            super().__init__(spaces.Discrete(1), spaces.MultiDiscrete([2, 2]), length=1)
            self.habit = 0.5

        def reward(self, action):
            self.habit += 0.02 * (action[0] - self.habit)
            expected = self.habit if action[0] else 1 - self.habit
            return 2 * (1 - expected) if action[0] == action[1] else 0.0

    def chances(edges):
        learners = []
        settings = settings_for("factored-pg") | {"edges": edges, "envs": 4, "rollout": 64}
        quick_train(Agree, tmp_path / str(edges), steps=8000, callback=learners.append, **settings)
        pairs = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]])
        return learners[0].agent.log_prob(torch.ones(4, 1), None, pairs).exp().tolist()

    def pay(p):
        side = p[2] + p[3]
        return 2 * (p[0] * side + p[3] * (1 - side))

    assert pay(chances([])) <= 0.5 + 1e-6  # no product of two coins does better
    assert pay(chances([[0, 1]])) > 0.9


def test_a_cycle_or_an_unknown_branch_is_refused():
    with pytest.raises(bdq.ConfigError, match="cycle"):
        config_of(algo="factored-pg", edges=[[0, 1], [1, 2], [2, 0]])
    with pytest.raises(bdq.ConfigError, match="branch 2"):
        agent_for([2, 2], algo="factored-pg", preset="fast", edges=[[2, 0]])


@pytest.mark.parametrize("algo", ["ddpg", "wire-fit"])
def test_continuous_algorithms_say_what_they_cannot_do(algo):
    with pytest.raises(bdq.ConfigError, match="cannot honour action masks"):
        agent_for(LINE, masked=True, algo=algo, preset="fast")
    with pytest.raises(bdq.ConfigError, match="needs continuous actions"):
        agent_for([2], algo=algo, preset="fast")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_a_gpu)])
@pytest.mark.parametrize("algo", ONLINE)
def test_it_learns_across_a_resume_and_acts_the_same_over_grpc(
    tmp_path, observations, algo, device
):
    settings = settings_for(algo) | ({"edges": [[1, 0]]} if algo == "factored-pg" else {})
    settings["device"] = device
    run = quick_train(
        Copy, tmp_path / "run", steps=5000, callback=lambda x: x.counters.step > 2000, **settings
    )
    actor = resume(run, Copy, progress=False).snapshot().actor()
    with (
        ServerProcess(export(run, tmp_path / "p.onnx")) as server,
        bdq.connect(server.address, 10) as policy,
    ):
        assert evaluate(policy, EnvGroup([Copy()], policy.spec), 10, 0).mean_return > 4
        assert policy.act_batch(observations) == pytest.approx(
            actor.act_batch(observations), abs=1e-4
        )
        with pytest.raises(bdq.InputError, match="not finite"):
            policy.act([np.inf, 0, 7])


@pytest.mark.parametrize("algo", BINNED)
def test_it_honours_masks_in_training_and_in_the_graph(tmp_path, algo):
    settings = settings_for(algo) | ({"edges": [[0, 1]]} if algo == "factored-pg" else {})
    policy = bdq.load(export(quick_train(Masked, tmp_path / "r", **settings), tmp_path / "p.onnx"))
    assert evaluate(policy, EnvGroup([Masked()], policy.spec), 20, 0).lengths == [5] * 20


@pytest.mark.parametrize("algo", ONLINE)
def test_it_takes_pixels(tmp_path, algo):
    run = quick_train(
        Spot, tmp_path, steps=300, batch_size=8, eval_episodes=1, **settings_for(algo)
    )
    assert run.metrics()[-1]["loss"] > 0


def test_pixels_are_learned_and_stay_uint8_in_the_graph_and_on_the_wire(tmp_path):
    settings = {"algo": "additive-q", "bins": 2, "learning_rate": 1e-3, "batch_size": 32}
    path = export(quick_train(Spot, tmp_path / "run", steps=1500, **settings), tmp_path / "p.onnx")
    (tensor,) = bdq.load(path)._session.get_inputs()
    assert (tensor.type, tensor.shape) == ("tensor(uint8)", ["batch", 36, 40, 3])
    with ServerProcess(path) as server, bdq.connect(server.address, 10) as policy:
        assert evaluate(policy, EnvGroup([Spot()], policy.spec), 5, 0).mean_return == 5
        with pytest.raises(bdq.InputError, match="must be uint8"):
            policy.act(np.zeros((36, 40, 3)))
