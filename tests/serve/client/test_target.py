import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack

import pytest
import trustme

import bdq
from bdq.serve.client import dialer
from bdq.serve.client.target import Target, parse_target
from bdq.serve.process import ServerProcess

UP = [1, 1, 7]


@pytest.mark.parametrize(
    ("address", "target"),
    [
        ("robot:5", Target((("robot", 5),))),
        ("robot", Target((("robot", 443),))),
        ("grpc://[::1]:5", Target((("::1", 5),))),
        ("dns:///robot:5", Target((("robot", 5),))),
        ("dns:robot", Target((("robot", 443),))),
        ("dns:5", Target((("dns", 5),))),
        ("ipv6:[::1]:5,[::2]", Target((("::1", 5), ("::2", 443)))),
        ("http://robot/", Target((("robot", 80),), tls=False)),
        ("https://robot:5", Target((("robot", 5),), tls=True)),
        ("unix:///run/s", Target(unix="/run/s")),
        ("unix-abstract:s", Target(unix="\0s")),
    ],
)
def test_address_forms(address, target):
    assert parse_target(address) == target


@pytest.mark.parametrize(
    "address", ["50051", "", "/run/s", "tcp://robot:5", "http://robot:5/v1", "dns://ns/robot", None]
)
def test_another_form_is_refused_with_an_example(address):
    with pytest.raises(bdq.ConfigError, match=r"127.0.0.1:50051|HOST:PORT"):
        parse_target(address)


@pytest.mark.parametrize("form", ["dns:///{}", "http://{}"])
def test_a_server_is_reached_by_a_uri(server, form):
    with bdq.connect(form.format(server.address), 10) as policy:
        assert policy.act(UP).tolist() == [1, 1]


def test_a_silent_or_refusing_address_does_not_hold_up_the_next(server, free_address, monkeypatch):
    monkeypatch.setattr(dialer, "DIAL_SECONDS", 3600)  # to wait for the first would be to fail
    with ExitStack() as stack:
        # A listener with a full backlog drops further connections without an answer.
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        stack.enter_context(socket.create_connection(listener.getsockname()))
        address = f"ipv4:127.0.0.1:{listener.getsockname()[1]},{free_address()},{server.address}"
        with bdq.connect(address, 10, connect_timeout=20) as policy:
            assert policy.act(UP).tolist() == [1, 1]


def test_https_trusts_the_systems_roots_and_no_others(copy_file, tmp_path, monkeypatch):
    authority, pem = trustme.CA(), tmp_path / "server"
    authority.cert_pem.write_to_path(tmp_path / "roots")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    with ServerProcess(copy_file, "--tls-cert", pem, "--tls-key", pem) as server:
        with pytest.raises(bdq.UnavailableError):
            bdq.connect(f"https://{server.address}", connect_timeout=0.3)
        with pytest.raises(bdq.ConfigError, match="write https://"):
            bdq.connect(f"http://{server.address}", ca=tmp_path / "roots")
        variable = ssl.get_default_verify_paths().openssl_cafile_env
        monkeypatch.setenv(variable, str(tmp_path / "roots"))
        with bdq.connect(f"https://{server.address}", 10) as policy:
            assert policy.act(UP).tolist() == [1, 1]


WITHOUT_UNIX = """
import os, socket, sys
del os.sched_yield, os.sched_getaffinity, os.fork, socket.AF_UNIX
sys.modules.update(uvloop=None, fcntl=None, resource=None)
import bdq, bdq.cpus
assert bdq.cpus.usable_cores()
print(bdq.load(sys.argv[1]).act([1, 1, 7]), bdq.connect(sys.argv[2], 10).act([1, 1, 7]))
bdq.connect("unix:/run/s")
"""


def test_the_client_and_load_need_nothing_that_windows_lacks(copy_file, server):
    command = [sys.executable, "-c", WITHOUT_UNIX, copy_file, server.address]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.stdout == "[1. 1.] [1. 1.]\n", result.stderr
    assert "ConfigError: this system has no Unix sockets" in result.stderr
