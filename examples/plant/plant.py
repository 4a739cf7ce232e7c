"""Johansson's four-tank process, and the PI controller that runs it today.

`python plant.py log.csv` writes what the plant's historian would.
"""

import csv
import sys
from datetime import datetime, timedelta
from itertools import cycle

import gymnasium
import numpy as np

TANK_AREAS = np.array([28.0, 32.0, 28.0, 32.0])  # cm2
OUTLETS = np.array([0.071, 0.057, 0.071, 0.057])  # cm2
GRAVITY = 981.0  # cm/s2
# cm3/s for each volt. Each pump fills its own lower tank, and the upper tank above the other one.
PUMPS = np.array([[0.7, 0], [0, 0.6], [0, 0.4], [0.3, 0]]) * [3.33, 3.35]
RESTING_LEVELS = np.array([12.26, 12.78, 1.63, 1.41])  # cm, at RESTING_VOLTS
RESTING_VOLTS = 3.0
SENSOR_NOISE = 0.01  # cm
STEPS, STEPS_PER_SETPOINT = 200, 50


class FourTanks(gymnasium.Env):
    """Two pumps must hold the two lower tanks at setpoints. The reward is minus the error in cm."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (6,))
    action_space = gymnasium.spaces.Box(0, 10, (2,))
    observation_names = "LT1", "LT2", "LT3", "LT4", "SP1", "SP2"
    joint_names = "P1", "P2"
    dt = 5.0  # seconds

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.levels, self.steps = RESTING_LEVELS.copy(), 0
        return self._observe(), {}

    def step(self, volts):
        for _ in range(2):
            out = OUTLETS * np.sqrt(2 * GRAVITY * self.levels)
            flow = PUMPS @ volts - out + [out[2], out[3], 0, 0]
            self.levels = (self.levels + flow / TANK_AREAS * self.dt / 2).clip(0, 20)
        error = np.abs(self.levels[:2] - self.setpoints).mean()
        self.steps += 1
        return self._observe(), -error, False, self.steps == STEPS, {}

    def _observe(self):
        if self.steps % STEPS_PER_SETPOINT == 0:
            self.setpoints = RESTING_LEVELS[:2] + self.np_random.uniform(-1, 1, 2)
        measured = self.levels + self.np_random.normal(0, SENSOR_NOISE, 4)
        return np.float32([*measured, *self.setpoints])


gymnasium.register("FourTanks-v0", FourTanks)


class PIController:
    def __init__(self, gain=1.5, integral_seconds=30.0):
        self.gain, self.integral_seconds = gain, integral_seconds
        self.integral = np.full(2, RESTING_VOLTS)

    def act(self, observation):
        proportional = self.gain * (observation[4:] - observation[:2])
        self.integral += proportional * FourTanks.dt / self.integral_seconds
        return proportional + self.integral


def write_log(path, batches=100, tunings=((1.5, 0.3),)):
    """Batches take turns at the tunings: each is a gain in V/cm, and noise on the pumps in V."""
    plant, rng, now = FourTanks(), np.random.default_rng(0), datetime(2025, 3, 1)
    with open(path, "w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["stamp", "batch", *plant.observation_names, *plant.joint_names, "score"])
        for batch, (gain, noise) in zip(range(batches), cycle(tunings), strict=False):
            controller, (observation, _) = PIController(gain), plant.reset(seed=batch)
            for _ in range(STEPS):
                volts = (controller.act(observation) + rng.normal(0, noise, 2)).clip(0, 10)
                after, reward, *_ = plant.step(volts)
                table.writerow([now, batch, *(f"{x:.4f}" for x in (*observation, *volts, reward))])
                observation, now = after, now + timedelta(seconds=plant.dt)
            now += timedelta(minutes=10)


if __name__ == "__main__":
    write_log(sys.argv[1])
