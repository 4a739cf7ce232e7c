"""What each part of the default recipe adds to the quick suite's share, with its standard error.

Taking one part away at a time would spend a whole suite on each. Here every run has about half of
the parts, by a row of a Hadamard matrix, so every run counts towards every part's effect.
The command queues any missing runs for `benchmarks.suite work`, and reports once it has them.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from . import job_queue
from .results import Results
from .suite import QUICK_TASKS, RESULTS, TASKS, freeze, share_of

PARTS = {  # the settings with each, and without it
    "a long replay, mostly recent steps": ({}, {"recent_steps": 0, "replay_size": 100_000}),
    "knots": ({}, {"knots": 0}),
    "LayerNorm": ({}, {"layer_norm": False}),
    "averaged weights": ({"averaged_updates": 1_000}, {}),
    "noise weighting": ({}, {"noise_weighting": 0}),
    "bins that crowd towards zero": ({}, {"bin_power": 1}),
}
FIRST_SEED = 100  # apart from the seeds on which the parts were chosen


def design(task: str, repeat: int) -> np.ndarray:
    """`[8, 6]`: which parts each run has. Any two parts meet in all four ways equally often.

    Two parts' interaction looks like a third's effect, so each block gets other columns and signs.
    """
    rng = np.random.default_rng([QUICK_TASKS.index(task), repeat])
    odd = np.bitwise_count(np.arange(8)[:, None] & rng.permutation(range(1, 8))) % 2
    return (odd == rng.integers(2, size=7))[:, -len(PARTS) :]


def fit(parts: np.ndarray, tasks: list[str], shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each part's effect and its standard error, by least squares with a mean for each task."""
    inputs = np.hstack([parts, np.array(tasks)[:, None] == np.unique(tasks)]).astype(float)
    weights, (squares,), *_ = np.linalg.lstsq(inputs, shares)
    variances = np.linalg.inv(inputs.T @ inputs).diagonal() * squares / np.subtract(*inputs.shape)
    return weights[: parts.shape[1]], np.sqrt(variances[: parts.shape[1]])


def main(results: Results, repeats: int) -> None:
    runs = {
        f"{task} | {seed}": (task, seed, parts)
        for repeat in range(repeats)
        for task in QUICK_TASKS
        for seed, parts in enumerate(design(task, repeat), FIRST_SEED + 8 * repeat)
    }
    stored, script = results.all(), freeze(Path())
    for key in [key for key in runs if key not in stored]:
        task, seed, parts = runs.pop(key)
        settings = {"gamma": TASKS[task].gamma, "steps": TASKS[task].quick_steps}
        for (with_it, without), has in zip(PARTS.values(), parts, strict=True):
            settings |= with_it if has else without
        job_queue.add(results, key, [script, task, seed, json.dumps(settings)])
    print(f"{len(runs)} runs are done, and {len(job_queue.waiting())} jobs are waiting")
    if len(runs) < 8 * len(QUICK_TASKS):
        return
    tasks, _, parts = map(list, zip(*runs.values(), strict=True))
    suite = Results(RESULTS).all()
    shares = [share_of(stored[key], task, suite) for key, task in zip(runs, tasks, strict=True)]
    for name, *effect in zip(PARTS, *fit(np.array(parts), tasks, np.array(shares)), strict=True):
        print("{:<36} {:+.3f} +- {:.3f}".format(name, *effect))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1, help="each is 8 runs of every task")
    parser.add_argument("--results", type=Path, default=Path("benchmarks/results/ablation.json"))
    given = parser.parse_args()
    main(Results(given.results), given.repeats)
