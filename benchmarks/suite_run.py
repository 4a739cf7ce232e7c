"""One run of the learning suite: train, then score the policy that `bdq export` would take.

Usage: suite_run.py TASK SEED SETTINGS_JSON. Settings of null score random actions.
It uses only what every release has, since it is frozen beside any version of the code.
"""

import itertools
import json
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np

from bdq.train import train

SCORED_EPISODES = 16
SCORING_SEED = 9_000  # used by neither training nor the choice of the checkpoint
CURVE_POINTS = 8


def pool(task, count, seed):
    import envpool

    return envpool.make_gymnasium(task, num_envs=count, num_threads=1, seed=seed)


def score(task, act):
    """The mean return of each environment's first episode."""
    if task in gymnasium.registry:
        envs = gymnasium.make_vec(task, SCORED_EPISODES, vectorization_mode="sync")
        observations, _ = envs.reset(seed=SCORING_SEED)
    else:
        envs = pool(task, SCORED_EPISODES, SCORING_SEED)
        observations, _ = envs.reset()
    returns, running = np.zeros(SCORED_EPISODES), np.ones(SCORED_EPISODES, bool)
    while running.any():
        observations, rewards, terminated, truncated, _ = envs.step(act(envs, observations))
        returns += rewards * running
        running &= ~(terminated | truncated)
    return round(float(returns.mean()), 2)


def random_result(task):
    rng = np.random.default_rng(0)

    def act(envs, _):
        space = envs.single_action_space
        return rng.uniform(space.low, space.high, (SCORED_EPISODES, *space.shape))

    return {"return": score(task, act)}


def trained_result(task, seed, settings):
    seeds = itertools.count(2**20 * (seed + 1), 2**12)  # an EnvPool takes its seed when it is made
    env = task if task in gymnasium.registry else lambda: pool(task, 16, next(seeds))
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        run = train(env, folder, seed=seed, threads=1, progress=False, **settings)
        cpu_seconds = time.process_time() - began
        actor, rows = run.snapshot().actor(), run.metrics()
    picks = np.linspace(0, len(rows) - 1, CURVE_POINTS + 1)[1:].astype(int)
    return {
        "return": score(task, lambda _, observations: actor.act_batch(observations)),
        "cpu_seconds": round(cpu_seconds, 1),
        "steps": rows[-1]["step"],
        "chosen_step": actor.spec.provenance["step"],
        "exploring": [round(rows[pick].get("return", 0)) for pick in picks],
        "code": Path(__file__).parent.name,
    }


if __name__ == "__main__":
    task, seed, settings = sys.argv[1], *map(json.loads, sys.argv[2:])
    result = random_result(task) if settings is None else trained_result(task, seed, settings)
    print(json.dumps(result))
