"""What state and recording add to the median step, in process, on the lane and over gRPC."""

import argparse
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

import bdq
from bdq.serve.process import ServerProcess

from .policies import SIZES, WORK

LIMITED = {"smoothing": 0.5, "max_change": 0.2}
POLICIES = {"plain": {}, "limited": LIMITED, "history": LIMITED | {"history": 3}}
BLOCK = 100  # steps. The cases take turns, so that a slow spell of the machine falls on all.


def policy_file(name: str) -> Path:
    path = WORK / "step_costs" / f"{name}.onnx"
    if not path.exists():
        from bdq.export import export
        from bdq.train import train

        env, bins = SIZES["small"]
        settings = {"hidden": [256, 256], "bins": bins, "steps": 2_000, "eval_episodes": 0}
        export(train(env, path.with_suffix(""), progress=False, **settings, **POLICIES[name]), path)
    return path


def medians(steps: dict[str, Callable[[], object]], turns: int, hertz: float) -> dict[str, float]:
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(turns):
        for name, step in steps.items():
            for _ in range(BLOCK):
                if hertz:
                    time.sleep(1 / hertz)
                start = time.perf_counter()
                step()
                seconds[name].append(time.perf_counter() - start)
    return {name: float(np.median(times)) * 1e6 for name, times in seconds.items()}


def step_of(policy, **options) -> Callable[[], object]:
    middle = np.mean([policy.spec.seen_low, policy.spec.seen_high], 0, np.float32)
    return partial(policy.act, middle, **options)


def main(turns: int, hertz: float) -> None:
    files = {name: policy_file(name) for name in POLICIES}
    with ExitStack() as stack:
        work = stack.enter_context(tempfile.TemporaryDirectory())

        def serve(name: str, *flags: str) -> str:
            server = ServerProcess(*files.values(), *flags, listen=f"unix:{work}/{name}")
            return stack.enter_context(server).address

        def connect(address: str, name: str, way: str):
            return stack.enter_context(bdq.connect(address, 10, model=name, lane=way == "lane"))

        plain, recording = serve("plain"), serve("recording", "--record", f"{work}/steps")
        for way in "bdq.load", "lane", "gRPC":
            steps = {
                name: step_of(bdq.load(file) if way == "bdq.load" else connect(plain, name, way))
                for name, file in files.items()
            }
            times = medians(steps, turns, hertz)
            base = times.pop("plain")
            added = ", ".join(f"{name} {us - base:+.1f} us" for name, us in times.items())
            print(f"{way:<9} {base:6.1f} us without state; {added}", flush=True)
        for way in "lane", "gRPC":
            steps = {
                "off": step_of(connect(plain, "plain", way)),
                "on": step_of(connect(recording, "plain", way), reward=1.0),
            }
            off, on = medians(steps, turns, hertz).values()
            print(f"{way:<9} {off:6.1f} us unrecorded; recorded with a reward {on / off - 1:+.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=100, help=f"blocks of {BLOCK} steps")
    parser.add_argument("--hertz", type=float, default=0, help="the pace; 0 is back to back")
    arguments = parser.parse_args()
    main(arguments.turns, arguments.hertz)
