import pytest

import bdq
from bdq.settings import read_toml
from bdq.train.config import Config
from bdq.train.sources.online import Task
from helpers import config_of, quick_train


def test_flags_override_the_file_which_overrides_the_preset():
    config = Config.resolve(
        {"preset": "paper", "gamma": 0.5, "bins": 7, "steps": 9}, {"bins": 3, "seconds": 2}
    )
    assert (config.batch_size, config.gamma, config.bins) == (64, 0.5, 3)
    assert (config.steps, config.seconds) == (None, 2)


def test_a_preset_is_not_silently_overridden_by_a_complete_file():
    with pytest.raises(bdq.ConfigError, match="preset 'fast'"):
        Config.resolve(config_of().model_dump(), {"preset": "paper"})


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
    assert Task("Reacher-v5", config_of(**settings)).config.trace_decay == decay


def test_arguments_and_wrappers_reach_the_environment(tmp_path):
    wrapper = {"name": "gymnasium.wrappers:FrameStackObservation", "stack_size": 2}
    run = quick_train("toys:Copy-v0", tmp_path, env_args={"offset": 50}, wrappers=[wrapper])
    spec = run.snapshot().spec
    assert spec.observation.fields[0].shape == (2, 3)
    assert spec.seen_low[0] > 48
