"""How fast TQC with hindsight runs here, with RL Baselines3 Zoo's settings for FetchPush.

Usage: robot_tqc.py TASK SEED SETTINGS_JSON. The settings hold `seconds` of CPU to time it for.
"""

import json
import sys
import time

import torch
from robot_tasks import make
from sb3_contrib import TQC
from stable_baselines3 import HerReplayBuffer

WARMUP = 100  # steps without an update, which are not timed

task, seed, settings = sys.argv[1], *map(json.loads, sys.argv[2:])
torch.set_num_threads(1)
model = TQC(
    "MultiInputPolicy",
    make(task),
    learning_rate=1e-3,
    learning_starts=WARMUP,
    batch_size=2048,
    tau=0.05,
    gamma=0.95,
    replay_buffer_class=HerReplayBuffer,
    replay_buffer_kwargs={"goal_selection_strategy": "future", "n_sampled_goal": 4},
    policy_kwargs={"net_arch": [512, 512, 512], "n_critics": 2},
    seed=seed,
    device="cpu",
)
model.learn(WARMUP + 2)
began, first = time.process_time(), model.num_timesteps
model.learn(
    10**6,
    lambda *_: time.process_time() - began < settings["seconds"],
    reset_num_timesteps=False,
)
seconds, steps = time.process_time() - began, model.num_timesteps - first
print(json.dumps([{"cpu_seconds": round(seconds, 1), "steps": steps}]))
