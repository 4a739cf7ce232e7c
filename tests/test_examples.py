import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bdq
from bdq.export import export
from bdq.serve.process import ServerProcess
from helpers import quick_train
from toys import Copy

EXAMPLES = Path(__file__).parent.parent / "examples"


def output_of(*command, **options):
    return subprocess.check_output(command, text=True, timeout=300, **options)


def test_the_paced_controller(server):
    flags = "--env", "toys:Copy-v0", "--episodes", "2"
    lines = output_of(sys.executable, EXAMPLES / "controller.py", server.address, *flags)
    assert [line.split()[0] for line in lines.splitlines()] == ["return"] * 2


@pytest.mark.skipif(not shutil.which("grpc_cpp_plugin"), reason="needs gRPC for C++")
def test_the_cpp_controller(server, local, observations, tmp_path):
    output_of("make", "-C", EXAMPLES / "cpp", f"BUILD={tmp_path}")
    lines = "".join(" ".join(map(str, row)) + "\n" for row in observations)
    actions = output_of(tmp_path / "controller", server.address, "10000", input=lines)
    assert np.array_equal(np.loadtxt(actions.splitlines(), "f4"), local.act_batch(observations))

    run = quick_train(Copy, tmp_path / "run", smoothing=0.5, history=2)
    policy, expected = bdq.load(file := export(run, tmp_path / "policy.onnx")), []
    for _ in range(2):
        policy.reset()
        expected += map(policy.act, observations)
    with ServerProcess(file) as stateful:
        command = tmp_path / "controller", stateful.address, "10000"
        actions = output_of(*command, input=f"{lines}\n{lines}")
    assert np.array_equal(np.loadtxt(actions.splitlines(), "f4"), expected)


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl")
@pytest.mark.parametrize("method", ["Act", "ActStream"])
def test_grpcurl(server, local, observations, method):
    request = json.dumps({"observation": observations[0].tolist()})
    reply = output_of(
        "grpcurl", "-plaintext", "-d", request, server.address, f"bdq.v1.Policy/{method}"
    )
    assert np.array_equal(np.float32(json.loads(reply)["action"]), local.act(observations[0]))
