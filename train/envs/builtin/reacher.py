"""A planar arm of 3 to 6 joints that must bring its fingertip to a target."""

from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.spaces import Box

from .reacher_arms import ARMS, mjcf

FRAME_SKIP = 2
REACHED = 0.02


class Reacher(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012

    def __init__(self, joints: int, render_mode: str | None = None) -> None:
        self.arm = ARMS[joints]
        self.model = mujoco.MjModel.from_xml_string(mjcf(self.arm))
        self.data = mujoco.MjData(self.model)
        self.observation_space = Box(-np.inf, np.inf, (3 * joints + 5,), np.float64)
        self.action_space = Box(-0.5, 0.5, (joints,))
        self.render_mode = render_mode
        self._renderer: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        rng, data = self.np_random, self.data
        mujoco.mj_resetData(self.model, data)
        data.qpos = rng.uniform(-0.1, 0.1, self.model.nq)
        data.qvel = rng.uniform(-0.005, 0.005, self.model.nv)
        radius = np.sqrt(rng.uniform(*np.square(self.arm.ring)))  # uniform over the ring's area
        angle = rng.uniform(0, 2 * np.pi)
        data.mocap_pos[0] = radius * np.cos(angle), radius * np.sin(angle), 0
        mujoco.mj_forward(self.model, data)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        distance = self._distance  # before the step, as in the paper
        self.data.ctrl = action
        mujoco.mj_step(self.model, self.data, FRAME_SKIP)
        return self._observe(), -distance - float(action @ action), distance < REACHED, False, {}

    def render(self) -> Any:
        self._renderer = self._renderer or mujoco.Renderer(self.model, 480, 480)
        self._renderer.update_scene(self.data, camera=0)
        return self._renderer.render()

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()

    def _observe(self) -> np.ndarray:
        data = self.data
        mujoco.mj_kinematics(self.model, data)
        target = data.mocap_pos[0]
        offset = data.site_xpos[0] - target
        self._distance = float(offset @ offset) ** 0.5
        return np.concatenate([np.cos(data.qpos), np.sin(data.qpos), target[:2], data.qvel, offset])
