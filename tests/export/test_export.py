import dataclasses
import hashlib
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces

import bdq
from bdq.export import export, graph
from bdq.train.checkpoint.run_dir import Run
from helpers import quick_train
from toys import UNIT, Copy, Toy


def plain_run(path, **inputs):
    return onnxruntime.InferenceSession(path).run(None, inputs)


def rewritten(run, folder, change):
    """A run whose best policy was changed, past the check that saving makes."""
    with np.load(run.best_file) as file:
        arrays = dict(file)
    change(arrays)
    np.savez(folder / "best.npz", **arrays)
    return Run(folder)


def test_the_file_has_the_documented_form(copy_file):
    model, data = onnx.load(copy_file), copy_file.read_bytes()
    session = onnxruntime.InferenceSession(data)
    assert [(t.name, t.type, t.shape) for t in session.get_inputs() + session.get_outputs()] == [
        ("observation", "tensor(float)", ["batch", 3]),
        ("action", "tensor(float)", ["batch", 2]),
        ("indices", "tensor(int64)", ["batch", 2]),
    ]
    assert model.ir_version == 8
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 17)]
    assert "ArgMax" in {node.op_type for node in model.graph.node}
    digest = hashlib.sha256(data[:-64]).hexdigest()
    assert session.get_modelmeta().custom_metadata_map["bdq.digest"] == digest
    assert b".py" not in data
    assert not list(copy_file.parent.glob("*.data"))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_plain_onnxruntime_marks_only_the_row_that_is_not_finite(copy_file, observations, bad):
    for column in range(3):  # the last is a constant, which the normaliser ignores
        rows = observations[:3].copy()
        rows[1, column] = bad
        action, indices = plain_run(copy_file, observation=rows)
        assert np.isnan(action).tolist() == [[False] * 2, [True] * 2, [False] * 2]
        assert indices[1].tolist() == [-1, -1]


def test_values_that_overflow_inside_the_network_give_no_action(tmp_path):
    run = quick_train(Copy, tmp_path / "run", preset="paper", hidden=[256, 256])
    policy = bdq.load(export(run, tmp_path / "p.onnx"))
    grown = rewritten(
        run, tmp_path, lambda arrays: arrays["policy/network.trunk.0.weight"].__imul__(1e6)
    )
    assert policy.act([1, 1, 7]).shape == (2,)
    with pytest.raises(bdq.InputError, match="network's values"):
        bdq.load(export(grown, tmp_path / "p.onnx")).act([3e38, -3e38, 7])


def test_the_normaliser_is_in_the_graph_and_the_batch_axis_is_free(tmp_path, observations):
    run = quick_train(lambda: Copy(offset=1000), tmp_path / "run", steps=4000)
    path = export(run, tmp_path / "p.onnx")
    for size in (1, 2, 33):
        rows = observations[:size] + np.float32([1000, 1000, 0])
        action, indices = plain_run(path, observation=rows)
        expected = run.snapshot().actor().outputs(rows, None)
        assert np.array_equal(action, expected[0])
        assert np.array_equal(indices, expected[1])
        assert np.array_equal(np.sign(action), np.sign(observations[:size, :2]))


def test_a_value_that_is_none_of_its_categories_gets_no_action(tmp_path):
    space = spaces.Dict(gear=spaces.Discrete(3, start=-1), speed=UNIT)
    policy = bdq.load(export(quick_train(lambda: Toy(space), tmp_path / "r"), tmp_path / "p.onnx"))
    assert UNIT.contains(policy.act({"gear": -1, "speed": [0, 0]}))
    for gear in (2, 0.5):
        with pytest.raises(bdq.InputError, match=r"\['gear'\] is .*from -1 to 1"):
            policy.act({"gear": gear, "speed": [0, 0]})


def test_the_graph_honours_masks_and_marks_a_branch_with_no_bin(masked_file):
    mask = np.array([[0, 1, 0, 0, 1, 0, 0, 0, 0], [1, 1, 1, 1, 0, 0, 0, 0, 0]], bool)
    action, _ = plain_run(masked_file, observation=np.zeros((2, 2), np.float32), mask=mask)
    assert action[0].tolist() == [2, -1]
    assert np.isnan(action[1]).all()


def test_non_finite_weights_fail_and_leave_the_old_file(copy_run, tmp_path):
    run = rewritten(
        copy_run, tmp_path, lambda a: a["policy/network.heads.outputs.bias"].fill(np.nan)
    )
    (tmp_path / "p.onnx").write_bytes(b"old")
    with pytest.raises(bdq.ModelError, match="not finite"):
        export(run, tmp_path / "p.onnx")
    assert (tmp_path / "p.onnx").read_bytes() == b"old"


def test_a_graph_that_disagrees_on_a_few_observations_fails(copy_run, tmp_path, monkeypatch):
    build_graph = graph.build_graph

    def slightly_wrong(snapshot):
        other = copy_run.snapshot().policy
        other.features.mean[0] += 0.9
        return build_graph(dataclasses.replace(snapshot, policy=other))

    monkeypatch.setattr(graph, "build_graph", slightly_wrong)
    monkeypatch.setattr("bdq.export.verify.SELF_TEST_CASES", 0)
    with pytest.raises(bdq.ModelError, match="disagrees"):
        export(copy_run, tmp_path / "p.onnx")
    assert not (tmp_path / "p.onnx").exists()


def test_exporting_and_loading_never_import_the_environment(copy_run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "toys", None)  # importing it now fails
    policy = bdq.load(export(copy_run, tmp_path / "p.onnx", "latest"))
    assert policy.spec.provenance["env"] == "toys:Copy-v0"


def test_export_does_not_overwrite_the_run(copy_run):
    with pytest.raises(bdq.ConfigError, match="part of the run"):
        export(copy_run, copy_run.latest_file)
