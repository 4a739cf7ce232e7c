"""Which files may replace which, under a live client."""

import signal
from dataclasses import replace
from pathlib import Path

import grpc
import pytest
from gymnasium import spaces

import bdq
from bdq.protos.policy_pb2 import ActRequest
from bdq.protos.policy_pb2_grpc import PolicyStub
from bdq.serve.model import Model
from bdq.serve.process import ServerProcess
from bdq.serve.server.lineage import Lineage
from helpers import eventually, open_channel, spec_of
from toys import UNIT

RELEASED = Path(__file__).parents[2] / "formats" / "1" / "policy.onnx"
METRES = spec_of(spaces.Box(0, 2, (2,)), UNIT)
TERMS = {"joint_names": ("hip", "knee"), "control_period": 0.02}
NEW_TERMS = {"observation_names": ("x", "y", "z"), "observation_bounds": ((-2, -2, 0), (2, 2, 9))}


def test_a_term_that_one_policy_lacks_blocks_no_reload_and_no_client(
    copy_file, with_spec, tmp_path
):
    files = [
        with_spec(RELEASED, **TERMS),
        with_spec(copy_file),  # as from a log, which has none of these terms
        with_spec(copy_file, **TERMS, **NEW_TERMS),
        RELEASED.read_bytes(),
    ]
    path = tmp_path / "policy.onnx"
    path.write_bytes(files[0])
    # What a client of bdq 0.1.0 computes from the first file's spec.
    released = ActRequest(observation=[1, -1, 7], contract="e63b6aa3f5deb75b")
    by_name = ActRequest(named_observation=[{"name": x, "values": [1]} for x in "zyx"])
    with ServerProcess(path) as server, open_channel(server.address) as channel:
        act, clients = PolicyStub(channel).Act, []
        for data in files:
            path.write_bytes(data)
            server.process.send_signal(signal.SIGHUP)
            digest = Model(data).digest
            eventually(lambda digest=digest: act(released).digest == digest)
            clients.append(bdq.connect(server.address, 30))
            for client in clients:
                client.act([1, -1, 7])
                assert client.last.digest == digest
        assert act(by_name).digest == digest
        other_joints = replace(clients[0].spec, joint_names=("knee", "hip"))
        with pytest.raises(grpc.RpcError, match="have changed"):
            act(ActRequest(observation=[1, -1, 7], contract=other_joints.contract))
    for client in clients:
        client.close()


@pytest.mark.parametrize(
    ("one", "other", "term"),
    [
        (METRES, spec_of(spaces.Box(0, 200, (2,)), UNIT), "observation bounds"),
        *[
            (
                replace(METRES, **{name: one}),
                replace(METRES, **{name: other}),
                name.replace("_", " "),
            )
            for name, one, other in [
                ("observation_names", ("x", "y"), ("y", "x")),
                ("joint_names", ("x", "y"), ("y", "x")),
                ("control_period", 0.02, 0.01),
                ("wrappers", (), ("RescaleAction",)),
                ("wrappers", None, ("RescaleAction",)),  # a released policy is a bare one
            ]
        ],
        (spec_of(UNIT, UNIT, max_change=0.1), spec_of(UNIT, UNIT, max_change=0.2), "state"),
        (spec_of(UNIT, UNIT, history=2), spec_of(UNIT, UNIT, history=3), "state"),
        (spec_of(UNIT, UNIT), spec_of(UNIT, UNIT, smoothing=0.5), "state"),
    ],
)
def test_another_term_is_refused_in_either_direction(one, other, term):
    for old, new in (one, other), (other, one):
        lineage = Lineage(old)
        with pytest.raises(bdq.ContractError, match=rf"\({term}\)"):
            lineage.add(new)
        if new.wrappers is not None and old.wrappers is not None:
            assert not lineage.accepts(new.contract)


def test_metres_cannot_become_centimetres_by_way_of_a_policy_without_bounds():
    lineage = Lineage(METRES)
    lineage.add(replace(METRES, observation_bounds=None))
    with pytest.raises(bdq.ContractError, match="observation bounds"):
        lineage.add(spec_of(spaces.Box(0, 200, (2,)), UNIT))
    lineage.add(METRES)


def test_other_smoothing_keeps_the_contract():
    lineage, other = Lineage(spec_of(UNIT, UNIT, smoothing=0.5)), spec_of(UNIT, UNIT, smoothing=0.8)
    lineage.add(other)
    assert lineage.accepts(other.contract)
