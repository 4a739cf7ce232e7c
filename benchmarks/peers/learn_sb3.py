"""Stable-Baselines3's PPO or SBX's SAC, set up for wall-clock speed.

Usage: learn_sb3.py ENV SECONDS SEED SETTINGS_JSON
"""

import json
import sys
import time

import gymnasium
import numpy as np
import torch
from scoring import Scorer
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

env, seconds, seed, settings = sys.argv[1], *map(json.loads, sys.argv[2:])
torch.set_num_threads(1)
on_policy = settings["algo"] == "ppo"
space = gymnasium.make(env).observation_space
flatten = None if space.shape else gymnasium.wrappers.FlattenObservation  # a Dict has no shape
envs = VecNormalize(make_vec_env(env, 8, seed, wrapper_class=flatten), norm_reward=on_policy)
if on_policy:
    model = PPO("MlpPolicy", envs, n_steps=256, batch_size=128, seed=seed, device="cpu")
else:
    from sbx import SAC

    model = SAC("MlpPolicy", envs, learning_rate=1e-3, train_freq=1, gradient_steps=1, seed=seed)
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
