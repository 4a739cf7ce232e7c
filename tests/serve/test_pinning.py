"""A request that pins a digest gets an action from that model file or from none."""

import signal

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

import bdq
from bdq.protos.policy_pb2 import ActRequest
from bdq.protos.policy_pb2_grpc import PolicyStub
from bdq.serve.process import ServerProcess
from helpers import eventually, open_channel

UP, OTHER = [1, 1, 7], "0" * 64


def test_act_and_its_stream_refuse_another_digest(server, local):
    right, wrong = (ActRequest(observation=UP, digest=x) for x in (local.digest, OTHER))
    message = f"'copy' has the digest {local.digest}, not the pinned '{OTHER}'"
    with open_channel(server.address) as channel:
        stub = PolicyStub(channel)
        assert stub.Act(right).action == [1, 1]
        with pytest.raises(grpc.RpcError, match=message) as refusal:
            stub.Act(wrong)
        refused, answered = stub.ActStream(iter([wrong, right]))
    assert refusal.value.code() == grpc.StatusCode.FAILED_PRECONDITION
    assert (refused.error.message, refused.action, answered.action) == (message, [], [1, 1])


@pytest.mark.parametrize("pinned", [OTHER, "", 7])
def test_open_inference_refuses_another_digest(server, local, pinned):
    inputs = [triton.InferInput("observation", [1, 3], "FP32")]
    inputs[0].set_data_from_numpy(np.float32([UP]))
    with triton.InferenceServerClient(server.address) as client:
        reply = client.infer("copy", inputs, parameters={"digest": local.digest})
        assert reply.as_numpy("action").tolist() == [[1, 1]]
        with pytest.raises(InferenceServerException, match=f"PRECONDITION.*{local.digest}"):
            client.infer("copy", inputs, parameters={"digest": pinned})


def test_connect_refuses_another_digest_or_a_malformed_one(server, local):
    with pytest.raises(bdq.ContractError, match=f"{local.digest}, not the pinned '{OTHER}'"):
        bdq.connect(server.address, digest=OTHER)
    for digest in ("", local.digest[:12], local.digest.encode()):
        with pytest.raises(bdq.ConfigError, match="64 characters"):
            bdq.connect(server.address, digest=digest)


def test_a_pinned_client_stops_at_a_reload_and_goes_on_once_it_is_undone(
    tmp_path, copy_file, contrary_file, local, socket_address
):
    path = tmp_path / "policy.onnx"
    path.write_bytes(copy_file.read_bytes())
    options = {"timeout": 10, "digest": local.digest, "fallback": [0, 0]}
    with (
        ServerProcess(path, listen=socket_address) as server,
        bdq.connect(server.address, 10) as unpinned,
        bdq.connect(server.address, **options) as on_lane,
        bdq.connect(server.address, lane=False, **options) as on_stream,
    ):

        def deploy(file, action):
            path.write_bytes(file.read_bytes())
            server.process.send_signal(signal.SIGHUP)
            eventually(lambda: unpinned.act(UP).tolist() == action)

        deploy(contrary_file, [-1, -1])
        for policy in (on_lane, on_stream):
            with pytest.raises(bdq.ContractError, match=f"'policy' .* {unpinned.digest}, not"):
                policy.act(UP)
        deploy(copy_file, [1, 1])
        assert on_lane.act(UP).tolist() == on_stream.act(UP).tolist() == [1, 1]
