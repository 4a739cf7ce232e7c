"""Starting Triton and MLServer on loopback, with the same ONNX files as our server."""

import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from .peer_environments import FOLDER, SERVERS_PYTHON, peer_environment

TRITON_CONFIG = """
backend: "python"
max_batch_size: 4096
input {{ name: "observation" data_type: TYPE_FP32 dims: -1 }}
output {{ name: "action" data_type: TYPE_FP32 dims: -1 }}
instance_group {{ count: {count} kind: KIND_CPU }}
parameters {{ key: "file" value {{ string_value: {file} }} }}
{extra}
"""
# Suffixes of the model's name. Under load Triton is credited with the best of them.
TRITON_VARIANTS = {"": (1, ""), "_two": (2, ""), "_batched": (1, "dynamic_batching {}")}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running(
    command: list, address: str, files: list[Path], folder: Path, **env: str
) -> Iterator[str]:
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            command, env=os.environ | env, cwd=folder, stdout=log, stderr=log
        ) as process,
    ):
        try:
            for _ in range(120):
                with (
                    suppress(InferenceServerException),
                    triton.InferenceServerClient(address) as client,
                ):
                    if all(client.is_model_ready(file.stem) for file in files):
                        break
                if process.poll() is not None:
                    raise RuntimeError((folder / "log").read_text()[-3000:])
                time.sleep(0.5)
            yield address
        finally:
            process.terminate()


def triton_server(files: list[Path], folder: Path, unix: bool):
    root = peer_environment("triton")
    packages = root / "lib" / SERVERS_PYTHON / "site-packages"
    base = (root / "bin/python").resolve().parents[1]
    home = packages / "pytriton/tritonserver"
    stub = home / "backends/python/triton_python_backend_stub"
    if not stub.exists():
        version = SERVERS_PYTHON.removeprefix("python")
        shutil.copy(home / "python_backend_stubs" / version / stub.name, stub)
        stub.chmod(0o755)
    for file in files:
        for suffix, (count, extra) in TRITON_VARIANTS.items():
            model = folder / "models" / f"{file.stem}{suffix}"
            (model / "1").mkdir(parents=True)
            shutil.copy(FOLDER / "triton_model.py", model / "1/model.py")
            quoted = json.dumps(str(file.absolute()), ensure_ascii=False)
            (model / "config.pbtxt").write_text(
                TRITON_CONFIG.format(count=count, file=quoted, extra=extra)
            )
    # Triton has no option for a Unix socket, but it joins these two into an address for gRPC.
    host, port = f"unix:{folder}/socket" if unix else "127.0.0.1", free_port()
    command = [
        home / "bin/tritonserver",
        f"--model-repository={folder / 'models'}",
        f"--backend-directory={home / 'backends'}",
        f"--grpc-address={host}",
        f"--grpc-port={port}",
        "--allow-http=0",
        "--allow-metrics=0",
        "--exit-timeout-secs=1",
    ]
    return running(
        command,
        f"{host}:{port}",
        files,
        folder,
        PATH=f"{root / 'bin'}:{os.environ['PATH']}",
        PYTHONHOME=str(base),
        PYTHONPATH=str(packages),
        LD_LIBRARY_PATH=f"{base}/lib:{packages / 'nvidia_pytriton.libs'}",
    )


def mlserver(files: list[Path], folder: Path):
    port = free_port()
    for file in files:
        (folder / file.stem).mkdir(parents=True)
        settings = {
            "name": file.stem,
            "implementation": "mlserver_model.OnnxModel",
            "parameters": {"uri": str(file.absolute())},
        }
        (folder / file.stem / "model-settings.json").write_text(json.dumps(settings))
    settings = {
        "host": "127.0.0.1",
        "grpc_port": port,
        "http_port": free_port(),
        "metrics_endpoint": None,
        "debug": False,
        "parallel_workers": 0,  # in its own process, with no queue: its quickest mode
    }
    (folder / "settings.json").write_text(json.dumps(settings))
    command = [peer_environment("mlserver") / "bin/mlserver", "start", folder]
    return running(command, f"127.0.0.1:{port}", files, folder, PYTHONPATH=str(FOLDER))
