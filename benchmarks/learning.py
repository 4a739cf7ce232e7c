"""Return against seconds and steps on one core: bdq beside PPO and SAC."""

import argparse
import itertools
import json
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from bdq.train.reporting.plot import draw_curves, save_figure

from .jobs import run_jobs
from .peer_environments import FOLDER, peer_environment
from .results import Results

Curves = dict[str, dict[str, list[list[dict]]]]  # task, method, seed, mark
PEERS = {
    "ppo": {"algo": "PPO", "library": "stable_baselines3"},
    "sac": {"algo": "SAC", "library": "sbx"},
    "sbx-ppo": {"algo": "PPO", "library": "sbx"},
    "zoo-ppo": {"algo": "PPO", "library": "stable_baselines3", "zoo": True},
    "zoo-sbx-ppo": {"algo": "PPO", "library": "sbx", "zoo": True},
}
TASKS = [f"{name}-v5" for name in ("Hopper", "Walker2d", "HalfCheetah", "Ant", "Humanoid")]


class Suite(NamedTuple):
    envs: list[str]
    methods: list[str]  # a peer, or bdq with any settings as JSON after it
    seconds: int
    seeds: int


SUITES = {
    "peers": Suite(TASKS, ["bdq", *PEERS], seconds=300, seeds=3),
    "long": Suite(TASKS, ["bdq"], seconds=1200, seeds=2),
    "unseen": Suite(
        ["Pusher-v5", "Swimmer-v5", "pooled:WalkerWalk-v1", "pooled:ReacherEasy-v1"],
        ["bdq", "ppo", "sac", "sbx-ppo"],
        seconds=60,
        seeds=2,
    ),
}


def command(method: str, env: str, seconds: int, seed: int) -> list:
    if method in PEERS:
        python, script, settings = peer_environment("sb3") / "bin/python", "sb3", PEERS[method]
    else:
        python, script, settings = sys.executable, "bdq", json.loads(method[3:] or "{}")
    return [python, FOLDER / f"learn_{script}.py", env, seconds, seed, json.dumps(settings)]


def median_returns(runs: list[list[dict]]) -> np.ndarray:
    return np.median([[mark["return"] for mark in run] for run in runs], 0)


def print_scores(curves: Curves) -> None:
    for env, methods in curves.items():
        for method, runs in methods.items():
            ends = [run[-1] for run in runs]
            print(
                f"{env:<16} {method:<12} median {median_returns(runs)[-1]:7.1f}",
                f"of {[end['return'] for end in ends]},",
                f"{np.mean([end['step'] for end in ends]):,.0f} steps,",
                f"jump {np.mean([end['jump'] for end in ends]):.0%}",
            )


def print_leads(curves: Curves, seconds: int) -> None:
    """The first mark at which our median has the better peer's last, with no interpolation."""
    leads = []
    for env, methods in curves.items():
        if "bdq" in methods and (peers := [methods[peer] for peer in PEERS if peer in methods]):
            goal = max(median_returns(runs)[-1] for runs in peers)
            reached = np.flatnonzero(median_returns(methods["bdq"]) >= goal)
            mark = round(methods["bdq"][0][reached[0]]["seconds"]) if len(reached) else None
            leads.append(seconds / mark if mark else 0)
            print(f"{env}: bdq has {goal:.1f}", f"at {mark} s" if mark else "at no mark")
    if leads and all(leads):
        print(f"{geometric_mean(leads):.1f} times sooner in the geometric mean")


def plot(curves: Curves, out: Path) -> None:
    figure = Figure(figsize=(3.2 * len(curves), 5.4), layout="constrained")
    grid = figure.subplots(2, len(curves), squeeze=False, sharey="col")
    for column, (env, methods) in zip(grid.T, curves.items(), strict=True):
        for axes, x in zip(column, ("seconds", "step"), strict=True):
            lines = {}
            for method, runs in methods.items():
                # One place for each mark, or the longest seed alone would end the line.
                places = np.mean([[mark[x] for mark in run] for run in runs], 0)
                lines[method] = [(places, [mark["return"] for mark in run]) for run in runs]
            draw_curves(axes, lines)
            axes.set_xlabel("steps" if x == "step" else x)
        column[0].set_title(env.rpartition(":")[2])
    grid[0, 0].legend()
    grid[0, 0].set_ylabel("held-out return")
    save_figure(figure, out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES, help="the flags below replace parts of it")
    parser.add_argument("--envs", nargs="+")
    parser.add_argument("--methods", nargs="+", help='bdq, a peer such as ppo, or bdq{"window": 1}')
    parser.add_argument("--seconds", type=int)
    parser.add_argument("--seeds", nargs="+", type=int)
    parser.add_argument("--cores", nargs="+", type=int, help="by default, all")
    parser.add_argument("--stored", action="store_true", help="report without running the rest")
    parser.add_argument("--results", type=Path, default=Path("benchmarks/results/learning.json"))
    parser.add_argument("--plot", type=Path, metavar="FILE.png")
    given = parser.parse_args()
    suite, results = SUITES[given.suite], Results(given.results)
    seconds = given.seconds or suite.seconds
    jobs = {
        f"{env} {method} {seconds} s seed {seed}": (method, env, seconds, seed)
        for seed, env, method in itertools.product(
            given.seeds or range(suite.seeds),
            given.envs or suite.envs,
            given.methods or suite.methods,
        )
    }
    if not given.stored:
        missing = {key: command(*job) for key, job in jobs.items() if key not in results.all()}
        run_jobs(results, missing, given.cores)
    curves: Curves = {}
    for key, (method, env, *_) in jobs.items():
        if run := results.all().get(key):
            curves.setdefault(env, {}).setdefault(method, []).append(run)
    print_scores(curves)
    print_leads(curves, seconds)
    if given.plot:
        plot(curves, given.plot)
