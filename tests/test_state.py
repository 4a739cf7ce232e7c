"""Policies with state: the rules by hand, then in training, torch and the file."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import bdq
from bdq.export import export
from bdq.train import resume
from helpers import quick_train, score, spec_of
from toys import UNIT, Copy, Toy


def test_a_command_is_smoothed_and_then_limited():
    action = spaces.Tuple([spaces.Box(-4, 4, (2,)), spaces.Discrete(9)])
    rules = spec_of(UNIT, action, smoothing=0.75, max_change=[5, 0.5]).state_rules
    command = rules.command(np.float32([[4, 4, 8]]), np.float32([[-4, 0, 1]]))
    assert command[0].tolist() == pytest.approx([-2, 0.5, 8], abs=1e-5)


def test_the_memory_begins_with_the_neutral_action_and_no_change():
    rules = spec_of(spaces.Box(0, 99, (1,)), spaces.Box(20, 30, (1,)), history=3).state_rules
    state, memories = np.zeros((1, rules.size), np.float32), []
    for observation, action in (1, 21), (2, 22), (4, 23), (8, 24):
        memories.append(rules.memory(np.float32([[observation]]), state))
        state = rules.next_state(np.float32([[observation]]), memories[-1], np.float32([[action]]))
    expected = [[25, 25, 0, 0], [21, 25, 1, 0], [22, 21, 2, 1], [23, 22, 4, 2]]
    assert np.vstack(memories).tolist() == expected


def test_a_stored_memory_gives_back_a_state_that_leads_to_it():
    rules = spec_of(spaces.Tuple([UNIT, spaces.Discrete(5)]), UNIT, history=2).state_rules
    observation, state = np.float32([[0.5, 1, 3]]), np.float32([[0.25, -1, 0.75, -0.5, 4, 1]])
    assert np.array_equal(rules.state_behind(observation, rules.memory(observation, state)), state)


class Watched(Toy):
    """It fails if an action moves too far, and notes what it got."""

    def __init__(self):
        super().__init__(UNIT, spaces.Box(np.float32([-1, 100]), np.float32([1, 103])), length=7)

    def reset(self, **options):
        self.last = np.array([0, 101.5])
        return super().reset(**options)

    def reward(self, action):
        assert (np.abs(action - self.last) <= [0.1, 0.7]).all()
        self.last = action.astype(float)
        return float(action[0] * self.seen[0])


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_training_keeps_to_the_limit_and_stores_the_memory_that_the_policy_had(tmp_path, mode):
    make = (lambda: SyncVectorEnv([Watched] * 2, autoreset_mode=mode)) if mode else Watched
    learners = []
    settings = {"max_change": [0.1, 0.7], "smoothing": 0.3, "history": 2, "envs": 2}
    quick_train(make, tmp_path, callback=learners.append, **settings)
    windows = learners[0].replay.sample(200, 1, np.random.default_rng(0))
    now, after = windows.observations.numpy()  # observation, last action, change, last reward
    assert np.array_equal(after[:, 4:6], after[:, :2] - now[:, :2])
    assert np.array_equal(after[:, 6], windows.rewards[0])
    first = (now[:, 4:6] == 0).all(1)
    assert 0.05 < first.mean() < 0.25  # one step in 7
    assert (now[first, 2:4] == [0, 101.5]).all()
    assert not now[first, 6].any()


@pytest.mark.parametrize(
    "settings",
    [
        {"max_change": [0.1, 0.7]},
        {"max_change": [0.1, 0.7], "smoothing": 0.5, "history": 4, "workers": 1},
        {"max_change": 0.1, "history": 2, "algo": "ddpg"},
    ],
)
def test_torch_the_file_and_plain_onnxruntime_agree_over_episodes(tmp_path, settings):
    run = quick_train(Watched, tmp_path / "run", callback=lambda _: True, steps=900, **settings)
    file = export(resume(run, Watched, progress=False), tmp_path / "p.onnx")
    actors, session = [run.snapshot().actor(), bdq.load(file)], onnxruntime.InferenceSession(file)
    env, size = Watched(), session.get_inputs()[1].shape[1]
    for seed in range(20):
        observation, state, done = env.reset(seed=seed)[0], np.zeros((1, size), "f4"), False
        for actor in actors:
            actor.reset()
        while not done:
            inputs = {"observation": observation[None], "state": state}
            (plain,), state = session.run(["action", "next_state"], inputs)
            in_torch, loaded = (actor.act(observation) for actor in actors)
            assert np.array_equal(loaded, plain)
            assert in_torch == pytest.approx(plain, abs=1e-4)
            observation, _, _, done, _ = env.step(plain)


@pytest.fixture(scope="module")
def limited(folder):
    run = quick_train(Copy, folder / "limited", steps=3000, max_change=0.25, history=2)
    return bdq.load(export(run, folder / "limited.onnx"))


def test_a_command_starts_from_the_action_given_to_reset(limited):
    limited.reset(action=[-1, 1])
    assert limited.act([1, -1, 7]).tolist() == pytest.approx([-0.75, 0.75], abs=1e-5)
    with pytest.raises(bdq.InputError, match=r"observation\[0\] is not finite"):
        limited.act([np.nan, 0, 7])
    assert limited.act([1, -1, 7]).tolist() == pytest.approx([-0.5, 0.5], abs=1e-5)
    with pytest.raises(bdq.InputError, match=r"action\[1\] is outside"):
        limited.reset(action=[0, 3])


def test_each_row_of_a_batch_is_an_episode_of_its_own(limited):
    rows = np.float32([[1, 1, 7]] * 3)
    limited.reset()
    limited.act_batch(rows)
    limited.reset(rows=[False, True, False])
    limited.reset(action=[-1, -1], rows=[2])
    assert limited.act_batch(rows)[:, 0].tolist() == pytest.approx([0.5, 0.25, -0.75], abs=1e-5)
    with pytest.raises(bdq.InputError, match="state of 3 episodes"):
        limited.act(rows[0])


def test_the_state_is_in_the_contract_and_reset_is_harmless_without_one(limited, local):
    assert limited.spec.conflicts(local.spec) == ["state"]
    assert (limited.spec.to_dict()["format_version"], local.spec.to_dict()["format_version"]) == (
        2,
        1,
    )
    local.reset(action=[0, 0])
    assert local.state is None


def test_a_history_learns_what_one_observation_cannot_show(tmp_path):
    class Late(Copy):
        def observe(self):
            self.before = getattr(self, "signs", 0) * (self.time > 0)
            return super().observe()

        def reward(self, action):
            return float(np.mean(action * self.before))

    assert score(quick_train(Late, tmp_path, steps=6000, history=2), Late()) > 3.5  # of 4


@pytest.mark.parametrize(
    ("observation", "action", "settings", "message"),
    [
        (UNIT, spaces.Discrete(2), {"smoothing": 0.5}, "Box actions of floats"),
        (UNIT, UNIT, {"max_change": [1, 2, 3]}, "3 limits, and the action has 2"),
        (UNIT, UNIT, {"max_change": 0.1, "masked": True}, "bins that a mask forbids"),
        (spaces.Box(0, 255, (40, 40), np.uint8), UNIT, {"history": 2}, "not an image"),
        (UNIT, UNIT, {"privileged": ["mass"]}, "is not a Dict"),
        (spaces.Dict(mass=UNIT, x=UNIT), UNIT, {"privileged": ["mas"]}, "did you mean 'mass'"),
    ],
)
def test_what_cannot_be_honoured_is_refused(observation, action, settings, message):
    with pytest.raises(bdq.ConfigError, match=message):
        spec_of(observation, action, **settings)


class Windy(Copy):
    """A large part of the reward follows from a value that no sensor has."""

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict(gust=spaces.Discrete(2), signs=self.observation_space)

    def observe(self):
        return {"gust": self.np_random.integers(2), "signs": super().observe()}

    def reward(self, action):
        return super().reward(action) + 30 * (2 * self.seen["gust"] - 1)


@pytest.mark.parametrize("settings", [{}, {"history": 2, "workers": 1}])
def test_privileged_keys_explain_the_return_and_stay_out_of_the_file(tmp_path, settings):
    run = quick_train(Windy, tmp_path / "run", steps=6000, privileged=["gust"], **settings)
    assert run.metrics()[-1]["td_error"] < 1  # without the gust it would be 30
    policy = bdq.load(export(run, tmp_path / "p.onnx"))
    assert policy.spec.observation.size == len(policy.spec.seen_low) == 3
    assert (policy.act({"signs": [1, -1, 7]}) * [1, -1] > 0).all()
    policy.reset()
    assert (policy.act({"signs": [-1, 1, 7], "gust": np.nan}) * [-1, 1] > 0).all()
    with pytest.raises(bdq.InputError, match="extra key 'gusts'"):
        policy.act({"signs": [1, 1, 7], "gusts": 0})


@pytest.mark.parametrize("algo", ["bdq", "factored-pg", "ddpg"])
def test_with_a_history_q_learnings_value_reads_the_last_reward_and_no_action_does(tmp_path, algo):
    learners = []
    quick_train(Toy, tmp_path, algo=algo, history=2, callback=learners.append)
    agent, rows = learners[0].agent, torch.zeros(2, 7)
    rows[1, 6] = 1
    values = agent._state_values(agent._features(rows), None)
    assert (values[0] != values[1]).item() == (algo == "bdq")
    rows[1, 6] = torch.nan
    assert torch.equal(*agent.policy.choose(rows)[0])
