import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import RepeatAction, TimeLimit

import bdq
from bdq.train.evaluate import evaluate_on
from helpers import config_of, quick_train, score, spec_after_trial
from toys import UNIT, Copy, Masked, Spoiled, Toy


def toy_with(**methods):
    return type("Odd", (Toy,), methods)


class NoWayOut(Masked):
    def info(self):
        info = super().info()
        info["action_mask"][:4] *= self.time < 2
        return info


class NoFinalObservation(SyncVectorEnv):
    def step(self, actions):
        return *super().step(actions)[:4], {}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Toy(UNIT, spaces.Box(-np.inf, np.inf, (1,))), "unbounded"),
        (toy_with(observe=lambda _: np.zeros(3)), r"has shape \(3,\), expected \(2,\)"),
        (lambda: Spoiled("observation", 1), "not finite"),
        (lambda: Spoiled("reward", 1), "not finite"),
        (
            toy_with(
                observe=lambda _: np.zeros(2), length=property(lambda _: np.inf, lambda *_: 0)
            ),
            "no time limit",
        ),
        (NoWayOut, r"forbids every bin of action\[0\]"),
        ("Hoper-v5", "Hopper"),
        (Toy(), "function that makes it"),
        (toy_with(reward=lambda *_: np.zeros(3)), r"reward must be one number.*\(3,\).*VectorEnv"),
        (toy_with(reward=lambda *_: None), "reward must be one number"),
        (toy_with(reset=lambda *_, **__: np.zeros(2)), r"reset must return \(observation, info\)"),
        (toy_with(step=lambda *_: (np.zeros(2), 0.0, False, {})), "step must return five values"),
        (
            lambda: TimeLimit(toy_with(step=lambda *_: (np.zeros(2), 0, False, {}))(), 9),
            "five values",
        ),
        (lambda: NoFinalObservation([Toy], autoreset_mode="SameStep"), "final_obs.*next-step"),
        (lambda: Copy(offset=1.7e9, scale=10), r"observation\[0\] stays .*subtract 1699999\d+"),
        (lambda: Copy(offset=151.2093, scale=1e-6), "subtract 151.209"),
        (lambda: SyncVectorEnv([lambda: Copy(offset=1e12)] * 2), "subtract 9999"),
        (lambda: Toy(spaces.Box(2**31, 2**31 + 50, (1,), np.int64)), "subtract 2147483648"),
    ],
)
def test_the_check_names_what_is_wrong_before_a_folder_is_made(tmp_path, make, message):
    with pytest.raises(bdq.ConfigError, match=message) as caught:
        quick_train(make, tmp_path / "run")
    assert ", line " not in str(caught.value)  # of ours, in place of a cause
    assert not (tmp_path / "run").exists()


def test_a_value_that_is_slow_to_start_moving_is_not_refused():
    def observe(self):
        return np.array([293.15 + 1e-7 * self.time * (1 if self.time < 200 else 1e4)])

    space = spaces.Box(0, 500, (1,), np.float64)
    assert spec_after_trial(lambda: toy_with(observe=observe)(space, length=500)).observation.size


def test_a_reward_may_be_now_a_float_and_now_an_array_of_one(tmp_path):
    class Mixed(Copy):
        def reward(self, action):
            reward = super().reward(action)
            return np.array([reward]) if reward > 0 else reward

    assert score(quick_train(Mixed, tmp_path, steps=4000), Copy()) > 4.5


def test_instances_may_share_their_observation_and_their_reward(tmp_path):
    class Shared(Copy):
        buffer = np.zeros(4)

        def observe(self):
            self.buffer[:3] = super().observe()
            return self.buffer[:3]

        def reward(self, action):
            self.buffer[3] = super().reward(action)
            return self.buffer[3:]

    assert score(quick_train(Shared, tmp_path, steps=4000), Copy()) > 4.5


def test_a_time_limit_takes_the_place_of_the_factorys_own(tmp_path):
    def make():
        return TimeLimit(toy_with(reward=lambda *_: 1.0)(length=99), 3)

    assert quick_train(make, tmp_path, max_episode_steps=8).metrics()[-1]["eval_return"] == 8


@pytest.mark.parametrize(
    ("ready", "settings"),
    [
        (True, {"wrappers": [{"name": "gymnasium.wrappers:ClipAction"}]}),
        (True, {"env_args": {"pay": 2}}),
        (True, {"max_episode_steps": 3}),
        (False, {"max_episode_steps": 3}),
    ],
)
def test_a_vector_environment_refuses_what_it_cannot_take(ready, settings):
    env = SyncVectorEnv([Copy] * 2)
    with pytest.raises(bdq.ConfigError, match=f"cannot take {next(iter(settings))}"):
        spec_after_trial(env if ready else lambda: env, **settings)


def test_names_follow_ctrl_and_the_period_follows_the_wrappers():
    def twice():
        return gymnasium.wrappers.RepeatAction(gymnasium.make("Ant-v5"), 2)

    spec = spec_after_trial(twice)
    assert spec.joint_names[:3] == ("hip_4", "ankle_4", "hip_1")  # the joints begin with hip_1
    assert spec.control_period == 0.1


def test_any_environments_dt_and_names_join_the_contract_unless_a_wrapper_falsifies_them():
    named = toy_with(dt=np.float64(0.02), observation_names=["x", "y"])
    spec = spec_after_trial(named)
    assert (spec.control_period, spec.observation_names) == (0.02, ("x", "y"))
    assert spec_after_trial(lambda: RepeatAction(named(), 2)).control_period is None
    given = spec_after_trial(named, observation_names=["y", "x"], control_period=0.5)
    assert spec.conflicts(given) == ["control period", "observation names"]
    centimetres = spec_after_trial(lambda: named(spaces.Box(-100, 100, (2,))))
    assert spec.conflicts(centimetres) == ["observation bounds"]
    with pytest.raises(bdq.ConfigError, match="joint_names has 1 names, and the action has 2"):
        spec_after_trial(named, joint_names=["knee"])


def test_a_robot_with_its_joints_in_another_order_is_refused(tmp_path, monkeypatch):
    ours = toy_with(joint_names=np.array(["hip", "knee"]))
    theirs = toy_with(joint_names=["knee", "hip"])
    run = quick_train(ours, tmp_path / "a")
    assert run.spec().joint_names == ("hip", "knee")
    with pytest.raises(bdq.ConfigError, match="joint names differ"):
        quick_train(theirs, tmp_path / "b", init=run)
    monkeypatch.setitem(
        gymnasium.registry, "B-v0", gymnasium.envs.registration.EnvSpec("B-v0", theirs)
    )
    with pytest.raises(bdq.ContractError, match=r"joint names \('knee', 'hip'\)"):
        evaluate_on(run.snapshot().actor(), config_of(env="B-v0"), 1, 0)
