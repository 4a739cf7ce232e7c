import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np
import psutil
import pytest

import bdq
from bdq.protos.policy_pb2 import ActReply, SpecRequest
from bdq.protos.policy_pb2_grpc import PolicyServicer, PolicyStub, add_PolicyServicer_to_server
from bdq.serve.process import ServerProcess
from bdq.serve.wire import SIZE_METADATA
from helpers import eventually, open_channel

UP, DOWN = [1, 1, 7], [-1, -1, 7]


@pytest.fixture(params=["tcp", "unix", "lane"])
def way(request, socket_address):
    """Where to listen, and whether to take the lane."""
    return "127.0.0.1:0" if request.param == "tcp" else socket_address, request.param == "lane"


@contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@contextmanager
def client_of(servicer, **options):
    mock = grpc.server(ThreadPoolExecutor(2))
    add_PolicyServicer_to_server(servicer, mock)
    port = mock.add_insecure_port("127.0.0.1:0")
    mock.start()
    with bdq.connect(f"127.0.0.1:{port}", 10, **options) as policy:
        yield policy
    mock.stop(0).wait()


def spec_reply_of(server):
    with open_channel(server.address) as channel:
        return PolicyStub(channel).GetSpec(SpecRequest())


def test_a_pin_holds_against_a_server_that_ignores_it(server, local):
    sent = []

    class Ignoring(PolicyServicer):
        def GetSpec(self, request, context):
            return spec_reply_of(server)

        def ActStream(self, requests, context):
            for request in requests:
                sent.append(request.digest)
                yield ActReply(sequence=request.sequence, raw_action=bytes(8), digest="other")

    with (
        client_of(Ignoring(), digest=local.digest) as policy,
        pytest.raises(bdq.ContractError, match="has the digest other"),
    ):
        policy.act(UP)
    assert sent == [local.digest]


def test_it_acts_as_the_local_policy_does(copy_file, local, observations, way):
    with (
        ServerProcess(copy_file, "--max-message-bytes", "2000", listen=way[0]) as server,
        bdq.connect(server.address, 10, lane=way[1]) as policy,
    ):
        assert policy.spec == local.spec
        with pytest.raises(bdq.InputError, match=r"observation\[0\] is not finite"):
            policy.act([1e39, 0, 7])
        with pytest.raises(bdq.LimitError, match="limit of 2000"):
            policy.act_batch(observations)
        with ThreadPoolExecutor(4) as pool:
            actions = list(pool.map(policy.act, observations))
        assert np.array_equal(actions, local.act_batch(observations))
        policy.act_batch([UP, [99, 1, 7]])
        assert policy.last == (local.digest, [1], False, ["observation[0]"])
        assert policy.misses == 0
    with pytest.raises(bdq.Error, match="closed"):
        policy.act(UP)


def test_a_batch_larger_than_any_window_or_buffer(copy_file, local, observations, way):
    rows = np.tile(observations, (1000, 1))
    with (
        ServerProcess(copy_file, "--max-batch", "300000", listen=way[0]) as server,
        bdq.connect(server.address, 30, lane=way[1]) as policy,
    ):
        for _ in range(8):  # more than the 16 MiB of replies that we allow unacknowledged
            assert np.array_equal(policy.act_batch(rows), local.act_batch(rows))


def test_a_late_reply_is_never_used_for_a_later_step(copy_file, way):
    with (
        ServerProcess(copy_file, listen=way[0]) as server,
        bdq.connect(server.address, 0.05, lane=way[1]) as policy,
    ):
        with frozen(server.process):
            for _ in range(3):
                with pytest.raises(bdq.DeadlineError):
                    policy.act(UP)
        policy.timeout = 10
        assert policy.act(DOWN).tolist() == [-1, -1]
        assert policy.misses == 3


@pytest.mark.parametrize("fallback", [[0, 0.5], lambda observation: [0, observation[0] / 2]])
def test_a_chosen_fallback_covers_misses_and_not_bad_input(copy_file, fallback):
    with (
        ServerProcess(copy_file) as server,
        bdq.connect(server.address, 10, fallback=fallback) as policy,
    ):
        with pytest.raises(bdq.InputError):
            policy.act([np.nan, 1, 7])
        policy.timeout = 0.05
        with frozen(server.process):
            assert list(policy.act(UP)) == [0, 0.5]
        assert (policy.misses, policy.last.fallback, policy.last.digest) == (1, True, None)


@pytest.mark.parametrize("fallback", [[0], [0, 2], [0, np.nan]])
def test_a_fallback_outside_the_space_is_refused_at_once(server, fallback):
    with pytest.raises(bdq.ConfigError, match="fallback"):
        bdq.connect(server.address, fallback=fallback)


def test_it_reconnects_and_refuses_a_changed_contract(
    tmp_path, copy_file, contrary_file, masked_file, way
):
    path = tmp_path / "policy.onnx"

    def serving(file, listen, *flags):
        path.write_bytes(file.read_bytes())
        return ServerProcess(path, *flags, listen=listen)

    with serving(copy_file, way[0]) as first, bdq.connect(first.address, 10, lane=way[1]) as policy:
        assert policy.act(UP).tolist() == [1, 1]
        first.process.kill()
        first.process.wait()
        with serving(contrary_file, first.address, "--no-lane"):
            assert policy.act(UP).tolist() == [-1, -1]
        with serving(masked_file, first.address), pytest.raises(bdq.ContractError):
            policy.act(UP)
        assert policy.misses == 0


@pytest.mark.parametrize(
    "reply",
    [
        ActReply(),
        ActReply(sequence=1),
        ActReply(sequence=0, raw_action=bytes(8)),
        ActReply(sequence=1, raw_action=bytes(12)),
        ActReply(sequence=1, raw_action=np.float32([0, np.nan]).tobytes()),
    ],
)
def test_a_reply_that_does_not_fit_the_step_is_no_action(server, reply):
    class Faulty(PolicyServicer):
        def GetSpec(self, request, context):
            return spec_reply_of(server)

        def ActStream(self, requests, context):
            return (reply for _ in requests)

    with client_of(Faulty()) as policy:
        with pytest.raises(bdq.UnavailableError, match="the reply"):
            policy.act(UP)
        assert policy.misses == 1


def test_the_client_sends_back_the_contract_that_it_was_given(server):
    class Echo(PolicyServicer):
        def GetSpec(self, request, context):
            reply = spec_reply_of(server)
            reply.contract = "hashed in a newer way"
            return reply

        def ActStream(self, requests, context):
            for request in requests:
                yield ActReply(sequence=1, raw_action=bytes(8), digest=request.contract)

    with client_of(Echo()) as policy:
        policy.act(UP)
        assert policy.last.digest == "hashed in a newer way"


def test_a_large_request_declares_its_size_and_too_many_rows_are_not_sent(server):
    class Unary(PolicyServicer):
        def GetSpec(self, request, context):
            reply = spec_reply_of(server)
            reply.max_batch = 100_000
            return reply

        def Act(self, request, context):
            declared = int(dict(context.invocation_metadata())[SIZE_METADATA])
            digest = f"{declared - request.ByteSize()} bytes off"
            return ActReply(sequence=1, raw_action=bytes(8 * request.batch), digest=digest)

    with client_of(Unary()) as policy:
        policy.act_batch(np.zeros((100_000, 3)))
        assert policy.last.digest == "0 bytes off"
        with pytest.raises(bdq.LimitError, match="100001 rows"):
            policy.act_batch(np.zeros((100_001, 3)))
        assert policy.misses == 0


def test_each_thread_reads_its_own_last_step(server, local):
    with bdq.connect(server.address, 10) as client, ThreadPoolExecutor(1) as other:
        for policy in (client, local):
            policy.act([99, 1, 7])
            other.submit(policy.act, UP).result()
            assert policy.last.unfamiliar == [0]
            assert other.submit(getattr, policy, "last").result().unfamiliar == []


@pytest.mark.parametrize("seconds", [None, 0, -1, np.inf, np.nan, "1", True])
def test_a_timeout_that_is_no_duration_is_named(server, seconds):
    with pytest.raises(bdq.ConfigError, match="connect_timeout must be"):
        bdq.connect(server.address, connect_timeout=seconds)
    with bdq.connect(server.address, np.float32(10)) as policy:
        with pytest.raises(bdq.ConfigError, match="timeout must be"):
            policy.timeout = seconds
        assert policy.act(UP).tolist() == [1, 1]


def test_no_server_is_a_clear_error(socket_address):
    with pytest.raises(bdq.UnavailableError, match="cannot connect to unix:"):
        bdq.connect(socket_address, connect_timeout=0.2)


FORKING = """
import os, sys, bdq
policy = bdq.connect(sys.argv[1], 10)
policy.act([1, 1, 7])
if os.fork() == 0:
    try:
        policy.act([1, 1, 7])
    except bdq.Error as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
print(policy.act([-1, -1, 7]))
"""


def test_a_fork_gets_an_error_a_proxy_is_ignored_and_exit_needs_no_close(server):
    # The server is not a proxy, so a client that obeyed these variables would fail.
    proxy = {"http_proxy": f"http://{server.address}", "no_proxy": ""}
    command = [sys.executable, "-c", FORKING, server.address]
    result = subprocess.run(command, env=os.environ | proxy, capture_output=True, timeout=60)
    assert result.returncode == 0, result.stderr
    assert b"does not survive a fork" in result.stdout
    assert b"[-1. -1.]" in result.stdout
