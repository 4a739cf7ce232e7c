"""Robots: a quadruped against PPO, Go1, sparse pushing, and memory in place of velocities.

Every run has one thread, and its cost is its CPU time, so other load does not change a figure.
"""

import argparse
import itertools
import json
import sys
import tomllib
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from .jobs import run_jobs
from .peer_environments import FOLDER, peer_environment
from .results import Results

Runs = dict[str, list[list[dict]]]  # method, seed, mark
EXAMPLE = tomllib.loads((FOLDER.parents[1] / "examples/quadruped/train.toml").read_text())
QUADRUPED = EXAMPLE.pop("env")


class Method(NamedTuple):
    script: str  # peers/robot_<script>.py
    settings: dict[str, Any]  # with a budget: `steps` for bdq, and `seconds` of CPU for a peer
    environment: str | None = None  # a peer environment to run in
    once: bool = False  # a seed would change nothing


class Benchmark(NamedTuple):
    tasks: list[str]
    methods: dict[str, Method]


STANDING = Method("bdq", {"steps": 0}, once=True)
GO1 = {"steps": 3_600_000, "gamma": 0.97, "smoothing": 0.6, "privileged": ["privileged_state"]}
GO1 |= {"bins": 5, "steps_per_update": 32}
SHORT = {"steps": 300_000}
HIDDEN = SHORT | {"hide_velocities": True}
BENCHMARKS = {
    "quadruped": Benchmark(
        ["RestlessQuadruped-v0", QUADRUPED],
        {
            "standing": STANDING,
            "bdq": Method("bdq", EXAMPLE),
            "ppo": Method("ppo", {"seconds": 600}, "ppo"),
        },
    ),
    "go1": Benchmark(
        ["Go1JoystickFlatTerrain-v1"],
        {
            "standing": STANDING,
            "bdq": Method("bdq", GO1),
            "ppo": Method("ppo", {"seconds": 2400}, "ppo"),
        },
    ),
    "reach": Benchmark(
        ["gymnasium_robotics:FetchReach-v4"], {"bdq": Method("bdq", {"steps": 20_000}, "fetch")}
    ),
    "push": Benchmark(
        ["gymnasium_robotics:FetchPush-v4"],
        {
            "bdq": Method("bdq", {"steps": 400_000}, "fetch"),
            "tqc": Method("tqc", {"seconds": 20}, "fetch", once=True),
        },
    ),
    "history": Benchmark(
        ["HalfCheetah-v5", "Hopper-v5"],
        {
            "observed": Method("bdq", SHORT),
            "history": Method("bdq", HIDDEN | {"history": 2}),
            "hidden": Method("bdq", HIDDEN),
        },
    ),
}


def with_budget(method: Method, **budgets: int | None) -> Method:
    changes = {unit: size for unit, size in budgets.items() if size and method.settings.get(unit)}
    return method._replace(settings=method.settings | changes)


def key_of(task: str, name: str, method: Method, seed: int) -> str:
    """It has the settings, so that a result is never taken for that of other settings."""
    return f"{task} {name} {json.dumps(method.settings, sort_keys=True)} seed {seed}"


def command(task: str, method: Method, seed: int) -> list:
    name = method.environment
    python = peer_environment(name) / "bin/python" if name else sys.executable
    return [python, FOLDER / f"robot_{method.script}.py", task, seed, json.dumps(method.settings)]


def flat(figures: dict[str, Any], prefix: str = "") -> dict[str, float]:
    result = {}
    for name, value in figures.items():
        result |= flat(value, f"{name} ") if isinstance(value, dict) else {prefix + name: value}
    return result


def print_figures(runs: Runs) -> None:
    """Each figure at the end of the budget: its mean, and then every seed's."""
    for name, seeds in runs.items():
        print(f"  {name}")
        ends = [flat(curve[-1]) for curve in seeds]
        for figure in ends[0]:
            values = [end[figure] for end in ends]
            print(f"    {figure:<24}{mean(values):>14,.3f}  {values}")
        if len(seeds[0]) > 1:
            marks = (
                f"{mean(m['return'] for m in mark):.2f} at {mark[0]['cpu_seconds']:.0f} s"
                for mark in zip(*seeds, strict=True)
            )
            print(f"    mean return: {', '.join(marks)}")


def print_shares(runs: Runs) -> None:
    """The return without velocities, as a share of that with them."""
    returns = {name: mean(curve[-1]["return"] for curve in seeds) for name, seeds in runs.items()}
    observed = returns.pop("observed")
    for name, value in returns.items():
        print(f"  {name} has {value / observed:.0%} of the fully observed return")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=BENCHMARKS, help="the flags below replace parts of it")
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--methods", nargs="+")
    parser.add_argument("--steps", type=int, help="bdq's budget")
    parser.add_argument("--seconds", type=int, help="a peer's budget, in CPU seconds")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(3))
    parser.add_argument("--cores", nargs="+", type=int, help="by default, all")
    parser.add_argument("--stored", action="store_true", help="report without running the rest")
    parser.add_argument("--results", type=Path, default=Path("benchmarks/results/robots.json"))
    given = parser.parse_args()
    benchmark, results = BENCHMARKS[given.name], Results(given.results)
    tasks, jobs = given.tasks or benchmark.tasks, {}
    for seed, task, name in itertools.product(
        given.seeds, tasks, given.methods or benchmark.methods
    ):
        if name not in benchmark.methods:
            parser.error(f"{given.name} has the methods {', '.join(benchmark.methods)}")
        method = with_budget(benchmark.methods[name], steps=given.steps, seconds=given.seconds)
        seed = 0 if method.once else seed
        jobs[key_of(task, name, method, seed)] = name, (task, method, seed)
    if not given.stored:
        missing = {key: command(*job) for key, (_, job) in jobs.items() if key not in results.all()}
        run_jobs(results, missing, given.cores)
    stored = results.all()
    for task in tasks:
        runs: Runs = {}
        for key, (name, job) in jobs.items():
            if job[0] == task and key in stored:
                runs.setdefault(name, []).append(stored[key])
        print(task)
        print_figures(runs)
        if "observed" in runs:
            print_shares(runs)


if __name__ == "__main__":
    main()
