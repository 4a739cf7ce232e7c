"""The server's peak memory under the largest legal load, against the Kubernetes file's limit.

Every stream and unary call that the server allows sends the largest request that it allows, all at
once and several times over. Meanwhile a control loop checks its actions. The server runs under
RLIMIT_DATA, so an allocation past the limit fails. That cap also counts memory that is reserved and
never touched, such as thread stacks, and leaves out code, so the peak resident size is checked too.
"""

import argparse
import json
import os
import re
import resource
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import grpc
import numpy as np

import bdq
from bdq.protos.policy_pb2 import ActReply, ActRequest
from bdq.serve.process import ServerProcess
from bdq.serve.server.settings import ServerSettings
from bdq.serve.wire import error_of

from . import synthetic
from .policies import WORK

MANIFEST = Path(__file__).parent.parent / "deploy/kubernetes.yaml"
STREAMS, UNARY_CALLS = ["lane", "grpcio stream"], ["client", "grpcio unary", "grpcio unary, typed"]
ROUNDS = 3
SENDERS_BYTES = 2**30  # of requests at once, because this process holds several copies of each
TIMEOUT = 20.0
Ask = Callable[[], np.ndarray]


def image_policy() -> Path:
    """A policy for Atari's frames, because a batch of images costs the most memory."""
    if not (path := WORK / "image.onnx").exists():
        from bdq.export import export
        from bdq.train import train

        settings = {
            "steps": 64,
            "replay_size": 256,
            "envs": 2,
            "eval_episodes": 0,
            "progress": False,
        }
        arguments = {"branches": 6, "observation": "image"}
        run = train(
            f"{synthetic.__name__}:Synthetic-v0",
            path.with_suffix(""),
            env_args=arguments,
            **settings,
        )
        export(run, path)
    return path


def manifest_limits() -> tuple[int, dict[str, str]]:
    """The container's memory limit in bytes, and the variables that set the server's limits."""
    text = MANIFEST.read_text()
    (mebibytes,) = re.findall(r"limits: \{memory: (\d+)Mi", text)
    return int(mebibytes) * 2**20, dict(re.findall(r'name: (BDQ_MAX_\w+), value: "(\d+)"', text))


@contextmanager
def sender(way: str, address: str, rows: np.ndarray, message: bytes) -> Iterator[Ask]:
    """A function that sends the batch on a connection of its own, and returns the actions."""
    if way in ("lane", "client"):
        with bdq.connect(address, TIMEOUT, connect_timeout=TIMEOUT, lane=way == "lane") as policy:
            yield lambda: policy.act_batch(rows)
        return
    with grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:

        def ask() -> np.ndarray:
            if way == "grpcio stream":
                method = channel.stream_stream("/bdq.v1.Policy/ActStream")
                *_, answer = method(iter([message] * ROUNDS), timeout=TIMEOUT)  # pipelined
            else:
                answer = channel.unary_unary("/bdq.v1.Policy/Act")(message, timeout=TIMEOUT)
            if (reply := ActReply.FromString(answer)).HasField("error"):
                raise error_of(reply.error.code, reply.error.message)
            return np.float32(reply.action or np.frombuffer(reply.raw_action, "<f4"))

        yield ask


def largest_request(way: str, model: Any, settings: ServerSettings) -> tuple[np.ndarray, bytes]:
    layout, typed = model.spec.observation, way.endswith("typed")
    row_bytes = layout.size * (4 if typed else layout.row_dtype.itemsize)
    count = min((settings.max_message_bytes - 100) // row_bytes, settings.max_batch)
    rows = np.random.default_rng(0).integers(256, size=(count, *layout.row_shape), dtype=np.uint8)
    rows = rows.astype(layout.row_dtype)
    values = (
        {"observation": rows.ravel().tolist()} if typed else {"raw_observation": rows.tobytes()}
    )
    return rows, ActRequest(batch=count, **values).SerializeToString()


def outcome(ask: Ask, expected: np.ndarray) -> str:
    try:
        return "right" if np.array_equal(ask().ravel(), expected.ravel()) else "wrong"
    except bdq.LimitError:
        return "refused"
    except grpc.RpcError as error:
        refused = error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        return "refused" if refused else f"failed: {error.details()}"
    except bdq.Error as error:
        return f"failed: {error}"


def measure(file: Path, ways: list[str], variables: dict[str, str], cap: int | None) -> dict:
    """Run one load on a fresh server. The ways of each kind share the server's limit."""
    model = bdq.load(file)
    limits = {name.removeprefix("BDQ_").lower(): value for name, value in variables.items()}
    settings = ServerSettings.parse({"models": [file], **limits})
    with ExitStack() as stack:
        listen = f"unix:{stack.enter_context(tempfile.TemporaryDirectory())}/socket"
        flags = "--metrics", "127.0.0.1:0"
        server = ServerProcess(file, *flags, listen=listen, env=os.environ | variables)
        pid = stack.enter_context(server).process.pid
        if cap:
            resource.prlimit(pid, resource.RLIMIT_DATA, (cap, cap))
        control = stack.enter_context(bdq.connect(listen, TIMEOUT))
        jobs = []
        for way in ways:
            rows, message = largest_request(way, model, settings)
            expected = model.act_batch(rows)
            sharing = set(ways) & set(STREAMS if way in STREAMS else UNARY_CALLS)
            affordable = SENDERS_BYTES // len(ways) // len(message)
            for _ in range(min((settings.max_streams - 1) // len(sharing), affordable)):
                jobs.append((stack.enter_context(sender(way, listen, rows, message)), expected))
        start = threading.Barrier(len(jobs))

        def send(ask: Ask, expected: np.ndarray) -> list[str]:
            start.wait()
            return [outcome(ask, expected) for _ in range(ROUNDS) if server.process.poll() is None]

        pool = stack.enter_context(ThreadPoolExecutor(len(jobs)))
        sending = [pool.submit(send, *job) for job in jobs]
        steps, action = Counter[str](), model.act(rows[0])
        while not all(future.done() for future in sending):
            steps[outcome(lambda: control.act(rows[0]), action)] += 1
        batches = Counter(result for future in sending for result in future.result())
        peak = re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    peak_mib = int(peak[0]) // 1024 if peak else None  # a server that died has none
    return {"senders": len(jobs), "peak MiB": peak_mib, "batches": batches, "control steps": steps}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policy", type=Path, help="an ONNX file; by default an image policy")
    parser.add_argument("--defaults", action="store_true", help="use the server's default limits")
    parser.add_argument("--no-cap", action="store_true", help="measure without RLIMIT_DATA")
    parser.add_argument("--ways", nargs="+", choices=STREAMS + UNARY_CALLS, help="one mixed load")
    arguments = parser.parse_args()
    memory, variables = manifest_limits()
    file, passed = arguments.policy or image_policy(), True
    every = STREAMS + UNARY_CALLS
    loads = [*([way] for way in every), ["grpcio stream", "grpcio unary"], every]
    for ways in [arguments.ways] if arguments.ways else loads:
        cap = None if arguments.no_cap else memory
        result = measure(file, ways, {} if arguments.defaults else variables, cap)
        print(" + ".join(ways), json.dumps(result), flush=True)
        passed &= (result["peak MiB"] or memory) * 2**20 < memory
        passed &= set(result["batches"]) <= {"right", "refused"}
        passed &= set(result["control steps"]) <= {"right"}
    return not passed


if __name__ == "__main__":
    raise SystemExit(main())
