"""A control loop's worst steps at 1,000 Hz, beside those of a bare socket echo in the same run.

The busy server records, counts metrics, reloads its model, and serves another client's batches.
"""

import argparse
import json
import multiprocessing
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

from bdq.serve.process import ServerProcess

from .clients import Way
from .peer_servers import free_port
from .policies import policy_file
from .results import Results
from .serving import observations_for, round_trips

HERTZ, STEPS = 1_000, 10_000
RELOAD_SECONDS = 2.0
BULK_ROWS = 256, 4_096  # in turns, with no pause


def reload_often(file: Path, started: Any) -> None:
    started.wait()
    while True:
        time.sleep(RELOAD_SECONDS)
        Path(shutil.copy(file, file.with_suffix(".new"))).replace(file)


def send_batches(way: Way, file: Path, answered: Any, started: Any) -> None:
    batches = [observations_for(file, rows) for rows in BULK_ROWS]
    with way.open() as act:
        started.wait()
        for number in count():
            answered.value += len(act(batches[number % len(batches)]))


@contextmanager
def neighbours(way: Way, file: Path) -> Iterator[Any]:
    """It gives the count of rows that the bulk client has had answered."""
    context = multiprocessing.get_context("spawn")
    answered, started = context.RawValue("q"), context.Barrier(3)
    processes = [
        context.Process(target=reload_often, args=(file, started)),
        context.Process(target=send_batches, args=(way, file, answered, started)),
    ]
    for process in processes:
        process.start()
    try:
        started.wait(60)
        yield answered
        assert all(process.is_alive() for process in processes)
    finally:
        for process in processes:
            process.terminate()


def measure(family: str, busy: bool, steps: int) -> dict:
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        file = Path(shutil.copy(policy_file("small"), work))
        flags = ["--watch", f"--record={work}/steps", f"--metrics=127.0.0.1:{free_port()}"]
        listen = f"unix:{work}/socket" if family == "unix" else "127.0.0.1:0"
        server = ServerProcess(file, *flags * busy, listen=listen, stderr=DEVNULL)
        address = stack.enter_context(server).address
        ways = {"echo": Way("echo", family, ""), "gRPC": Way("grpc", address, "")}
        if family == "unix":
            ways["direct lane"] = Way("lane", address, "")
        answered = stack.enter_context(neighbours(ways["gRPC"], file)) if busy else None
        began = time.perf_counter()
        table = round_trips(ways, file, observations_for(file, 512), HERTZ, steps)
        if answered:
            table["bulk"] = {"rows a second": round(answered.value / (time.perf_counter() - began))}
    for name in ways.keys() - {"echo"}:
        table[name]["target"] = 2 * table["echo"]["p99.9"] + table[name]["p50"]
    return table


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=Path("benchmarks/results/worst_step.json"))
    parser.add_argument("--only", default="", help="the parts whose name has this in it")
    parser.add_argument("--steps", type=int, default=STEPS)
    given = parser.parse_args()
    for family in "unix", "tcp":
        for busy in False, True:
            if given.only in (key := f"{family}, {'busy' if busy else 'alone'}"):
                for name, row in (
                    Results(given.results).get(key, measure, family, busy, given.steps).items()
                ):
                    print(f"{key:<13}{name:<14}{json.dumps(row)}", flush=True)
