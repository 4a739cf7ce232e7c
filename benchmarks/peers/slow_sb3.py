"""Stable-Baselines3 on a SubprocVecEnv of slow Pendulums, until it reaches the goal.

Usage: slow_sb3.py SETTINGS_JSON WAIT ENVS SEED MOST_SECONDS
"""

import json
import sys
import time
from functools import partial

import slow_task
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import SubprocVecEnv

SCORE_EVERY = 1.0  # seconds

if __name__ == "__main__":
    settings, wait, envs, seed, most_seconds = map(json.loads, sys.argv[1:])
    torch.set_num_threads(settings.pop("threads", 1))
    vector = SubprocVecEnv([partial(slow_task.make, wait)] * envs, start_method="fork")
    model = {"ppo": PPO, "sac": SAC}[settings.pop("algo")](
        "MlpPolicy", vector, seed=seed, **settings
    )
    began, curve = time.monotonic(), [{"seconds": 0, "return": -1e9}]

    def go_on(*_):
        global began
        if (spent := time.monotonic() - began) >= curve[-1]["seconds"] + SCORE_EVERY:
            score = slow_task.score(lambda rows: model.predict(rows, deterministic=True)[0])
            curve.append({"seconds": round(spent, 1), "step": model.num_timesteps, "return": score})
            began = time.monotonic() - spent  # scoring stays off the clock
        return curve[-1]["return"] < slow_task.GOAL and spent < most_seconds

    model.learn(10**9, callback=go_on)
    print(json.dumps(curve[-1]))
