import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue
from urllib.request import ProxyHandler, build_opener

import grpc
import psutil
import pytest
import trustme
from prometheus_client.parser import text_string_to_metric_families

import bdq
from bdq.protos.policy_pb2 import ActRequest
from bdq.protos.policy_pb2_grpc import PolicyStub
from bdq.serve.client.health import check_health
from bdq.serve.process import ServerProcess
from helpers import bdq_command, eventually, open_channel

UP = [1, 1, 7]
AT_ZERO = [  # series that must exist before their first event
    ("bdq_reloads_total", {"model": "policy", "result": "refused"}),
    ("bdq_refusals_total", {"via": "lane", "code": "FAILED_PRECONDITION"}),
    ("bdq_unfamiliar_total", {"model": "policy"}),
    ("bdq_request_seconds_count", {"model": "policy", "via": "open_inference"}),
]


def metric(address, name, **labels):
    text = build_opener(ProxyHandler({})).open(f"http://{address}/metrics").read().decode()
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    found = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
    assert found, f"there is no series {name} {labels}"
    return sum(found)


def live(address, *files):
    digests = [bdq.load(file).digest for file in files]
    return [metric(address, "bdq_model_info", model="policy", digest=x) for x in digests]


@pytest.mark.parametrize(("unix", "workers"), [(False, "1"), (False, "2"), (True, "1")])
def test_a_second_server_cannot_take_the_address(
    copy_file, contrary_file, socket_address, unix, workers
):
    listen = socket_address if unix else "127.0.0.1:0"
    with ServerProcess(copy_file, "--workers", workers, listen=listen) as first:
        second = bdq_command(
            "serve", contrary_file, "--listen", first.address, "--workers", workers
        )
        assert second.returncode == 1
        assert "cannot listen" in second.stderr
        with bdq.connect(first.address, 10) as policy:
            assert policy.act(UP).tolist() == [1, 1]


def test_a_file_in_the_sockets_place_is_left_alone(copy_file, socket_address):
    path = Path(socket_address.removeprefix("unix:"))
    path.write_text("mine")
    assert "not a socket" in bdq_command("serve", copy_file, "--listen", socket_address).stderr
    assert path.read_text() == "mine"


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_damaged_file_is_refused_at_the_start(copy_file, tmp_path, workers):
    (tmp_path / "cut.onnx").write_bytes(copy_file.read_bytes()[:-500])
    result = bdq_command(
        "serve", tmp_path / "cut.onnx", "--listen", "127.0.0.1:0", "--workers", workers
    )
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "damaged" in result.stderr


def test_a_required_contract_admits_only_a_policy_that_fits(local, contrary_file, masked_file):
    environment = os.environ | {"BDQ_CONTRACT": local.spec.contract}
    result = bdq_command("serve", masked_file, "--listen", "127.0.0.1:0", env=environment)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("bdq serve: 'masked' has the contract")
    with ServerProcess(contrary_file, env=environment) as server:
        check_health(server.address, 10)


@pytest.mark.parametrize("flag", ["--watch", "--no-watch"])
def test_reloading_swaps_good_files_and_keeps_serving_through_bad_ones(
    tmp_path, copy_file, contrary_file, masked_file, flag, free_address
):
    path, metrics = tmp_path / "policy.onnx", free_address()

    def deploy(data, result, count):
        (tmp_path / "next").write_bytes(data)
        (tmp_path / "next").replace(path)
        if flag == "--no-watch":
            server.process.send_signal(signal.SIGHUP)
        eventually(lambda: metric(metrics, "bdq_reloads_total", result=result) == count)

    path.write_bytes(copy_file.read_bytes())
    with (
        ServerProcess(path, flag, "--metrics", metrics) as server,
        bdq.connect(server.address, 10) as policy,
    ):
        for name, labels in AT_ZERO:
            assert metric(metrics, name, **labels) == 0
        deploy(contrary_file.read_bytes()[:-1], "refused", 1)
        deploy(masked_file.read_bytes(), "refused", 2)
        assert policy.act(UP).tolist() == [1, 1]
        assert live(metrics, copy_file) == [1]
        deploy(contrary_file.read_bytes(), "loaded", 1)
        assert policy.act(UP).tolist() == [-1, -1]
        assert policy.last.digest == bdq.load(contrary_file).digest
        assert live(metrics, copy_file, contrary_file) == [0, 1]


def test_excess_streams_are_refused_while_health_answers(copy_file, socket_address):
    environment = os.environ | {"BDQ_MAX_STREAMS": "40"}
    with ExitStack() as stack:
        server = stack.enter_context(
            ServerProcess(copy_file, listen=socket_address, env=environment)
        )

        def client(lane):
            return stack.enter_context(bdq.connect(server.address, 10, lane=lane))

        admitted = []
        for number in range(40):
            admitted.append(client(lane=number < 3))
            admitted[-1].act(UP)
        for lane in (True, False):
            with pytest.raises(bdq.LimitError, match="full"):
                client(lane).act(UP)
        check_health(server.address, 10)
        admitted[0].close()
        fallback = stack.enter_context(bdq.connect(server.address, 10, fallback=[0, 0]))
        eventually(lambda: fallback.act(UP).tolist() == [1, 1])


FREEZING = """
import os, signal, sys, bdq
policies = [bdq.connect(sys.argv[1], 10, lane=lane) for lane in (True, False)]
[policy.act([1, 1, 7]) for policy in policies]
os.kill(os.getpid(), signal.SIGSTOP)
"""


def test_frozen_peers_are_freed_and_idle_ones_keep_working(copy_file, socket_address, free_address):
    metrics = free_address()
    with (
        ServerProcess(copy_file, "--metrics", metrics, listen=socket_address) as server,
        bdq.connect(server.address, 10) as on_lane,
        bdq.connect(server.address, 10, lane=False) as on_stream,
        subprocess.Popen([sys.executable, "-c", FREEZING, server.address]) as peer,
    ):
        try:
            eventually(lambda: metric(metrics, "bdq_actions_total") == 2)
            eventually(lambda: metric(metrics, "bdq_streams") == 1, 40)  # gRPC's default is 60 s
        finally:
            peer.kill()
        assert on_lane.act(UP).tolist() == on_stream.act(UP).tolist() == [1, 1]
        assert metric(metrics, "bdq_request_seconds_count", via="lane") == 2


def test_sigterm_ends_streams_between_steps_and_cleans_up(copy_file, socket_address):
    with (
        ServerProcess(copy_file, listen=socket_address, stderr=subprocess.PIPE) as server,
        bdq.connect(server.address, 10) as on_lane,
        open_channel(server.address) as channel,
    ):
        requests = SimpleQueue()
        replies = PolicyStub(channel).ActStream(iter(requests.get, None))
        requests.put(ActRequest(observation=UP))
        assert next(replies).action == on_lane.act(UP).tolist()
        assert server.stop() == 0
        with pytest.raises(grpc.RpcError, match="the server is shutting down"):
            next(replies)
        requests.put(None)
        with server.process.stderr as log:
            assert [line.split()[1] for line in log] == ["INFO", "INFO"]
    assert [f.name for f in Path(socket_address.removeprefix("unix:")).parent.iterdir()] == [
        "s.lock"
    ]


def test_a_stop_just_after_clients_gave_up_is_quiet(copy_file, socket_address):
    with ServerProcess(copy_file, listen=socket_address, stderr=subprocess.PIPE) as server:
        policies = [bdq.connect(server.address, 0.02, lane=lane) for lane in [False, True] * 3]
        server.process.send_signal(signal.SIGSTOP)
        os.waitpid(server.process.pid, os.WUNTRACED)
        for policy in policies:
            with policy:
                for _ in range(4):
                    with pytest.raises(bdq.UnavailableError):
                        policy.act(UP)
        server.process.terminate()
        server.process.send_signal(signal.SIGCONT)
        with server.process.stderr as log:
            assert "Traceback" not in log.read()
        assert server.process.wait() == 0


@pytest.mark.parametrize("unix", [False, True])
def test_workers_share_clients_metrics_and_reloads(
    tmp_path, copy_file, contrary_file, socket_address, unix, free_address
):
    path, metrics = tmp_path / "policy.onnx", free_address()
    path.write_bytes(copy_file.read_bytes())
    flags = "--workers", "2", "--metrics", metrics, "--max-streams", "1"
    with ExitStack() as stack:
        listen = socket_address if unix else "127.0.0.1:0"
        server = stack.enter_context(ServerProcess(path, *flags, listen=listen))

        def admitted():
            policy = stack.enter_context(bdq.connect(server.address, 10, fallback=[0, 0]))
            return policy.act(UP).any() and policy

        for name, labels in AT_ZERO:
            assert metric(metrics, name, **labels) == 0
        policies = [eventually(admitted), eventually(admitted)]  # one on each worker
        assert metric(metrics, "bdq_actions_total", model="policy") == 2
        path.write_bytes(contrary_file.read_bytes())
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: all(policy.act(UP).tolist() == [-1, -1] for policy in policies))
        assert live(metrics, copy_file, contrary_file) == [0, 1]
        assert server.stop() == 0


@pytest.mark.parametrize("victim", ["worker", "supervisor"])
def test_no_worker_outlives_a_killed_part_of_the_server(copy_file, victim):
    with ServerProcess(copy_file, "--workers", "2") as server:
        children = psutil.Process(server.process.pid).children()
        workers = [child for child in children if "spawn_main" in " ".join(child.cmdline())]
        (workers[0] if victim == "worker" else server.process).kill()
        assert server.process.wait(60) != 0
        eventually(lambda: all(not w.is_running() or w.status() == "zombie" for w in workers))


def test_mutual_tls(copy_file, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    for name, issuer in (("server", authority), ("client", authority), ("stranger", trustme.CA())):
        issuer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / name)
    ca, own, client, stranger = (tmp_path / n for n in ("ca", "server", "client", "stranger"))
    tls = "--tls-cert", own, "--tls-key", own

    with ServerProcess(copy_file, *tls) as server, bdq.connect(server.address, 10, ca=ca) as policy:
        assert policy.act(UP).tolist() == [1, 1]
    with ServerProcess(copy_file, *tls, "--tls-client-ca", ca) as server:
        with bdq.connect(server.address, 10, ca=ca, cert=client, key=client) as policy:
            assert policy.act(UP).tolist() == [1, 1]
        for files in ({}, {"ca": ca}, {"ca": ca, "cert": stranger, "key": stranger}):
            with pytest.raises(bdq.UnavailableError):
                bdq.connect(server.address, connect_timeout=0.3, **files)
    wrong_key = "--tls-cert", own, "--tls-key", client, "--listen", "127.0.0.1:0"
    assert "TLS files" in bdq_command("serve", copy_file, *wrong_key).stderr


def test_tls_switches_the_lane_off(copy_file, tmp_path, socket_address):
    pem = tmp_path / "server"
    trustme.CA().issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(pem)
    with ServerProcess(copy_file, "--tls-cert", pem, "--tls-key", pem, listen=socket_address):
        assert not Path(socket_address.removeprefix("unix:") + ".lane").exists()
