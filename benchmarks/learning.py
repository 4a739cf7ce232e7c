"""Return against seconds and steps on one core: bdq, Stable-Baselines3's PPO and SBX's SAC."""

import argparse
import itertools
import json
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from bdq.train.plot import draw_curves, save_figure

from .jobs import run_jobs
from .peer_environments import FOLDER, peer_environment
from .results import Results

TASKS = [f"{name}-v5" for name in ("Hopper", "Walker2d", "HalfCheetah", "Ant", "Humanoid")]


def command(method: str, env: str, seconds: int, seed: int) -> list:
    if method in ("ppo", "sac"):
        python, script, settings = peer_environment("sb3") / "bin/python", "sb3", {"algo": method}
    else:
        python, script, settings = sys.executable, "bdq", json.loads(method[3:] or "{}")
    return [python, FOLDER / f"learn_{script}.py", env, seconds, seed, json.dumps(settings)]


def report(curves: dict[str, dict[str, list]], plot: Path) -> None:
    figure = Figure(figsize=(3.2 * len(curves), 5.4), layout="constrained")
    grid = figure.subplots(2, len(curves), squeeze=False, sharey="col")
    for column, (env, methods) in enumerate(curves.items()):
        for method, runs in methods.items():
            ends = [run[-1] for run in runs]
            print(
                f"{env:<22}{method:<8} median {np.median([e['return'] for e in ends]):7.0f}",
                f"of {[round(e['return']) for e in ends]},",
                f"{np.mean([e['step'] for e in ends]):,.0f} steps,",
                f"jump {np.mean([e['jump'] for e in ends]):.0%}",
            )
        for axes, x in zip(grid[:, column], ("seconds", "step"), strict=True):
            lines = {
                m: [([p[x] for p in r], [p["return"] for p in r]) for r in runs]
                for m, runs in methods.items()
            }
            draw_curves(axes, lines)
            axes.set_xlabel("steps" if x == "step" else x)
        grid[0, column].set_title(env)
    grid[0, 0].legend()
    grid[0, 0].set_ylabel("held-out return")
    save_figure(figure, plot)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=TASKS)
    parser.add_argument(
        "--methods",
        nargs="+",
        default=["bdq", "ppo", "sac"],
        help='or bdq{"window":1} for a variant',
    )
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--cores", nargs="+", type=int, help="by default, all")
    parser.add_argument("--results", type=Path, default=Path("benchmarks/results/learning.json"))
    parser.add_argument("--plot", type=Path, default=Path("docs/images/learning.png"))
    given = parser.parse_args()
    results = Results(given.results)
    jobs = {
        f"{env} {method} {given.seconds} s seed {seed}": (method, env, given.seconds, seed)
        for seed, env, method in itertools.product(given.seeds, given.envs, given.methods)
    }
    run_jobs(
        results,
        {k: command(*job) for k, job in jobs.items() if k not in results.all()},
        given.cores,
    )
    curves: dict[str, dict[str, list]] = {}
    for key, (method, env, *_) in jobs.items():
        curves.setdefault(env, {}).setdefault(method, []).append(results.all()[key])
    report(curves, given.plot)
