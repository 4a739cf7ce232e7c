"""The command's own process: its standard streams, and signals that come while it starts."""

import json
import os
import subprocess
import sys

import pytest

import bdq
from bdq.serve.process import ServerProcess
from helpers import COMMAND, after_shell

NOISY = """
import ctypes, os, sys
from bdq.cli import inspect, main

def run(*arguments, run=inspect.run):
    ctypes.CDLL(None).puts(b"from C")  # its buffer is flushed only when the process exits
    os.system("echo from a child")
    print("from Python", file=sys.__stdout__)
    run(*arguments)

inspect.run = run
sys.exit(main())
"""


def test_only_results_reach_stdout(copy_file, local):
    command = [sys.executable, "-c", NOISY, "inspect", copy_file, "--json"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert json.loads(result.stdout)["digest"] == local.digest
    assert sorted(result.stderr.splitlines()) == ["from C", "from Python", "from a child"]


def test_a_reader_that_has_gone_is_no_traceback(server):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, "health", server.address, "--timeout", "20"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, timeout=60)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize("redirection", ["<&- 2>&-", ""], ids=["closed", "broken"])
def test_a_server_with_no_stderr_serves_and_exits_cleanly(copy_file, monkeypatch, redirection):
    def start(command, start=subprocess.Popen, **options):
        return start(after_shell(f"exec {redirection}", command), **options)

    monkeypatch.setattr(subprocess, "Popen", start)
    reader, writer = os.pipe()
    os.close(reader)
    with ServerProcess(copy_file, stderr=writer) as server:
        os.close(writer)
        with bdq.connect(server.address, 10) as policy:
            assert policy.act([1, 1, 7]).tolist() == [1, 1]
        assert server.stop() == 0


SIGNALLED = """
import os, signal, sys
from bdq.cli import main

def send(event, arguments):
    if event == "import" and arguments[0] == "pydantic":
        os.kill(os.getpid(), signal.SIGHUP)
        os.kill(os.getpid(), signal.SIGTERM)

sys.addaudithook(send)
sys.exit(main())
"""


@pytest.mark.parametrize("workers", ["1", "2"])
def test_signals_during_imports_wait_for_the_server(copy_file, workers):
    """With no handler, such a signal is lost on PID 1, and kills any other process."""
    flags = "--listen", "127.0.0.1:0", "--workers", workers
    command = [sys.executable, "-c", SIGNALLED, "serve", copy_file, *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr
