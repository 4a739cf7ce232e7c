"""Files of every released format. They are never written again: a later bdq must open them."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import bdq
from bdq.export import export
from bdq.settings import read_toml
from bdq.train import resume, train
from bdq.train.checkpoint.archive import read_archive, write_archive
from bdq.train.checkpoint.run_dir import Run
from bdq.train.checkpoint.snapshot import Snapshot
from bdq.train.config.algorithms import ALGORITHMS
from bdq.train.config.file import read_chosen
from bdq.train.config.settings import Constants

FORMATS = Path(__file__).parent / "formats"
every_version = pytest.mark.parametrize("version", [path.name for path in FORMATS.iterdir()])


def check_acts_as_it_did(actor, version, name):
    recorded = json.loads((FORMATS / version / "actions.json").read_text())
    actions = actor.act_batch(recorded["observations"])
    assert actions == pytest.approx(np.array(recorded[name]), abs=1e-4)


@every_version
def test_a_file_acts_as_it_did(version):
    policy = bdq.load(FORMATS / version / "policy.onnx")
    check_acts_as_it_did(policy, version, "run")
    assert policy.spec.provenance["env"] == "toys:Copy-v0"


@every_version
def test_a_run_exports_the_same_policy(version, tmp_path):
    policy = bdq.load(export(FORMATS / version / "run", tmp_path / "policy.onnx"))
    check_acts_as_it_did(policy, version, "run")
    assert policy.spec == bdq.load(FORMATS / version / "policy.onnx").spec


@every_version
def test_a_run_resumes_with_what_it_had_learned(version, tmp_path):
    run = Run(shutil.copytree(FORMATS / version / "run", tmp_path / "run"))
    before = run.metrics()
    after = resume(run, progress=False).metrics()
    assert after[: len(before)] == before
    assert after[len(before)]["return"] > 2  # an untrained policy gets 0
    assert after[-1]["step"] == 4000 > before[-1]["step"]


@every_version
def test_every_network_keeps_its_weights_meaning(version):
    files = sorted((FORMATS / version / "networks").glob("*.npz"))
    assert files
    for file in files:
        snapshot = Snapshot.load(file)
        assert snapshot.config.algo in ALGORITHMS
        check_acts_as_it_did(snapshot.actor(), version, file.stem)


def test_a_released_policy_keeps_its_contract_hash():
    """Released clients compute this hash themselves, and send it with every request."""
    assert bdq.load(FORMATS / "1" / "policy.onnx").spec.contract == "35aaed2b4b1c3aa2"


def test_a_released_runs_settings_start_a_new_run_with_a_pace_of_its_own(tmp_path):
    file = FORMATS / "1" / "run" / "config.toml"
    config = train(out=tmp_path / "run", config=file, steps=16, progress=False).snapshot().config
    assert (config.hidden, config.steps_per_update, config.rollout) == ([8], 8, 16)  # all chosen

    text = file.read_text().replace("steps_per_update = 8.0", "steps_per_update = 2.0")
    (tmp_path / "short.toml").write_text(text)  # what 4,000 steps in 4 environments would derive
    chosen = read_chosen(tmp_path / "short.toml")
    assert read_toml(file).keys() - chosen.keys() >= {"steps_per_update", "rollout", "wires"}
    assert chosen["hidden"] == [8]


def test_a_checkpoint_keeps_its_constants_when_their_defaults_change(tmp_path):
    snapshot = Run(FORMATS / "1" / "run").snapshot()
    other = Constants(observation_clip=0.5, bin_detail=2.0)
    config = snapshot.config.model_copy(update={"constants": other})
    dataclasses.replace(snapshot, config=config).save(tmp_path / "other.npz")
    policy = Snapshot.load(tmp_path / "other.npz").policy
    assert (policy.features.clip, policy.network.heads.detail.max()) == (0.5, 2.0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda description: description.update(checkpoint_version=99), "upgrade bdq"),
        (lambda description: description["config"].pop("gamma"), "lacks the settings"),
    ],
)
def test_a_checkpoint_is_never_read_with_a_guess(tmp_path, change, message):
    description, parts = read_archive(FORMATS / "1" / "run" / "best.npz", "policy", "samples")
    change(description)
    write_archive(tmp_path / "best.npz", description, parts)
    with pytest.raises(bdq.ModelError, match=message):
        Run(tmp_path).snapshot()
