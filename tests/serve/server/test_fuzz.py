"""Seeded damage to the lane's framing and to both kinds of request, against a real server."""

import socket

import numpy as np
import pytest
from grpc import StatusCode
from tritonclient.grpc import service_pb2

from bdq.protos.policy_pb2 import ActReply, ActRequest
from bdq.serve.process import ServerProcess
from bdq.serve.server.open_inference import MESSAGES
from bdq.serve.wire import FRAME_HEADER, frame
from benchmarks.soak import mangled
from helpers import open_channel

ROWS = np.float32([[1, -1, 7], [-1, 1, 7]])
RAW = ActRequest(sequence=1, batch=2, raw_observation=ROWS.tobytes()).SerializeToString()
TYPED = ActRequest(sequence=1, model="copy", observation=ROWS[0]).SerializeToString()


def fuzzed(seeds, count):
    rng = np.random.default_rng(0)
    return [mangled(seeds[number % len(seeds)], rng) for number in range(count)]


def check(message, answer, local):
    """A reply is a refusal, or the right action for what the message really says."""
    reply = ActReply.FromString(answer)
    if reply.server_id:  # a refusal, or the answer to `identify`
        assert reply.error.code != StatusCode.INTERNAL.value[0]
        assert (reply.action, reply.raw_action) == ([], b"")
        return False
    request = ActRequest.FromString(message)
    rows = np.float32(request.observation or np.frombuffer(request.raw_observation, "<f4"))
    expected = local.act_batch(rows.reshape(request.batch or 1, 3))
    assert (reply.raw_action or np.float32(reply.action).tobytes()) == expected.tobytes()
    return True


def test_act_requests(server, local):
    messages = fuzzed([RAW, TYPED], 3000)
    with open_channel(server.address) as channel:
        answers = channel.stream_stream("/bdq.v1.Policy/ActStream")(iter(messages))
        accepted = [check(*pair, local) for pair in zip(messages, answers, strict=True)]
    assert 100 < sum(accepted) < 2900


def test_open_inference_requests(server, local):
    tensor = {"name": "observation", "datatype": "FP32", "shape": [2, 3]}
    forms = [
        {"inputs": [tensor], "raw_input_contents": [ROWS.tobytes()]},
        {"inputs": [{**tensor, "contents": {"fp32_contents": ROWS.ravel()}}]},
    ]
    seeds = [service_pb2.ModelInferRequest(**form).SerializeToString() for form in forms]
    messages, accepted = fuzzed(seeds, 3000), 0
    with open_channel(server.address) as channel:
        method = channel.stream_stream("/inference.GRPCInferenceService/ModelStreamInfer")
        for message, answer in zip(messages, method(iter(messages)), strict=True):
            reply = service_pb2.ModelStreamInferResponse.FromString(answer)
            outputs = reply.infer_response.raw_output_contents
            assert bool(reply.error_message) != bool(outputs)
            assert "the server failed" not in reply.error_message
            if outputs:
                request = MESSAGES["InferRequest"].FromString(message)
                typed = request.inputs[0].contents.fp32_contents
                rows = np.float32(typed or np.frombuffer(request.raw_input_contents[0], "<f4"))
                assert outputs[0] == local.act_batch(rows.reshape(-1, 3)).tobytes()
                accepted += 1
    assert 100 < accepted < 2900


@pytest.fixture
def lane(copy_file, socket_address):
    def exchange(*pieces):
        """Send and hang up. Returns the replies."""
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as file:
            connection.settimeout(30)
            connection.connect(socket_address.removeprefix("unix:") + ".lane")
            for piece in pieces:
                connection.sendall(piece)
            connection.shutdown(socket.SHUT_WR)
            return list(frames(file.read()))

    with ServerProcess(copy_file, listen=socket_address) as server:
        yield exchange
        assert server.stop() == 0


def frames(data):
    while len(data) >= 4 and len(data) >= (end := 4 + FRAME_HEADER.unpack_from(data)[0]):
        yield data[4:end]
        data = data[end:]


def test_lane_framing(lane, local):
    stream = frame(RAW) + frame(TYPED) + frame(RAW)
    byte_by_byte = lane(*(stream[i : i + 1] for i in range(len(stream))))
    assert [check(*pair, local) for pair in zip([RAW, TYPED, RAW], byte_by_byte, strict=True)] == [
        True
    ] * 3

    (too_large,) = lane(FRAME_HEADER.pack(2**32 - 1))
    assert ActReply.FromString(too_large).error.code == StatusCode.RESOURCE_EXHAUSTED.value[0]

    for data in fuzzed([stream], 1000):
        messages, answers = list(frames(data)), lane(data)
        assert len(answers) - len(messages) in (0, 1)  # one more refuses an oversized frame
        for message, answer in zip([*messages, b""], answers, strict=False):
            check(message, answer, local)
