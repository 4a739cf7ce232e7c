"""Environments of any size that cost next to nothing, so that all the time measured is bdq's."""

import gymnasium
import numpy as np
from gymnasium import spaces

EPISODE_STEPS = 100


class Synthetic(gymnasium.Env):
    """Its observations come in turn from a few random ones."""

    def __init__(self, branches: int, observation: int | str) -> None:
        self.action_space = spaces.Box(-1, 1, (branches,))
        if observation == "image":
            self.observation_space = spaces.Box(0, 255, (4, 84, 84), np.uint8)
        elif observation == "dict":
            sensors = {f"sensor {number}": spaces.Box(-1, 1, (5,)) for number in range(19)}
            self.observation_space = spaces.Dict({**sensors, "gear": spaces.Discrete(5)})
        else:
            self.observation_space = spaces.Box(-1, 1, (observation,))
        self.observation_space.seed(0)
        self.observations = [self.observation_space.sample() for _ in range(11)]
        self._steps = 0

    def reset(self, *, seed=None, options=None):
        return self.observations[0], {}

    def step(self, action):
        self._steps += 1
        return self.observations[self._steps % 11], float(action[0]), False, False, {}


gymnasium.register("Synthetic-v0", Synthetic, max_episode_steps=EPISODE_STEPS)
