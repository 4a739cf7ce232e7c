"""Action round trips of bdq, Triton and MLServer, on the same files in one run."""

import argparse
import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np
import psutil
import tritonclient.grpc as triton

import bdq
from bdq.serve.model import open_session
from bdq.serve.process import ServerProcess

from .peer_servers import TRITON_VARIANTS, mlserver, triton_server
from .policies import SIZES, policy_file
from .results import Results

PACES = {"back to back": (0, 10_000), "1000 Hz": (1000, 4_000), "100 Hz": (100, 1_500)}
TURNS = 10  # the ways take turns, so that a slow spell of the machine falls on all of them
CLIENTS = 16
LOAD_SECONDS = 3.0
Act = Callable[[np.ndarray], np.ndarray]


class Way(NamedTuple):
    client: str  # onnxruntime, local, grpc, lane, unary or stream
    address: str
    model: str


@contextmanager
def opened(way: Way) -> Iterator[Act]:
    """From a numpy observation, or a batch of them, to a numpy action, by the product's client."""
    if way.client == "onnxruntime":
        session = open_session(Path(way.address).read_bytes())
        yield lambda x: session.run(["action"], {"observation": np.atleast_2d(x)})[0]
    elif way.client in ("local", "grpc", "lane"):
        remote = {"model": way.model, "lane": way.client == "lane"}
        policy = (
            bdq.load(way.address)
            if way.client == "local"
            else bdq.connect(way.address, 10, **remote)
        )
        with policy:
            yield lambda x: policy.act(x) if x.ndim == 1 else policy.act_batch(x)
    else:
        with triton.InferenceServerClient(way.address) as client:
            yield open_inference_act(client, way)


def open_inference_act(client: Any, way: Way) -> Act:
    replies: SimpleQueue = SimpleQueue()
    tensors = {kind: triton.InferInput("observation", [1, 1], kind) for kind in ("FP32", "UINT8")}
    if way.client == "stream":
        client.start_stream(lambda result, error: replies.put(result or error))

    def act(x: np.ndarray) -> np.ndarray:
        rows = np.atleast_2d(x)
        kind = "UINT8" if rows.dtype == np.uint8 else "FP32"
        inputs = [tensors[kind].set_shape(rows.shape).set_data_from_numpy(rows)]
        if way.client == "unary":
            return client.infer(way.model, inputs).as_numpy("action")
        client.async_stream_infer(way.model, inputs)
        return replies.get().as_numpy("action")

    return act


def observations_for(file: Path, count: int) -> np.ndarray:
    spec = bdq.load(file).spec
    shape = count, spec.observation.size
    return np.random.default_rng(0).uniform(spec.seen_low, spec.seen_high, shape).astype("f4")


def round_trips(
    ways: dict[str, Way], file: Path, inputs: np.ndarray, hertz: int, count: int
) -> dict:
    local, seconds = bdq.load(file), {name: [] for name in ways}
    with ExitStack() as stack:
        acts = {name: stack.enter_context(opened(way)) for name, way in ways.items()}
        for act in acts.values():  # warms up, and shows that all of them do the same job
            for x in inputs:
                assert np.array_equal(act(x).ravel(), local.act_batch(np.atleast_2d(x)).ravel())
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
        with opened(way) as act:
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
            loaded = served | {
                "bdq, direct lane, 2 workers": Way("lane", unix_2, size),
                "bdq, gRPC, TCP, 2 workers": Way("grpc", tcp_2, size),
            }
            for suffix in filter(None, TRITON_VARIANTS):
                for name, address in (("TCP", triton_tcp), ("Unix socket", triton_unix)):
                    loaded[f"Triton, stream, {name}, {suffix[1:]}"] = Way(
                        "stream", address, size + suffix
                    )

            ways, batches = in_process | served, rows.reshape(2, 256, -1)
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
