import json
import logging

import minari
import numpy as np
import pytest
import torch
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import bdq
from bdq.cli import main
from bdq.train import resume, train
from bdq.train.agents.returns import conservative_loss
from bdq.train.envs.recording import DatasetRecorder
from helpers import quick_train, spec_of
from toys import UNIT, Copy, Toy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
SMALL = {"hidden": [32], "batch_size": 64, "progress": False, "gamma": 0, "learning_rate": 1e-2}


@pytest.fixture(autouse=True)
def _own_datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "jeux de données"))
    monkeypatch.setattr("bdq.cli.log_to_stderr", lambda: None)


def log_of(change=lambda episode: None, action_space=UNIT):
    """Noisy actions from -0.5 up, in a task that pays for 0.5 and always loses."""
    rng, episodes = np.random.default_rng(0), []
    for number in range(20):
        actions = rng.uniform(-0.5, 1, (50, 2)).astype("f4")
        episode = {
            "observations": rng.uniform(-1, 1, (51, 2)).astype("f4"),
            "actions": actions if action_space is UNIT else rng.integers(2, size=50),
            "rewards": -1 - np.abs(actions - 0.5).sum(1),
            "terminations": np.zeros(50, bool),
            "truncations": np.arange(50) == 49,
        }
        if number == 7:
            change(episode)
        episodes.append(EpisodeBuffer(**episode))
    minari.create_dataset_from_buffers(
        "log-v0", episodes, observation_space=UNIT, action_space=action_space
    )
    return "log-v0"


def test_the_conservative_loss():
    values = torch.tensor([[[1.0, 3.0], [2.0, 2.0]]]).log()
    loss = conservative_loss(values, torch.tensor([[0, 1]]))
    assert loss.item() == pytest.approx((np.log(4) + np.log(2)) / 2)


def test_it_finds_the_best_logged_action_and_avoids_the_unlogged_one(tmp_path, caplog):
    caplog.set_level(logging.INFO, "bdq")
    settings = {"dataset": log_of(), "steps": 600, "bins": 5, "bin_power": 1, **SMALL}  # Q-learning
    run = train(out=tmp_path / "run", callback=lambda x: x.counters.step > 300, **settings)
    assert "bdq learns from 1000 logged steps" in caplog.text
    assert resume(run, progress=False).metrics()[-1]["updates"] == 600
    states = np.random.default_rng(1).uniform(-1, 1, (200, 2))
    assert (run.snapshot().actor().act_batch(states) == 0.5).mean() > 0.9


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda e: e.update(observations=e["observations"][:-1]), "50 observations, 50 actions"),
        (lambda e: e["observations"][3].fill(np.inf), r"row 3: observation\[0\] is not finite"),
        (lambda e: e["actions"][4].fill(np.nan), "action of step 4"),
        (lambda e: e["rewards"].put(5, np.nan), "reward of step 5"),
        (lambda e: e["terminations"].put(9, True), "several episodes"),
    ],
)
def test_a_bad_episode_is_named(tmp_path, change, cause):
    with pytest.raises(bdq.ConfigError, match=f"episode 7 of 'log-v0'.*{cause}"):
        train(out=tmp_path / "run", dataset=log_of(change))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda e: e["actions"].put(13, 45), r"action\[1\] in step 6 of episode 7 is 45, far out"),
        (lambda e: e["observations"].put(4, -30), r"tion\[0\] in step 2 of episode 7 is -30, far"),
    ],
)
def test_a_value_in_other_units_is_named(tmp_path, change, cause):
    with pytest.raises(bdq.ConfigError, match=cause):
        train(out=tmp_path / "run", dataset=log_of(change))


def test_held_out_episodes_and_bad_value_codes_never_reach_the_replay(tmp_path):
    dataset, learners = log_of(lambda e: e["observations"].put(18, -9999)), []
    train(out=tmp_path / "run", dataset=dataset, steps=1, callback=learners.append, **SMALL)
    stored = set(learners[0].replay.frames[:, 1].tolist())
    shares = [
        np.mean([x in stored for x in e.observations[:, 1].tolist()])
        for e in minari.load_dataset(dataset)
    ]
    assert sorted(shares) == [0, 50 / 51] + [1] * 18
    assert learners[0].replay.frames.min() >= -1


def test_a_policy_passes_from_a_simulator_to_a_log_and_back(tmp_path, copy_run, observations):
    assert main(["eval", str(copy_run.path), "--env", "toys:Copy-v0", "--record", "copy-v0"]) == 0
    settings = {"dataset": "copy-v0", "init": copy_run, "steps": 100, **SMALL}
    logged = train(out=tmp_path / "logged", **settings)
    online = quick_train(Copy, tmp_path / "online", init=logged, steps=16)
    expected = copy_run.snapshot().actor().act_batch(observations)
    for run, algo in (logged, "awr"), (online, "bdq"):
        assert run.snapshot().config.algo == algo
        assert np.isclose(run.snapshot().actor().act_batch(observations), expected).mean() > 0.9


def test_a_nested_action_with_categories_and_whole_numbers_is_cloned(tmp_path):
    sides = np.random.default_rng(0).uniform(-1, 1, (401, 2)).astype("f4")
    x = sides[:-1, :1]
    parts = {"gear": spaces.Discrete(40, start=-3), "rpm": spaces.Box(0, 5000, (1,), np.int64)}
    actions = {"gear": np.where(x[:, 0] > 0, 30, -2), "rpm": np.int64(1000 + 500 * x)}
    episode = EpisodeBuffer(None, None, None, sides, actions, *np.zeros((3, 400)))
    minari.create_dataset_from_buffers(
        "log-v0", [episode], observation_space=UNIT, action_space=spaces.Dict(parts)
    )
    settings = {"algo": "clone", "steps": 200, **SMALL, "gamma": None}
    policy = train(out=tmp_path / "run", dataset="log-v0", **settings).snapshot().actor()
    action = policy.act([0.5, 0])
    assert (action["gear"], action["rpm"][0]) == (30, pytest.approx(1250, abs=25))


def test_a_slight_overshoot_and_one_bad_value_code_change_nothing_that_matters(tmp_path):
    def change(episode):
        episode["actions"][3], episode["observations"][9, 0] = 1.05, -9999

    run = train(out=tmp_path / "run", dataset=log_of(change), steps=1, **SMALL)
    assert -1 <= min(run.spec().seen_low) < -0.99
    assert run.snapshot().policy.features.scale.tolist() == pytest.approx([3**0.5] * 2, rel=0.05)


def test_a_key_that_a_dataset_cannot_hold_is_refused_before_any_episode(tmp_path):
    with pytest.raises(bdq.ConfigError, match=r"observation\['arm/angle'\]"):
        DatasetRecorder(Toy(spaces.Dict({"arm/angle": UNIT})), "log-v0", spec_of(UNIT, UNIT))


def test_a_discrete_action_is_never_snapped(tmp_path):
    dataset = log_of(lambda episode: episode["actions"].put(2, 5), spaces.Discrete(2))
    with pytest.raises(bdq.ConfigError, match="step 2 is not in the action space"):
        train(out=tmp_path / "run", dataset=dataset)


def test_a_recorded_masked_evaluation_can_be_learned_from(tmp_path, masked_file, capsys):
    command = [
        "eval",
        str(masked_file),
        "--env",
        "toys:Masked-v0",
        "--record",
        "team/log-v0",
        "--json",
    ]
    assert main(command) == 0
    returns = json.loads(capsys.readouterr().out)["returns"]
    assert [episode.rewards.sum() for episode in minari.load_dataset("team/log-v0")] == returns
    assert main(command) == 1
    assert "already exists" in capsys.readouterr().err
    run = train(out=tmp_path / "run", dataset="team/log-v0", steps=40, bins=5, **SMALL)
    assert run.snapshot().spec.contract == bdq.load(masked_file).spec.contract


def test_fine_tuning_starts_from_the_earlier_policy(tmp_path, copy_run, observations):
    run = train(Copy, tmp_path / "tuned", init=copy_run, steps=200, progress=False)
    assert run.metrics()[-1]["return"] > 3  # it acts on what it knows from the first step
    tuned, earlier = run.snapshot().actor(), copy_run.snapshot().actor()
    assert (tuned.act_batch(observations) == earlier.act_batch(observations)).mean() > 0.99
    with pytest.raises(bdq.ConfigError, match="observation, action, bins differ"):
        quick_train("CartPole-v1", tmp_path / "other", init=copy_run)
    with pytest.raises(bdq.ConfigError, match="the values of normalize differ"):
        quick_train(Copy, tmp_path / "other", init=copy_run, normalize=False)
