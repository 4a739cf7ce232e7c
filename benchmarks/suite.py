"""The learning suite: 17 tasks, each scored as a share of a result that was tuned for it.

`add` queues a variant, `work` runs the queue, and `report` compares variants.
"""

import argparse
import json
import math
import multiprocessing
import os
from pathlib import Path
from statistics import fmean, geometric_mean, median, variance
from typing import NamedTuple

from . import job_queue
from .results import Results

RESULTS = Path("benchmarks/results/suite.json")
RANDOM = "random"
Runs = dict[str, list[dict]]  # for each task, one result for each seed


class Task(NamedTuple):
    anchor: float
    seconds: int  # the full suite's budget, on one core
    quick_steps: int = 0  # the quick suite's budget; 0 leaves the task out of it
    gamma: float = 0.99  # the one setting that may differ between tasks


TASKS = {
    # The anchors are the best rows of RL Baselines3 Zoo's benchmark.
    "Pendulum-v1": Task(-151, 15),
    "MountainCarContinuous-v0": Task(94.7, 30, 64_000),
    "LunarLanderContinuous-v3": Task(278, 60, 100_000),
    "BipedalWalker-v3": Task(330, 120),
    "Swimmer-v5": Task(359, 120, 100_000, gamma=0.999),
    "Hopper-v5": Task(3_754, 300, 150_000),
    "Walker2d-v5": Task(4_718, 300, 200_000),
    "HalfCheetah-v5": Task(12_090, 300, 200_000),
    "Ant-v5": Task(5_813, 600, 200_000),
    "Humanoid-v5": Task(7_239, 600),
    # dm_control's tasks, from EnvPool. The anchors are SimbaV2's at a million steps.
    "CheetahRun-v1": Task(920, 300, 200_000),
    "WalkerRun-v1": Task(817, 300),
    "QuadrupedWalk-v1": Task(962, 300, 150_000),
    "CartpoleSwingupSparse-v1": Task(849, 120, 150_000),
    "FingerTurnHard-v1": Task(951, 300, 200_000),
    "HopperHop-v1": Task(291, 300),
    "AcrobotSwingup-v1": Task(437, 300),
}
QUICK_TASKS = [name for name, task in TASKS.items() if task.quick_steps]


class Score(NamedTuple):
    share: float  # the mean over tasks of the mean over seeds
    error: float  # its standard error, from the spread between seeds
    cpu_seconds: dict[str, float]  # for each task


def freeze(checkout: Path) -> Path:
    return job_queue.freeze(checkout, Path(__file__).with_name("suite_run.py"))


def add(given: argparse.Namespace, results: Results) -> None:
    script, names = freeze(given.code), given.tasks or (TASKS if given.full else QUICK_TASKS)
    jobs = {f"{RANDOM} | {name} | 0": (name, 0, None) for name in names}
    for seed in given.seeds:
        for name in names:
            task = TASKS[name]
            budget = {"steps": round(given.scale * task.quick_steps)}
            if given.full:
                budget = {"seconds": given.scale * task.seconds}
            settings = {"gamma": task.gamma, **budget, **given.settings}
            jobs[f"{given.name} | {name} | {seed}"] = name, seed, settings
    for key in [key for key in jobs if key not in results.all()]:
        name, seed, settings = jobs[key]
        job_queue.add(results, key, [script, name, seed, json.dumps(settings)])


def share_of(run: dict, task: str, stored: dict[str, dict]) -> float:
    """(return - random) / (anchor - random)."""
    random = stored[f"{RANDOM} | {task} | 0"]["return"]
    return (run["return"] - random) / (TASKS[task].anchor - random)


def read_variants(results: Results) -> dict[str, Runs]:
    variants: dict[str, Runs] = {}
    for key, run in (stored := results.all()).items():
        variant, task, _ = key.split(" | ")
        if variant != RANDOM and f"{RANDOM} | {task} | 0" in stored:
            run = {**run, "share": share_of(run, task, stored)}
            variants.setdefault(variant, {}).setdefault(task, []).append(run)
    return variants


def score_of(runs: Runs) -> Score:
    shares = [[run["share"] for run in seeds] for seeds in runs.values()]
    variances = [variance(seeds) / len(seeds) if seeds[1:] else math.nan for seeds in shares]
    cpu_seconds = {task: fmean(run["cpu_seconds"] for run in runs[task]) for task in runs}
    return Score(fmean(map(fmean, shares)), math.sqrt(sum(variances)) / len(shares), cpu_seconds)


def compare(runs: Runs, baseline: Runs) -> tuple[float, float, float]:
    """On the tasks that both have: the gain in share, its standard error, and the CPU ratio."""
    tasks = runs.keys() & baseline.keys()
    ours, theirs = (score_of({task: side[task] for task in tasks}) for side in (runs, baseline))
    cost = geometric_mean(ours.cpu_seconds[task] / theirs.cpu_seconds[task] for task in tasks)
    return ours.share - theirs.share, math.hypot(ours.error, theirs.error), cost


def report(given: argparse.Namespace, results: Results) -> None:
    variants = read_variants(results)
    baseline, halved = variants.get(given.against), variants.get(f"{given.against} halved")
    # CPU time is charged at what the baseline loses with half of its steps (--scale 0.5).
    price = math.nan
    if baseline and halved:
        gain, _, cost = compare(halved, baseline)
        price = gain / math.log2(cost)
    for name in given.names or variants:
        runs, score = variants[name], score_of(variants[name])
        line = f"{name:<28} {sum(map(len, runs.values())):3} runs"
        line += f"  share {score.share:.3f} +- {score.error:.3f}"
        if baseline and name != given.against:
            gain, error, cost = compare(runs, baseline)
            line += f"  gain {gain:+.3f} +- {error:.3f}  CPU x{cost:.2f}"
            line += f"  charged {gain - price * math.log2(cost):+.3f}"
        print(line)
        if given.names:
            print_tasks(runs)
    print(f"{len(job_queue.waiting())} jobs are waiting")


def print_tasks(runs: Runs) -> None:
    """Each task's medians over its seeds, and then every seed's return."""
    shares = []
    for task, seeds in runs.items():
        share, seconds, steps = (
            median(run[name] for run in seeds) for name in ("share", "cpu_seconds", "steps")
        )
        returns = [run["return"] for run in seeds]
        print(f"  {task:<26} {share:5.2f}  {seconds:4.0f} s  {steps:9,.0f} steps  {returns}")
        shares.append(share)
    print(f"  the medians' mean is {fmean(shares):.3f}, and the lowest {min(shares):.2f}")


def work(given: argparse.Namespace, _: Results) -> None:
    with multiprocessing.Pool(given.workers) as pool:
        pool.map(job_queue.work, [given.stay] * given.workers, chunksize=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS)
    commands = parser.add_subparsers(required=True)
    adding, working, reporting = (commands.add_parser(f.__name__) for f in (add, work, report))
    adding.set_defaults(command=add)
    adding.add_argument("name", help="the variant's name in the results")
    adding.add_argument("--code", type=Path, default=Path(), help="the checkout to freeze")
    adding.add_argument("--settings", type=json.loads, default={}, metavar="JSON")
    adding.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    adding.add_argument("--tasks", nargs="+", choices=TASKS, metavar="TASK")
    adding.add_argument("--full", action="store_true", help="all tasks, with budgets in seconds")
    adding.add_argument("--scale", type=float, default=1.0, help="a factor on every budget")
    working.set_defaults(command=work)
    working.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    working.add_argument("--stay", action="store_true", help="wait for jobs when there are none")
    reporting.set_defaults(command=report)
    reporting.add_argument("names", nargs="*", help="variants to show task by task")
    reporting.add_argument("--against", default="released", metavar="VARIANT")
    arguments = parser.parse_args()
    arguments.command(arguments, Results(arguments.results))
