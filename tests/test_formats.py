"""Files of every released format. They are never written again: a later bdq must open them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import bdq
from bdq.export import export
from bdq.spec import FORMAT_VERSION
from bdq.train import resume
from bdq.train.checkpoint.run_dir import Run
from bdq.train.checkpoint.snapshot import Snapshot
from bdq.train.config.algorithms import ALGORITHMS

FORMATS = Path(__file__).parent / "formats"
pytestmark = pytest.mark.parametrize("version", [str(v + 1) for v in range(FORMAT_VERSION)])


def check_acts_as_it_did(actor, version, name):
    recorded = json.loads((FORMATS / version / "actions.json").read_text())
    actions = actor.act_batch(recorded["observations"])
    assert actions == pytest.approx(np.array(recorded[name]), abs=1e-4)


def test_a_file_acts_as_it_did(version):
    policy = bdq.load(FORMATS / version / "policy.onnx")
    check_acts_as_it_did(policy, version, "run")
    assert policy.spec.provenance["env"] == "toys:Copy-v0"


def test_a_run_exports_the_same_policy(version, tmp_path):
    policy = bdq.load(export(FORMATS / version / "run", tmp_path / "policy.onnx"))
    check_acts_as_it_did(policy, version, "run")
    assert policy.spec == bdq.load(FORMATS / version / "policy.onnx").spec


def test_a_run_resumes_with_what_it_had_learned(version, tmp_path):
    run = Run(shutil.copytree(FORMATS / version / "run", tmp_path / "run"))
    before = run.metrics()
    after = resume(run, progress=False).metrics()
    assert after[: len(before)] == before
    assert after[len(before)]["return"] > 2  # an untrained policy gets 0
    assert after[-1]["step"] == 4000 > before[-1]["step"]


def test_every_network_keeps_its_weights_meaning(version):
    files = sorted((FORMATS / version / "networks").glob("*.npz"))
    assert files
    for file in files:
        snapshot = Snapshot.load(file)
        assert snapshot.config.algo in ALGORITHMS
        check_acts_as_it_did(snapshot.actor(), version, file.stem)
