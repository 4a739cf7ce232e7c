import json
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import bdq
from bdq.cli import main
from bdq.export import export
from bdq.serve.process import ServerProcess
from helpers import quick_train, spec_after_trial
from toys import Copy, Toy, random_space


class LowPass(gymnasium.Wrapper):
    def __init__(self, env, keep=0.5):
        super().__init__(env)
        self.keep, self.last = keep, 0

    def step(self, action):
        self.last = np.float32(self.keep * self.last + (1 - self.keep) * action)
        return self.env.step(self.last)


class InPlace(gymnasium.Wrapper):
    def step(self, action):
        action *= 0.5
        return self.env.step(action)


class Counting(gymnasium.Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        return self.env.step(action)


def reverse(env):
    return wrappers.TransformAction(env, lambda action: action[::-1], env.action_space)


def clip_far_out(env):
    return wrappers.TransformObservation(env, lambda x: x.clip(-50, 50), env.observation_space)


HARMLESS = [
    Counting,
    wrappers.RecordEpisodeStatistics,
    wrappers.OrderEnforcing,
    partial(wrappers.TimeLimit, max_episode_steps=4),
    partial(wrappers.TransformReward, func=lambda reward: 2 * reward),
    lambda env: wrappers.TransformObservation(env, lambda x: x, env.observation_space),
]
CHANGING = [
    wrappers.FlattenObservation,
    lambda env: wrappers.TimeAwareObservation(wrappers.TimeLimit(env, 9)),
    partial(wrappers.DelayObservation, delay=1),
    partial(wrappers.FrameStackObservation, stack_size=2),
    partial(wrappers.RepeatAction, num_repeats=2),
    partial(wrappers.StickyAction, repeat_action_probability=0.05),
]
FOR_A_BOX = [LowPass, InPlace, reverse, partial(wrappers.RescaleAction, min_action=0, max_action=4)]


@pytest.mark.parametrize("wrap", [*CHANGING[1:], *FOR_A_BOX, clip_far_out])
def test_a_wrapper_that_changes_anything_is_found_among_harmless_ones(wrap):
    (found,) = spec_after_trial(lambda: Counting(wrap(Counting(Copy())))).wrappers
    assert found.startswith(type(wrap(Copy())).__name__)


@pytest.mark.parametrize(
    "wrap",
    [
        *HARMLESS,
        partial(wrappers.DtypeObservation, dtype=np.float32),
        partial(wrappers.RescaleAction, min_action=-1, max_action=1),
    ],
)
def test_a_wrapper_that_changes_nothing_is_harmless(wrap):
    assert spec_after_trial(lambda: wrap(Copy())).wrappers == ()


def test_a_registered_task_may_be_made_of_wrappers(monkeypatch):
    spec = EnvSpec("Filtered-v0", lambda: LowPass(gymnasium.make("toys:Copy-v0")))
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert spec_after_trial(spec.id).wrappers == ()
    outer = spec_after_trial(lambda: LowPass(gymnasium.make(spec.id), 0.9))
    assert outer.wrappers == ("LowPass(keep=0.9)",)


@pytest.mark.parametrize("vector", [SyncVectorEnv, partial(AsyncVectorEnv, context="fork")])
def test_wrappers_are_found_inside_and_around_a_vector_environment(vector):
    def make():
        return wrappers.vector.RescaleAction(vector([lambda: LowPass(Copy())] * 2), 0, 1)

    assert spec_after_trial(make).wrappers == ("LowPass(keep=0.5)", "RescaleAction")


@pytest.mark.parametrize(
    "make",
    [
        lambda: Counting(wrappers.NormalizeObservation(Copy())),
        lambda: wrappers.NormalizeReward(Copy()),
        lambda: SyncVectorEnv([lambda: wrappers.NormalizeReward(Copy())]),
        lambda: wrappers.vector.NormalizeObservation(SyncVectorEnv([Copy])),
    ],
)
def test_a_normaliser_is_refused(make):
    with pytest.raises(bdq.ConfigError, match="remove the wrapper Normalize"):
        spec_after_trial(make)


def test_names_do_not_come_from_beneath_a_wrapper_that_changes_actions():
    assert spec_after_trial(lambda: Counting(gymnasium.make("Hopper-v5"))).joint_names
    assert spec_after_trial(lambda: reverse(gymnasium.make("Hopper-v5"))).joint_names is None


def test_a_wrapped_policy_is_never_taken_for_a_bare_one(
    tmp_path, copy_file, capsys, caplog, monkeypatch
):
    monkeypatch.setattr("bdq.cli.log_to_stderr", lambda: None)
    wrapper = {"name": "gymnasium.wrappers:StickyAction", "repeat_action_probability": 0.5}
    run, file = (
        quick_train("toys:Copy-v0", tmp_path / "run", wrappers=[wrapper]),
        tmp_path / "p.onnx",
    )
    assert "StickyAction" in caplog.text
    assert main(["export", str(run.path), "--out", str(file)]) == 1
    assert "--wrapped" in capsys.readouterr().err
    assert main(["export", str(run.path), "--out", str(file), "--wrapped"]) == 0
    capsys.readouterr()
    main(["inspect", str(file), "--json"])
    assert json.loads(capsys.readouterr().out)["wrappers"][0].startswith("StickyAction(")

    (tmp_path / "bare.toml").write_text('env = "toys:Copy-v0"')
    assert main(["eval", str(file), "--config", str(tmp_path / "bare.toml")]) == 1
    assert "trained through StickyAction" in capsys.readouterr().err
    assert main(["eval", str(file), "--config", str(run.config_file)]) == 0
    wrapped, bare = bdq.load(file).spec, bdq.load(copy_file).spec
    assert wrapped.conflicts(bare) == bare.conflicts(wrapped) == ["wrappers"]
    assert not wrapped.accepts(bare.contract)


class Recorded(Toy):
    def reward(self, action):
        self.steps.append((self.seen, action))
        return super().reward(action)


@pytest.mark.filterwarnings("ignore")
def test_any_stack_serves_what_the_bare_environment_got_or_is_refused(tmp_path):
    files, cases = [], []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        box = spaces.Box(-1, 1, (3,))
        observation_space, action_space = (
            random_space(rng, 1),
            [box, random_space(rng, 1)][seed % 2],
        )
        choices = HARMLESS * 3 + CHANGING + FOR_A_BOX * (action_space is box)
        stack = [choices[index] for index in rng.choice(len(choices), 3, replace=False)]
        stack = list(dict.fromkeys(stack))

        def make(stack=stack, both=(observation_space, action_space)):
            env = Recorded(*both)
            env.steps = []
            for wrap in stack:
                env = wrap(env)
            return env

        run = quick_train(make, tmp_path / str(seed), eval_episodes=0)
        try:
            files.append(export(run, tmp_path / f"{seed}.onnx"))
        except bdq.ConfigError:
            assert set(stack) - set(HARMLESS)
        else:
            cases.append((str(seed), run.snapshot().actor(), make()))
    assert 4 <= len(cases) <= 9

    with ServerProcess(*files) as server:
        for name, trained, env in cases:
            for seed in range(20):
                observation, ends = env.reset(seed=seed)[0], ()
                while not any(ends):
                    observation, _, *ends, _ = env.step(trained.act(observation))
            seen, got = zip(*env.unwrapped.steps, strict=True)
            with bdq.connect(server.address, 10, model=name) as served:
                rows = served.spec.action.flatten_batch
                assert np.array_equal(rows(served.act_batch(list(seen))), rows(list(got)))
