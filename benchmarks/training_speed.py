"""Steps a second beside Tianshou, on one core and two; and what a full replay costs."""

import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil

from bdq.train import train
from bdq.train.learner import Learner

from .peer_environments import FOLDER, peer_environment
from .results import Results

SECONDS = 10
TURNS = 3


def steps_a_second(env: str, duration: float = SECONDS, **settings: object) -> int:
    points = []

    def note(learner: Learner) -> bool:
        if learner.counters.updates > 100:
            points.append((time.monotonic(), learner.counters.step))
        return bool(points) and points[-1][0] - points[0][0] > duration

    with tempfile.TemporaryDirectory() as folder:
        train(env, folder, eval_episodes=0, progress=False, callback=note, **settings)
    seconds, steps = np.subtract(points[-1], points[0])
    return round(steps / seconds)


def paper(env: str) -> dict:
    command = [peer_environment("tianshou") / "bin/python", FOLDER / "speed_tianshou.py"]
    peer = int(subprocess.check_output([*command, env, str(SECONDS)]).split()[-1])
    return {"bdq": steps_a_second(env, preset="paper", threads=1), "Tianshou": peer}


def cores(env: str) -> dict:
    """Medians of runs that take turns, since a shared machine's speed drifts.

    Two separate runs at once show what the machine's second core is worth.
    """
    speed = partial(steps_a_second, env, SECONDS / TURNS)
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:

        def at_once(runs: int, threads: int) -> int:
            started = [pool.submit(speed, threads=threads) for _ in range(runs)]
            return sum(run.result() for run in started)

        turns = [[at_once(2, 1), at_once(1, 1), at_once(1, 2)] for _ in range(TURNS)]
    names = "2 separate runs", "1 core", "2 cores"
    return dict(zip(names, map(round, np.median(turns, 0)), strict=True))


def costs(env: str) -> dict:
    """Where one core's time goes, and so how many simulating cores one learner keeps up with."""
    learning = [0.0]
    learn = Learner.learn

    def timed(*arguments: Any) -> Any:
        start = time.monotonic()
        figures = learn(*arguments)
        learning[0] += time.monotonic() - start
        return figures

    with tempfile.TemporaryDirectory() as folder, patch.object(Learner, "learn", timed):
        run = train(env, folder, seconds=SECONDS / 2, threads=1, eval_episodes=0, progress=False)
        last = run.metrics()[-1]
    update, step = learning[0] / last["updates"], (last["seconds"] - learning[0]) / last["step"]
    return {"update ms": round(1e3 * update, 2), "step ms": round(1e3 * step, 3)}


def full_replay() -> dict:
    """The first rows are copied all through the replay: the same memory as a million steps."""
    result = {}

    def fill(learner: Learner) -> bool:
        before = psutil.Process().memory_info().rss
        for array in learner.replay.frames.numpy(), *learner.replay.arrays.values():
            array[:] = np.resize(array[:512], array.shape)
        learner.replay.written += learner.replay.length
        result["replay GB"] = round((psutil.Process().memory_info().rss - before) / 1e9, 2)
        start = time.monotonic()
        learner.save(Path(folder, "full.npz"))
        result["save seconds"] = round(time.monotonic() - start, 1)
        return True

    with tempfile.TemporaryDirectory() as folder:
        train("Humanoid-v5", folder, replay_size=10**6, progress=False, callback=fill)
    return result


if __name__ == "__main__":
    results = Results(Path("benchmarks/results/training_speed.json"))
    jobs = {f"paper {env}": (paper, f"{env}-v5") for env in ("Hopper", "Walker2d", "Humanoid")}
    for env in ("Hopper", "Walker2d", "HalfCheetah", "Ant", "Humanoid"):
        jobs[f"default {env}"] = cores, f"{env}-v5"
        jobs[f"costs {env}"] = costs, f"{env}-v5"
    for key, job in {**jobs, "full replay": (full_replay,)}.items():
        print(key, results.get(key, *job), flush=True)
