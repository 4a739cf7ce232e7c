"""PPO or SAC from Stable-Baselines3 or SBX, set up for wall-clock speed or as the Zoo tuned it.

Usage: learn_sb3.py ENV SECONDS SEED SETTINGS_JSON. The settings are `algo`, `library` and `zoo`.
"""

import json
import sys
import time
from importlib import import_module

import gymnasium
import numpy as np
import torch
from scoring import Scorer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from zoo import ppo_settings

env, seconds, seed, settings = sys.argv[1], *map(json.loads, sys.argv[2:])
torch.set_num_threads(1)
on_policy, zoo = settings["algo"] == "PPO", settings.get("zoo")
if zoo:
    relu = import_module("jax").nn.relu if settings["library"] == "sbx" else torch.nn.ReLU
    chosen = ppo_settings(env, relu)
elif on_policy:
    chosen = {"n_steps": 256, "batch_size": 128}
else:
    chosen = {"learning_rate": 1e-3, "train_freq": 1, "gradient_steps": 1}
space = gymnasium.make(env).observation_space
flatten = None if space.shape else gymnasium.wrappers.FlattenObservation  # a Dict has no shape
envs = make_vec_env(env, 1 if zoo else 8, seed, wrapper_class=flatten)
envs = VecNormalize(envs, norm_reward=on_policy, gamma=chosen.get("gamma", 0.99))
algorithm = getattr(import_module(settings["library"]), settings["algo"])
model = algorithm("MlpPolicy", envs, seed=seed, device="cpu", **chosen)
scorer, began = Scorer(env, seconds), time.monotonic()


def act(observations):
    rows = np.array([gymnasium.spaces.flatten(space, one) for one in observations])
    return model.predict(envs.normalize_obs(rows), deterministic=True)[0]


def go_on(*_):
    global began
    if (spent := time.monotonic() - began) >= scorer.marks[len(scorer.curve)]:
        scorer.add(spent, model.num_timesteps, act)
        began = time.monotonic() - spent  # scoring stays off the clock
    return len(scorer.curve) < len(scorer.marks)


model.learn(10**9, callback=go_on)
scorer.report()
