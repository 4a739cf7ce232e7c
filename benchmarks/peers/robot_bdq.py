"""Train, then score the policy that `bdq export` would take.

Usage: robot_bdq.py TASK SEED SETTINGS_JSON. A budget of 0 steps scores the standing pose.
"""

import itertools
import json
import sys
import tempfile
import time

import numpy as np
from robot_tasks import GO1, PRIVILEGED, go1_pool, make, score

from bdq.train import train


def standing_result(task):
    def act(observations):
        return np.zeros((len(observations[PRIVILEGED[task][0]]), 12))

    return {"cpu_seconds": 0, "steps": 0, **score(task, lambda: act)}


def trained_result(task, seed, folder, hide_velocities=False, **settings):
    seeds = itertools.count(2**20 * (seed + 1), 2**12)  # an EnvPool takes its seed when it is made

    def make_env():
        return go1_pool(16, next(seeds)) if task == GO1 else make(task, hide_velocities)

    began = time.process_time()
    run = train(make_env, folder, seed=seed, threads=1, progress=False, **settings)
    seconds, actor = time.process_time() - began, run.snapshot().actor()

    def new_policy():
        actor.reset()
        return actor.act_batch

    figures = score(task, new_policy, hide_velocities=hide_velocities)
    return {"cpu_seconds": round(seconds, 1), "steps": run.metrics()[-1]["step"], **figures}


if __name__ == "__main__":
    task, seed, settings = sys.argv[1], *map(json.loads, sys.argv[2:])
    if settings["steps"]:
        with tempfile.TemporaryDirectory() as folder:
            result = trained_result(task, seed, folder, **settings)
    else:
        result = standing_result(task)
    print(json.dumps([result]))
