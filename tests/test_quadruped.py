"""The quadruped example, and the scoring of the benchmark that uses it."""

import pkgutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import bdq
from bdq.export import export
from bdq.serve.process import ServerProcess
from bdq.train.config.file import read_settings
from bdq.train.envs.vector import EnvGroup
from bdq.train.evaluate import evaluate
from benchmarks.peers import robot_tasks  # it puts the example on the path
from helpers import quick_train

CONFIG = Path(__file__).parent.parent / "examples/quadruped/train.toml"
SETTINGS = read_settings(CONFIG)
STAND = np.zeros(12)


def robot(**env_args):
    env = robot_tasks.make(robot_tasks.QUADRUPED, **env_args)
    env.reset(seed=0)
    return env


def after_standing(env):
    """The observation and the reward after two seconds."""
    return [env.step(STAND) for _ in range(100)][-1][:2]


@pytest.fixture(scope="module")
def file(folder):
    run = quick_train(None, folder / "quadruped", config=CONFIG, envs=2, eval_episodes=0)
    return export(run, folder / "quadruped.onnx")


def test_standing_pays_only_when_it_is_asked_for():
    assert after_standing(robot(command=[0, 0, 0]))[1] > 3.9 * 0.02
    assert after_standing(robot(command=[1, 0, 0.5]))[1] < 1 * 0.02


def test_a_payload_weighs_the_robot_down():
    light, heavy = robot(payload=0), robot(payload=5)
    after_standing(light), after_standing(heavy)
    assert heavy.unwrapped.data.qpos[2] < light.unwrapped.data.qpos[2] - 0.005


def test_the_feet_meet_the_floor_with_the_given_friction():
    after_standing(env := robot(friction=0.25))
    assert env.unwrapped.data.contact.friction[:, 0].tolist() == [0.25] * 4


@pytest.mark.parametrize("delay", [0, 2])
def test_a_target_arrives_after_the_delay(delay):
    env, applied = robot(delay=delay), []
    for _ in range(3):
        env.step(STAND + 0.1)
        applied.append(env.unwrapped.data.ctrl[0])
    assert applied == [0] * delay + [0.1] * (3 - delay)


def test_a_fall_ends_the_episode():
    env = robot()
    assert any(env.step(np.tile([0.5, -0.5, -0.5], 4))[2] for _ in range(200))


def test_the_file_has_names_and_only_what_a_real_robot_senses(file):
    spec = bdq.load(file).spec
    assert [field.path[0] for field in spec.privileged] == SETTINGS["privileged"]
    assert robot_tasks.PRIVILEGED[robot_tasks.QUADRUPED] == SETTINGS["privileged"]
    assert (spec.control_period, spec.joint_names[2]) == (0.02, "front_left_knee")
    assert spec.observation_names[8] == "front_left_knee_angle"


def test_the_benchmark_scores_as_bdq_eval_does(file):
    policy, seed = bdq.load(file), robot_tasks.SCORING_SEED
    ours = robot_tasks.play(robot_tasks.QUADRUPED, lambda: policy.act_batch, 2)
    result = evaluate(policy, EnvGroup([robot(), robot()], policy.spec), 2, seed)
    expected = result.mean_return, result.p99_jump, result.chatter, result.terminated / 2
    figures = [ours[name] for name in ("return", "p99_step", "chatter", "falls")]
    assert figures == pytest.approx(expected, abs=1e-3)


class LosesTheServer(gymnasium.Wrapper):
    """Notes its targets, and stops the server after a few. It cannot fall, trained or not."""

    def __init__(self, server):
        super().__init__(robot())
        self.server, self.targets = server, []

    def reset(self, **options):
        observation, info = super().reset(**options)
        observation["angles"][:] = 0.45  # far from where a command would start by itself
        self.targets.append(observation["angles"])
        return observation, info

    def step(self, action):
        self.targets.append(action)
        if len(self.targets) == 10:
            self.server.stop()
        return super().step(STAND)


def test_the_controller_starts_from_the_pose_and_stands_when_the_server_goes(file):
    control = pkgutil.resolve_name("control:control")
    with ServerProcess(file) as server:
        env = LosesTheServer(server)
        with pytest.raises(SystemExit, match="the server is gone"):
            control(server.address, env, seconds=10)
    assert np.abs(np.diff(env.targets, axis=0)).max() <= SETTINGS["max_change"]
    assert not env.targets[-1].any()
