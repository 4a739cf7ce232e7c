"""From a server's recording back to a policy."""

import importlib
import json
from pathlib import Path

import numpy as np
import pytest

import bdq
from bdq.cli import main
from bdq.recordings import read_recording
from bdq.train import train
from bdq.train.checkpoint.run_dir import Run
from bdq.train.config import resolve
from bdq.train.sources.logs import read_log

SMALL = {"hidden": [16], "batch_size": 32, "threads": 1, "progress": False}


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """The folder that the example leaves, here for a policy with state."""
    folder = tmp_path_factory.mktemp("plant") / "run"
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[3] / "examples" / "plant")
        misses = importlib.import_module("retrain").main(folder, 30, 2, max_change=5, **SMALL)
    assert misses == 0
    return folder


def test_the_example_retrains_and_reloads_a_policy_with_the_live_contract(plant):
    first, served = Run(plant / "from-table").spec(), bdq.load(plant / "policy.onnx").spec
    assert served.provenance["dataset"] == "recording"
    assert served.contract == first.contract
    assert (served.joint_names, served.control_period) == (("P1", "P2"), 5)


def test_a_recording_gives_a_new_run_its_contract_and_refuses_another(plant, tmp_path):
    settings = {"dataset": plant / "recording", "steps": 1, **SMALL}
    run = train(out=tmp_path / "run", algo="clone", **settings)
    assert run.spec().contract == Run(plant / "from-table").spec().contract
    assert run.snapshot().config.max_change == [5, 5]
    with pytest.raises(bdq.ContractError, match=r"would differ .*: state"):
        train(out=tmp_path / "other", history=3, **settings)
    with pytest.raises(bdq.ConfigError, match="not a table, so reward would be ignored"):
        train(out=tmp_path / "other", reward="score", **settings)


def test_each_reward_stays_with_its_action(plant):
    log = read_log(resolve({"dataset": plant / "recording"}))
    after = log.observations[1:41]
    errors = np.abs(after[:, :2] - after[:, 4:]).mean(1)
    assert -log.rewards[:40] == pytest.approx(errors, abs=0.03)  # the sensors' noise


def test_a_termination_stays_with_its_action(plant, monkeypatch):
    spec, (first, second, *_) = recording = read_recording(plant / "recording")
    fallen = recording._replace(episodes=[first._replace(terminated=True), second])
    monkeypatch.setattr("bdq.train.sources.logs.recording.read_recording", lambda _: fallen)
    log = read_log(resolve({"dataset": plant / "recording"}), spec)
    assert np.flatnonzero(log.terminated).tolist() == [len(first.actions) - 1]


def test_the_live_policy_agrees_with_its_own_recording(plant, capsys, monkeypatch):
    recording = read_recording(plant / "recording")
    monkeypatch.setattr(
        "bdq.train.sources.logs.recording.read_recording",
        lambda _: recording._replace(episodes=recording.episodes[:2]),  # those before the reload
    )
    command = ["eval", str(plant / "from-table"), "--dataset", str(plant / "recording"), "--json"]
    assert main(command) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["action_error"] < 1e-5
    assert found["logged_return"] == pytest.approx(
        np.mean([episode.rewards.sum() for episode in recording.episodes[:2]])
    )
