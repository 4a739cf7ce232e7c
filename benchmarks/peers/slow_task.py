"""Pendulum behind a simulator that takes milliseconds to answer. It needs only Gymnasium."""

import time

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import PendulumEnv

GOAL = -200  # the mean return of 20 held-out episodes; the best policies have about -150
SEEDS = range(9_000, 9_020)


class SlowPendulum(PendulumEnv):
    def __init__(self, wait):
        super().__init__()
        self.wait = wait

    def step(self, action):
        time.sleep(self.wait)
        return super().step(action)


def make(wait):
    return gymnasium.wrappers.TimeLimit(SlowPendulum(wait), 200)


def score(act):
    """On the quick Pendulum. `act` maps stacked observations to greedy actions."""
    envs = gymnasium.make_vec("Pendulum-v1", len(SEEDS), vectorization_mode="sync")
    observations, total = envs.reset(seed=list(SEEDS))[0], 0.0
    for _ in range(200):
        observations, rewards, *_ = envs.step(act(observations))
        total += np.mean(rewards)
    return round(float(total), 1)


gymnasium.register("SlowPendulum-v0", SlowPendulum, max_episode_steps=200)
