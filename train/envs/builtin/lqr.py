"""A linear system with a quadratic cost, whose optimum the Riccati equation gives."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

EFFORT_COST = 1.0  # high enough that the optimal control stays inside the bounds


class LQR(gymnasium.Env):
    """x' = Ax + Bu, and the reward is -(x.x + u.u).

    A turns each value towards its neighbours on a chain, and each control also pushes the next
    value, so no dimension can be solved alone. Left to itself the state barely decays.
    """

    def __init__(self, dimensions: int = 2) -> None:
        ahead = np.eye(dimensions, k=1)
        self.A = 0.97 * np.eye(dimensions) + 0.1 * (ahead - ahead.T)
        self.B = 0.2 * np.eye(dimensions) + 0.05 * ahead.T
        self.observation_space = Box(-np.inf, np.inf, (dimensions,), np.float64)
        self.action_space = Box(-1, 1, (dimensions,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._state = self.np_random.uniform(-1, 1, len(self.A))
        return self._state, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        cost = self._state @ self._state + EFFORT_COST * (action @ action)
        self._state = self.A @ self._state + self.B @ action
        return self._state, -float(cost), False, False, {}

    def optimal_cost(self, start: np.ndarray, steps: int) -> float:
        """The least cost of `steps` steps from `start`, by the Riccati recursion."""
        A, B, identity = self.A, self.B, np.eye(len(self.A))
        to_go = 0 * identity
        for _ in range(steps):
            gain = np.linalg.solve(EFFORT_COST * identity + B.T @ to_go @ B, B.T @ to_go @ A)
            to_go = identity + A.T @ to_go @ (A - B @ gain)
        return float(start @ to_go @ start)
