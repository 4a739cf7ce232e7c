"""An environment around arm.xml: pick the block up and lift it."""

from pathlib import Path

import gymnasium
import mujoco
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

FRAME_SKIP = 4
SUCTION_REACH = 0.03  # from the gripper to the top of the block
LIFTED = 0.15


class Arm(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 25}  # noqa: RUF012
    joint_names = ("base", "shoulder", "elbow", "suction")  # in the order of the action's values

    def __init__(self, suction_cost=0.01, render_mode=None):
        self.model = mujoco.MjModel.from_xml_path(str(Path(__file__).with_name("arm.xml")))
        self.data = mujoco.MjData(self.model)
        self.suction_cost, self.render_mode, self.renderer = suction_cost, render_mode, None
        vector = Box(-np.inf, np.inf, (3,), np.float64)
        self.observation_space = Dict(
            angles=vector, speeds=vector, to_block=vector, holding=Discrete(2)
        )
        self.action_space = Dict(speeds=Box(-1.5, 1.5, (3,)), suction=Discrete(2))
        # The suction cup holds the block's top at its own surface.
        self.model.equality("suction").data[3:6] = 0.02, 0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        radius, angle = self.np_random.uniform([0.22, -0.9], [0.34, 0.9])
        self.data.qpos[3:5] = radius * np.cos(angle), radius * np.sin(angle)
        mujoco.mj_forward(self.model, self.data)
        return self.observe(), {}

    def step(self, action):
        data = self.data
        near = np.linalg.norm(self.to_block) < SUCTION_REACH
        data.eq_active[0] = action["suction"] and (near or data.eq_active[0])
        data.ctrl = action["speeds"]
        mujoco.mj_step(self.model, data, FRAME_SKIP)
        observation, height = self.observe(), data.body("block").xpos[2]
        done = bool(observation["holding"] and height > LIFTED)
        # The way still to go: to the block, and then up.
        left = (
            LIFTED - height + (0 if observation["holding"] else 0.1 + np.linalg.norm(self.to_block))
        )
        return observation, done - left - self.suction_cost * action["suction"], done, False, {}

    def observe(self):
        data = self.data
        mujoco.mj_kinematics(self.model, data)
        self.to_block = data.body("block").xpos + np.array([0, 0, 0.03]) - data.body("gripper").xpos
        return {
            "angles": data.qpos[:3].copy(),
            "speeds": data.qvel[:3].copy(),
            "to_block": self.to_block,
            "holding": int(data.eq_active[0]),
        }

    def render(self):
        self.renderer = self.renderer or mujoco.Renderer(self.model, 240, 320)
        self.renderer.update_scene(self.data, camera=0)
        return self.renderer.render()

    def close(self):
        if self.renderer:
            self.renderer.close()


gymnasium.register("Arm-v0", Arm, max_episode_steps=100)
