import numpy as np
import pytest

import bdq
from bdq.settings import read_toml
from bdq.train import train
from bdq.train.config import Traits, resolve
from bdq.train.config.algorithms import ALGORITHMS, ignored_by
from bdq.train.config.file import overridden, read_chosen
from bdq.train.sources.online import online_source
from helpers import config_of, quick_train
from toys import Copy


def test_flags_override_the_file_which_overrides_the_preset():
    stored = {"preset": "paper", "gamma": 0.5, "bins": 7, "steps": 9}
    config = resolve(overridden(stored, {"bins": 3, "seconds": 2}))
    assert (config.batch_size, config.gamma, config.bins) == (64, 0.5, 3)
    assert (config.steps, config.seconds) == (None, 2)


@pytest.fixture(scope="module")
def short_run(folder):
    return train("Reacher-v5", folder / "short", steps=16, gamma=0.99, threads=1, progress=False)


def test_a_runs_file_lists_every_setting_and_hands_on_only_the_chosen_ones(short_run):
    listed = read_toml(short_run.config_file)
    assert (listed["steps_per_update"], listed["trace_decay"], listed["bins"]) == (2, 0, 7)
    assert not listed.keys() & ignored_by("bdq")
    chosen = {"env": "Reacher-v5", "algo": "bdq", "steps": 16, "gamma": 0.99, "threads": 1}
    assert read_chosen(short_run.config_file) == chosen


def test_a_short_runs_file_with_a_long_budget_is_a_fresh_long_run(short_run, tmp_path):
    options = {"steps": 10**6, "progress": False, "callback": lambda x: x.counters.updates > 0}
    reused = train("Hopper-v5", tmp_path / "a", config=short_run.config_file, **options)
    fresh = train("Hopper-v5", tmp_path / "b", threads=1, **options)
    assert reused.snapshot().config == fresh.snapshot().config
    assert reused.metrics()[-1]["updates"] == fresh.metrics()[-1]["updates"]


def test_a_default_that_is_edited_in_a_runs_file_becomes_a_choice(short_run, tmp_path):
    text = short_run.config_file.read_text().replace("bins = 7", "bins = 9")
    (tmp_path / "edited.toml").write_text(text)
    assert read_chosen(tmp_path / "edited.toml")["bins"] == 9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo": "factored-pg", "target_rate": 0.5}, "target_rate .*factored-pg does not read"),
        ({"algo": "ddpg", "bins": 7}, "bins .*ddpg does not read"),
        ({"algo": "idq", "knots": 0}, "knots .*it is for bdq"),
        ({"algo": "ddpg", "dataset": "log-v0"}, "dataset .*bdq, idq, additive-q"),
        ({"edges": [[0, 1]]}, "edges .*it is for factored-pg"),
        ({"preset": "paper", "knots": 5}, "knots .*head_hidden is not 0"),
        ({"preset": "paper", "trace_decay": 0.5}, "trace_decay .*window of 1"),
        ({"dataset": "log-v0", "envs": 4}, "envs .*simulates nothing"),
        ({"dataset": "log-v0", "algo": "clone", "gamma": 0.9}, "gamma .*clone learns no values"),
        ({"dataset": "log-v0", "conservatism": 1, "temperature": 1}, "temperature .*for awr"),
        ({"reward": "score"}, "reward .*there is no dataset"),
        ({"algo": "clone"}, "learns from a log"),
        ({"priority_alpha": 0.5}, "set window to 1"),
    ],
)
def test_a_chosen_setting_that_would_be_ignored_is_refused(settings, message):
    with pytest.raises(bdq.ConfigError, match=message):
        resolve(settings)


def test_a_short_log_gets_fewer_updates():
    traits = (Traits(imitated_steps=steps) for steps in (100, 25_600, 10**6))
    assert [resolve({"dataset": "log-v0"}, each).steps for each in traits] == [2000, 4000, 10_000]


def test_a_log_gets_awr_unless_a_setting_asks_for_q_learning():
    assert resolve({"dataset": "log-v0"}).algo == "awr"
    config = resolve({"dataset": "log-v0", "conservatism": 0.5})
    assert (config.algo, config.bins) == ("bdq", 9)


@pytest.mark.parametrize(
    ("chosen", "traits", "replay"),
    [
        ({}, Traits(step_size=20), (1_000_000, 30_000)),
        ({}, Traits(step_size=128), (262_144, 30_000)),
        ({}, Traits(step_size=5_000), (100_000, 30_000)),
        ({"replay_size": 500}, Traits(), (500, 30_000)),
        ({}, Traits(images=True), (100_000, 0)),
        ({}, Traits(goals=True), (1_000_000, 0)),
        ({"algo": "ddpg"}, Traits(), (100_000, 0)),
        ({"preset": "paper", "priority_alpha": 0}, Traits(), (1_000_000, 0)),
    ],
)
def test_the_replay_is_long_where_it_favours_recent_steps_and_they_are_small(
    chosen, traits, replay
):
    config = resolve(chosen, traits)
    assert (config.replay_size, config.recent_steps) == replay


@pytest.mark.parametrize("algo", [name for name in ALGORITHMS if not ALGORITHMS[name].imitates])
def test_an_algorithm_reads_the_settings_that_it_declares(tmp_path, algo):
    """Each of its own settings changes what it learns, and it never looks at the others."""
    changes = {"bins": 3, "bin_power": 1, "replay_size": 16, "window": 2, "target_rate": 1}
    changes |= {"target_interval": 999, "noise": 0.9, "double_q": algo != "dueling-ddqn"}
    changes |= {"epsilon": (1, 1), "conservatism": 1, "head_hidden": 4, "knots": 0, "wires": 2}
    changes |= {"scale_trunk_gradient": True, "branch_loss": True, "edges": [(0, 1)]}
    changes |= {"recent_steps": 8}
    small = {"algo": algo, "gamma": 0.9, "rollout": 4, "envs": 4, "eval_episodes": 0}

    def learned(name, forced=(), **settings):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                "bdq.train.launch.resolve",
                lambda *given, **more: resolve(*given, **more).model_copy(update=dict(forced)),
            )
            run = quick_train(Copy, tmp_path / name, steps=200, **small, **settings)
        return [w.tolist() for w in run.snapshot().policy.network.parameters()]

    plain = learned("plain")
    for name in ALGORITHMS[algo].reads & changes.keys():
        assert learned(name, **{name: changes[name]}) != plain, name
    # Shared code reads these two: every agent has a replay, and Q-learning has the penalty.
    unread = ignored_by(algo) & changes.keys() - {"replay_size", "conservatism"}
    others = {name: changes[name] for name in unread}
    assert learned("others", others) == plain


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gama": 0.9}, "did you mean 'gamma'"),
        ({"algo": "bqd"}, "did you mean 'bdq'"),
        ({"gamma": 1.5}, "gamma = 1.5"),
        ({"seconds": float("nan")}, "finite"),
        ({"bins": 1}, "bins = 1"),
        ({"steps": 1, "seconds": 1}, "one budget"),
        ({"wrappers": [{}]}, "module:Class"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(bdq.ConfigError, match=message):
        config_of(**settings)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "réglages 1.toml"
    path.write_text('gamma = 0.5\n[env_args]\nname = "é"\n', encoding, newline=newline)
    assert read_toml(path) == {"gamma": 0.5, "env_args": {"name": "é"}}


def test_a_utf_16_file_is_named_as_such(tmp_path):
    (tmp_path / "a.toml").write_text("gamma = 0.5", "utf-16")
    with pytest.raises(bdq.ConfigError, match="not UTF-8"):
        read_toml(tmp_path / "a.toml")


@pytest.mark.parametrize(
    ("settings", "decay"),
    [
        ({}, 0),
        ({"max_episode_steps": 101}, 0.8),
        ({"trace_decay": 0.8}, 0.8),
        ({"algo": "factored-pg"}, 0.95),
    ],
)
def test_short_episodes_get_one_step_targets_unless_a_value_was_chosen(settings, decay):
    with online_source("Reacher-v5", resolve(settings)) as source:
        assert resolve(settings, source.traits).trace_decay == decay


def test_environment_arguments_may_be_tuples_infinite_or_from_numpy(tmp_path):
    arguments = {"healthy_z_range": (0.7, np.inf), "ctrl_cost_weight": np.float32(0.5)}
    run = quick_train("Hopper-v5", tmp_path, steps=16, env_args=arguments)
    stored = {"healthy_z_range": [0.7, np.inf], "ctrl_cost_weight": 0.5}
    assert run.snapshot().config.env_args == read_toml(run.config_file)["env_args"] == stored


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env_args": {"pay": None}}, "cannot store None"),
        ({"steps": True}, "steps = True: give a number"),
        ({"hidden": [True]}, "give a number"),
        ({"hidden": [8192] * 16}, "1,006,.* weights, too many for memory"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(tmp_path, settings, message):
    with pytest.raises(bdq.ConfigError, match=message):
        quick_train("toys:Copy-v0", tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_arguments_and_wrappers_reach_the_environment(tmp_path):
    wrapper = {"name": "gymnasium.wrappers:FrameStackObservation", "stack_size": 2}
    run = quick_train("toys:Copy-v0", tmp_path, env_args={"offset": 50}, wrappers=[wrapper])
    spec = run.snapshot().spec
    assert spec.observation.fields[0].shape == (2, 3)
    assert spec.seen_low[0] > 48
