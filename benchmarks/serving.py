"""Action round trips of bdq, Triton and MLServer, on the same files in one run."""

import argparse
import json
import multiprocessing
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import bdq
from bdq.serve.process import ServerProcess

from .clients import Way
from .peer_servers import TRITON_VARIANTS, mlserver, triton_server
from .policies import SIZES, policy_file
from .results import Results

PACES = {"back to back": (0, 10_000), "1000 Hz": (1000, 4_000), "100 Hz": (100, 1_500)}
TURNS = 10  # the ways take turns, so that a slow spell of the machine falls on all of them
CLIENTS = 16
LOAD_SECONDS = 3.0


def observations_for(file: Path, count: int) -> np.ndarray:
    spec = bdq.load(file).spec
    shape = count, spec.observation.size
    return np.random.default_rng(0).uniform(spec.seen_low, spec.seen_high, shape).astype("f4")


def round_trips(
    ways: dict[str, Way], file: Path, inputs: np.ndarray, hertz: int, count: int
) -> dict:
    local, seconds = bdq.load(file), {name: [] for name in ways}
    with ExitStack() as stack:
        acts = {name: stack.enter_context(way.open()) for name, way in ways.items()}
        for name, act in acts.items():  # warms up, and shows that all of them do the same job
            for x in inputs:
                right = x if ways[name].client == "echo" else local.act_batch(np.atleast_2d(x))
                assert np.array_equal(act(x).ravel(), right.ravel())
        for _ in range(TURNS):
            for name, act in acts.items():
                act(inputs[0])
                due = time.perf_counter()
                for number in range(count // TURNS):
                    if hertz:
                        due += 1 / hertz
                        time.sleep(max(0, due - time.perf_counter()))
                    x, start = inputs[number % len(inputs)], time.perf_counter()
                    act(x)
                    seconds[name].append(time.perf_counter() - start)
    return {
        name: dict(
            zip(
                ("p50", "p99", "p99.9"),
                (np.percentile(times, [50, 99, 99.9]) * 1e6).round(),
                strict=True,
            )
        )
        for name, times in seconds.items()
    }


def load_client(orders: Any, barrier: Any, counts: Any) -> None:
    for way, x in iter(orders.get, None):
        with way.open() as act:
            act(x)
            barrier.wait()
            count, end = 0, time.perf_counter() + LOAD_SECONDS
            while time.perf_counter() < end:
                act(x)
                count += 1
        counts.put(count)


def throughput(ways: dict[str, Way], x: np.ndarray) -> dict:
    """Actions a second from clients in processes of their own, which share the cores."""
    context = multiprocessing.get_context("spawn")
    orders, counts, barrier = context.Queue(), context.Queue(), context.Barrier(CLIENTS)
    for _ in range(CLIENTS):
        context.Process(target=load_client, args=(orders, barrier, counts), daemon=True).start()
    rates = {}
    for name, way in ways.items():
        for _ in range(CLIENTS):
            orders.put((way, x))
        total = sum(counts.get(timeout=120) for _ in range(CLIENTS))
        rates[name] = {"actions a second": round(total * len(np.atleast_2d(x)) / LOAD_SECONDS)}
    for _ in range(CLIENTS):
        orders.put(None)
    for process in context.active_children():
        process.join()
    return rates


def footprint(file: Path) -> dict:
    """Start-up, memory, idle CPU, and how soon a waiting client has an action after a restart."""
    x, ready, back = observations_for(file, 1)[0], [], []
    with ExitStack() as stack:
        server = stack.enter_context(ServerProcess(file))
        policy = stack.enter_context(bdq.connect(server.address, 0.01, fallback=lambda _: action))
        action = bdq.load(file).act(x)
        for _ in range(5):
            server.process.kill()
            for _ in range(200):  # two seconds of outage, for the backoff to grow
                policy.act(x)
            start = time.perf_counter()
            server = stack.enter_context(ServerProcess(file, listen=server.address))
            ready.append(time.perf_counter() - start)
            while policy.last.fallback:
                policy.act(x)
            back.append(time.perf_counter() - start - ready[-1])
        for _ in range(10_000):
            policy.act(x)
        process = psutil.Process(server.process.pid)
        return {
            "bdq": {
                "ready, worst of 5, s": round(max(ready), 2),
                "reconnected, worst of 5, s": round(max(back), 2),
                "resident MB": round(process.memory_info().rss / 1e6),
                "idle CPU %": process.cpu_percent(5),
            }
        }


def main(results: Results, only: str) -> None:
    files = [policy_file(size) for size in SIZES]
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def ours(listen: str, *flags: str) -> str:
            return stack.enter_context(ServerProcess(*files, *flags, listen=listen)).address

        tcp, unix = ours("127.0.0.1:0"), ours(f"unix:{work}/one")
        tcp_2, unix_2 = ours("127.0.0.1:0", "--workers=2"), ours(f"unix:{work}/two", "--workers=2")
        triton_tcp = stack.enter_context(triton_server(files, work / "tcp", unix=False))
        triton_unix = stack.enter_context(triton_server(files, work / "unix", unix=True))
        seldon = stack.enter_context(mlserver(files, work / "mlserver"))

        for file in files:
            size, rows = file.stem, observations_for(file, 512)
            in_process = {
                "bare onnxruntime": Way("onnxruntime", str(file), size),
                "bdq.load": Way("local", str(file), size),
            }
            served = {
                "bdq, direct lane": Way("lane", unix, size),
                "bdq, gRPC, Unix socket": Way("grpc", unix, size),
                "bdq, gRPC, TCP": Way("grpc", tcp, size),
                "bdq, tritonclient stream, TCP": Way("stream", tcp, size),
                "Triton, stream, Unix socket": Way("stream", triton_unix, size),
                "Triton, stream, TCP": Way("stream", triton_tcp, size),
                "Triton, unary, TCP": Way("unary", triton_tcp, size),
                "MLServer, unary, TCP": Way("unary", seldon, size),
            }
            stubs = {
                "bdq, C++, TCP": Way("c++", tcp, size),
                "Triton, C++, TCP": Way("c++, open inference", triton_tcp, size),
                "bdq, grpcio, TCP": Way("grpcio", tcp, size),
                "Triton, grpcio, TCP": Way("grpcio, open inference", triton_tcp, size),
            }
            loaded = served | {
                "bdq, direct lane, 2 workers": Way("lane", unix_2, size),
                "bdq, gRPC, TCP, 2 workers": Way("grpc", tcp_2, size),
            }
            for suffix in filter(None, TRITON_VARIANTS):
                for name, address in (("TCP", triton_tcp), ("Unix socket", triton_unix)):
                    loaded[f"Triton, stream, {name}, {suffix[1:]}"] = Way(
                        "stream", address, size + suffix
                    )

            ways, batches = in_process | served | stubs, rows.reshape(2, 256, -1)
            parts = {pace: (round_trips, ways, file, rows, *how) for pace, how in PACES.items()}
            parts["batch 256"] = round_trips, ways, file, batches, 0, 500
            parts[f"{CLIENTS} clients"] = throughput, loaded, rows[0]
            one_worker = {name: way for name, way in served.items() if "tritonclient" not in name}
            parts[f"{CLIENTS} clients, batch 256"] = throughput, one_worker, batches[0]
            parts["footprint"] = footprint, file
            for part, (measure, *arguments) in parts.items():
                if only in (key := f"{size}, {part}"):
                    table = results.get(key, measure, *arguments)
                    print(
                        key,
                        *(f"  {name:<42}{json.dumps(row)}" for name, row in table.items()),
                        sep="\n",
                        flush=True,
                    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=Path("benchmarks/results/serving.json"))
    parser.add_argument("--only", default="", help="the parts whose name has this in it")
    arguments = parser.parse_args()
    main(Results(arguments.results), arguments.only)
