import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import bdq
from bdq.export.graph import seal
from bdq.serve.model import CHUNK_ROWS, SELF_TEST_KEY, Model


def resealed(model, spec, change=lambda cases: None):
    cases = json.loads(next(p.value for p in model.metadata_props if p.key == SELF_TEST_KEY))
    change(cases)
    return seal(model, spec, cases)


def test_every_flipped_bit_and_every_cut_is_refused(copy_file):
    data, rng = copy_file.read_bytes(), np.random.default_rng(0)
    for place in [0, len(data) - 1, *rng.integers(len(data), size=200)]:
        flipped = data[:place] + bytes([data[place] ^ 1 << rng.integers(8)]) + data[place + 1 :]
        for damaged in (flipped, data[:place]):
            with pytest.raises(bdq.ModelError, match="digest"):
                Model(damaged)


def test_external_tensors_are_refused_even_when_they_are_there(
    copy_file, local, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.load(copy_file), "p.onnx", save_as_external_data=True, location="weights")
    data = resealed(onnx.load("p.onnx", load_external_data=False), local.spec)
    assert (tmp_path / "weights").stat().st_size
    with pytest.raises(bdq.ModelError, match="external"):
        Model(data)


def test_a_failed_self_test_is_refused(copy_file, local):
    assert Model(resealed(onnx.load(copy_file), local.spec)).spec == local.spec

    def negate(cases):
        cases[-1]["action"][0] *= -1

    with pytest.raises(bdq.ModelError, match="self-test"):
        Model(resealed(onnx.load(copy_file), local.spec, negate))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e39])
def test_a_value_that_is_not_finite_as_float32_is_named(local, bad):
    with pytest.raises(bdq.InputError, match=r"^observation\[1\] is not finite"):
        local.act([1, bad, 7])
    with pytest.raises(bdq.InputError, match=r"^row 1: observation\[1\]"):
        local.act_batch([[1, 1, 7], [1, bad, 7]])


def test_a_batch_is_never_taken_for_one_observation_or_the_reverse(local, observations):
    with pytest.raises(bdq.InputError, match="shape"):
        local.act(observations[:1])
    with pytest.raises(bdq.InputError, match="shape"):
        local.act_batch(observations[0])
    assert local.act_batch([]).shape == (0, 2)


def test_observations_far_outside_training_are_flagged(local):
    local.act_batch([[1, 1, 7], [1, 50, 7], [1.5, -1.5, 7], [1, 1, 8], [-50, 1, 7]])
    assert local.last.unfamiliar == [1, 3, 4]


def test_a_mask_is_required_or_refused_and_never_ignored(local, masked_file):
    with pytest.raises(bdq.InputError, match="cannot honour"):
        local.act([1, 1, 7], mask=[1] * 10)
    with pytest.raises(bdq.InputError, match="needs a mask"):
        bdq.load(masked_file).act([0, 0])


def test_threads_can_share_a_model(local, observations):
    with ThreadPoolExecutor(8) as pool:
        actions = list(pool.map(local.act, np.tile(observations, (10, 1))))
    assert np.array_equal(actions, np.tile(local.act_batch(observations), (10, 1)))


def test_the_runtime_sends_no_telemetry_and_has_no_pool_to_spin(local):
    options = local._session.get_session_options()
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    assert options.intra_op_num_threads == 1
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"


def test_a_large_batch_runs_in_chunks_and_keeps_its_rows_and_masks(masked_file):
    model, rng, count = bdq.load(masked_file), np.random.default_rng(0), 2 * CHUNK_ROWS + 5
    chosen = rng.integers(4, size=count)
    masks = np.ones((count, 9), bool)
    masks[:, :4] = np.eye(4, dtype=bool)[chosen]
    rows, run, sizes = np.zeros((count, 2), np.float32), model._session.run, []
    model._session.run = lambda names, inputs: (
        sizes.append(len(inputs["mask"])) or run(names, inputs)
    )
    assert np.array_equal(model.act_batch(rows, masks)[0], chosen + 1)
    assert sizes == [CHUNK_ROWS, CHUNK_ROWS, 5]
    rows[-1] = np.nan
    with pytest.raises(bdq.InputError, match=f"^row {count - 1}: "):
        model.act_batch(rows, masks)
