"""Several clients check every action while the server is reloaded, killed and sent garbage."""

import argparse
import itertools
import json
import multiprocessing
import os
import signal
import socket
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import psutil

import bdq
from bdq.protos.policy_pb2 import ActRequest
from bdq.serve.process import ServerProcess
from bdq.serve.wire import frame

from .policies import policy_file

CLIENTS = 4  # half on the lane, half on gRPC
TIMEOUT = 0.05
MAX_SECONDS = 1_800


def mangled(message: bytes, rng: np.random.Generator) -> bytes:
    """The message with a few bytes flipped, replaced, added or removed."""
    data = bytearray(message)
    for _ in range(rng.integers(1, 4)):
        place, kind = rng.integers(len(data)), rng.integers(3)
        if kind == 0:
            data[place] ^= 1 << rng.integers(8)
        else:
            data[place : place + rng.integers(3)] = rng.bytes(rng.integers(5))
    return bytes(data)


def control(number: int, address: str, files: list[Path], steps: Any, stop: Any, out: Any) -> None:
    models = {model.digest: model for model in map(bdq.load, files)}
    rng, counts = np.random.default_rng(number), Counter[str]()
    with bdq.connect(address, TIMEOUT, lane=number % 2 == 0, connect_timeout=60) as policy:
        low, high = np.float32(policy.spec.seen_low), np.float32(policy.spec.seen_high)
        while not stop.value:
            observation = low + (high - low) * rng.random(len(low), np.float32)
            try:
                action = policy.act(observation)
            except bdq.UnavailableError:
                counts["missed"] += 1
                continue
            right = np.array_equal(action, models[policy.last.digest].act(observation))
            counts["right" if right else "wrong"] += 1
            counts[f"from {policy.last.digest:.8}"] += 1
            steps[number] += 1
    out.put(counts)


class FaultInjector:
    """Each method is one thing that goes wrong in the field."""

    def __init__(self, folder: Path, files: list[Path], clients: list[Any]) -> None:
        self.path, self.address = folder / "policy.onnx", f"unix:{folder}/socket"
        self.files, self.clients = itertools.cycle(files), clients
        self.rng = np.random.default_rng(0)
        self.path.write_bytes(next(self.files).read_bytes())
        self.log = (folder / "log").open("w")
        self.server = ServerProcess(self.path, listen=self.address, stderr=self.log)

    def reload(self) -> None:
        self.path.write_bytes(next(self.files).read_bytes())
        self.server.process.send_signal(signal.SIGHUP)

    def reload_damaged(self) -> None:
        good = self.path.read_bytes()
        self.path.write_bytes(good[: len(good) // 2])
        self.server.process.send_signal(signal.SIGHUP)
        time.sleep(0.1)
        self.path.write_bytes(good)

    def freeze_server(self) -> None:
        self._freeze(self.server.process.pid)

    def freeze_client(self) -> None:
        self._freeze(self.clients[self.rng.integers(CLIENTS)].pid)

    def send_garbage(self) -> None:
        request = ActRequest(sequence=1, raw_observation=bytes(68)).SerializeToString()
        garbage = [mangled(request, self.rng) for _ in range(100)]
        with grpc.insecure_channel(self.address) as channel, suppress(grpc.RpcError):
            list(channel.stream_stream("/bdq.v1.Policy/ActStream")(iter(garbage), timeout=10))
        with socket.socket(socket.AF_UNIX) as lane, suppress(OSError):
            lane.connect(self.address.removeprefix("unix:") + ".lane")
            lane.sendall(b"".join(map(frame, garbage)) + self.rng.bytes(50))

    def kill_and_restart(self) -> None:
        assert self.server.process.poll() is None, "the server died by itself"
        self.server.process.kill()
        self.server.process.wait()
        self.server = ServerProcess(self.path, listen=self.address, stderr=self.log)

    def _freeze(self, pid: int) -> None:
        os.kill(pid, signal.SIGSTOP)
        time.sleep(3 * TIMEOUT)
        os.kill(pid, signal.SIGCONT)


def soak(files: list[Path], total: int, pause: float) -> dict[str, Any]:
    """Kills come only in the first third, so that memory is then watched in one process."""
    context = multiprocessing.get_context("spawn")
    steps, stop, out = context.RawArray("q", CLIENTS), context.RawValue("b"), context.Queue()
    counts, memory, clients = Counter[str](), [], []
    deadline = time.monotonic() + MAX_SECONDS
    with tempfile.TemporaryDirectory() as folder:
        faults = FaultInjector(Path(folder), files, clients)
        try:
            for number in range(CLIENTS):
                arguments = number, faults.address, files, steps, stop, out
                clients.append(context.Process(target=control, args=arguments, daemon=True))
                clients[-1].start()
            while not all(steps) and time.monotonic() < deadline:
                time.sleep(0.05)
            while (not memory or sum(steps) < total) and time.monotonic() < deadline:
                assert all(client.is_alive() for client in clients), "a client died"
                events = ["reload", "send_garbage", "freeze_client", "reload_damaged"]
                early = sum(steps) < total / 3 or not counts
                for event in [*events, "freeze_server", *["kill_and_restart"] * early]:
                    time.sleep(pause)
                    getattr(faults, event)()
                    counts[event] += 1
                if not early:
                    memory.append(psutil.Process(faults.server.process.pid).memory_info().rss)
            stop.value = True
            for _ in clients:
                counts += out.get(timeout=60)
        finally:
            stop.value = True
            faults.server.stop()
            faults.log.close()
        failures = [x for x in Path(folder, "log").read_text().splitlines() if "Traceback" in x]
    megabytes = [round(size / 1e6, 1) for size in memory]
    return {"wrong": 0, **counts, "tracebacks": failures, "server_megabytes": megabytes}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    result = soak([policy_file("small", seed) for seed in (0, 1)], parser.parse_args().steps, 0.4)
    print(json.dumps(result))
    raise SystemExit(bool(result["wrong"] or result["tracebacks"]))
