"""The limits on bytes in flight and on unary calls, against a real server."""

import socket
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from queue import SimpleQueue

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

import bdq
from bdq.protos.policy_pb2 import ActReply, ActRequest, SpecRequest
from bdq.protos.policy_pb2_grpc import PolicyStub
from bdq.serve.process import ServerProcess
from bdq.serve.wire import FRAME_HEADER, SIZE_METADATA, frame
from helpers import eventually, open_channel

LIMIT, MAX_STREAMS = 2_000_000, 6
ROWS = np.tile(np.float32([1, -1, 7]), (100_000, 1))  # 1.2 MB, so two do not fit
REQUEST = ActRequest(sequence=4, batch=len(ROWS), raw_observation=ROWS.tobytes())


@pytest.fixture(scope="module")
def address(copy_file):
    flags = f"--max-bytes-in-flight={LIMIT}", f"--max-streams={MAX_STREAMS}", "--max-batch=200000"
    with (
        tempfile.TemporaryDirectory() as folder,
        ServerProcess(copy_file, *flags, listen=f"unix:{folder}/s") as server,
    ):
        yield server.address


@contextmanager
def unfinished_call(channel, metadata=()):
    """A unary call whose request has not been sent."""
    requests = SimpleQueue()
    method = channel.stream_unary("/bdq.v1.Policy/Act")
    call = method.future(iter(requests.get, None), metadata=metadata)
    try:
        yield call
    finally:
        call.cancel()
        requests.put(None)


@contextmanager
def unfinished_upload(address, way):
    """Announce a request that takes the whole budget, and never send it."""
    if way == "lane":
        with socket.socket(socket.AF_UNIX) as lane:
            lane.connect(address.removeprefix("unix:") + ".lane")
            lane.sendall(frame(b"") + FRAME_HEADER.pack(LIMIT))
            lane.recv(1000)  # the server goes from this reply straight to the next header
            yield
    else:
        with (
            open_channel(address) as channel,
            unfinished_call(channel, [(SIZE_METADATA, str(LIMIT))]),
        ):
            PolicyStub(channel).GetSpec(SpecRequest())  # a connection's calls are taken in order
            yield


def is_answered(policy, rows=ROWS):
    with suppress(bdq.LimitError):
        assert (policy.act_batch(rows) == [1, -1]).all()
        return True
    return False


@pytest.mark.parametrize("way", ["lane", "unary"])
def test_every_protocol_shares_one_budget_and_steps_are_exempt(address, way):
    with ExitStack() as stack:
        clients = [stack.enter_context(bdq.connect(address, 20, lane=x)) for x in (True, False)]
        stub = PolicyStub(stack.enter_context(open_channel(address)))
        client = stack.enter_context(triton.InferenceServerClient(address))
        tensor = triton.InferInput("observation", ROWS.shape, "FP32").set_data_from_numpy(ROWS)
        with unfinished_upload(address, way):
            eventually(lambda: not is_answered(clients[0]))
            for policy in clients:
                with pytest.raises(bdq.LimitError, match="busy"):
                    policy.act_batch(ROWS)
                assert policy.act([1, 1, 7]).tolist() == [1, 1]
            with pytest.raises(grpc.RpcError, match="busy"):
                stub.Act(REQUEST)
            with pytest.raises(InferenceServerException, match="busy"):
                client.infer("copy", [tensor])
            refusal, step = stub.ActStream(iter([REQUEST, ActRequest(observation=[1, 1, 7])]))
            assert (refusal.sequence, refusal.error.code, step.action) == (4, 8, [1, 1])
        eventually(lambda: is_answered(clients[0]))
        # Each gives its bytes back, and one request fits even if it is larger than the budget.
        assert all(is_answered(policy, np.tile(ROWS, (2, 1))) for policy in clients * 2)


def test_a_declared_size_is_refused_before_the_request_is_sent(address):
    with (
        open_channel(address) as channel,
        unfinished_call(channel, [(SIZE_METADATA, str(2**30))]) as call,
    ):
        assert call.exception(20).code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_unary_calls_wait_to_be_read_and_too_many_are_refused(address):
    step = ActRequest(observation=[1, 1, 7]).SerializeToString()
    with open_channel(address) as channel:
        act = channel.unary_unary("/bdq.v1.Policy/Act")
        with ExitStack() as stack:
            calls = [stack.enter_context(unfinished_call(channel)) for _ in range(MAX_STREAMS)]
            refused = stack.enter_context(unfinished_call(channel))
            first = eventually(lambda: [call for call in (*calls, refused) if call.done()])
            assert "6 unary calls" in first[0].details()
        with unfinished_call(channel):  # it has the only turn to read

            def waits():
                return act.future(step, timeout=0.2).code() == grpc.StatusCode.DEADLINE_EXCEEDED

            eventually(waits)
        assert ActReply.FromString(act(step, timeout=20)).action == [1, 1]
