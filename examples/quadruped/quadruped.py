"""An environment around quadruped.xml: walk at the commanded velocity, or stand still."""

import math
from collections import deque
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
from gymnasium.spaces import Box, Dict

FRAME_SKIP = 2
REACH = 0.5  # how far a target may be from the standing pose, in radians
# The least and the most that is commanded: forwards and leftwards in m/s, and turning in rad/s.
COMMANDS = np.array([[0, -0.3, -0.6], [1, 0.3, 0.6]])
STAND_SHARE = 0.2  # of the commands
COMMAND_STEPS = 250
FOOT_RADIUS = 0.022
# The standard deviations of the gyro, gravity's direction, the joints' angles and their speeds.
SENSOR_NOISE = np.repeat([0.1, 0.03, 0.01, 0.5], [3, 3, 12, 12])


def vector(size):
    return Box(-np.inf, np.inf, (size,), np.float64)


class Quadruped(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012

    def __init__(
        self,
        payload=(-1, 2),
        friction=(0.5, 1.2),
        delay=(0, 1),
        command=None,
        stillness=1.0,
        render_mode=None,
    ):
        """`payload` (kg), `friction` and `delay` (steps) are each a number, or the range that
        every episode draws one from. `command` fixes the velocity that is asked for, and
        `stillness` is the cost of each radian of the targets when that velocity is zero.
        """
        self.model = mujoco.MjModel.from_xml_path(str(Path(__file__).with_name("quadruped.xml")))
        self.data = mujoco.MjData(self.model)
        self.payload, self.friction, self.delay = (
            np.broadcast_to(given, 2) for given in (payload, friction, delay)
        )
        self.fixed_command, self.render_mode, self.renderer = command, render_mode, None
        self.stillness = stillness
        self.dt = FRAME_SKIP * self.model.opt.timestep
        self.trunk_mass = self.model.body("trunk").mass.item()

        # Views of the simulator's arrays, made once because a look-up costs as much as a sum.
        self.angles, self.speeds = self.data.qpos[7:], self.data.qvel[6:]
        self.gyro, self.velocity, feet, foot_speeds = np.split(self.data.sensordata, [3, 6, 18])
        self.foot_heights, self.foot_speeds = feet[2::3], foot_speeds.reshape(4, 3)[:, :2]
        self.up = self.data.body("trunk").xmat[6:]  # in the trunk's frame

        self.action_space = Box(-REACH, REACH, (12,))
        self.observation_space = Dict(
            gyro=vector(3),
            gravity=vector(3),
            angles=vector(12),
            speeds=vector(12),
            command=Box(*COMMANDS, dtype=np.float64),
            # The real robot has no sensor for these, so train.toml makes them privileged.
            velocity=vector(3),
            foot_heights=vector(4),
            dynamics=vector(3),
        )
        self.joint_names = [self.model.joint(index + 1).name for index in range(12)]
        self.observation_names = [
            *(f"{sensor}_{axis}" for sensor in ("gyro", "gravity") for axis in "xyz"),
            *(f"{joint}_{value}" for value in ("angle", "speed") for joint in self.joint_names),
            *(f"command_{way}" for way in ("forward", "left", "turn")),
        ]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng, model = self.np_random, self.model
        payload, friction = rng.uniform(*self.payload), rng.uniform(*self.friction)
        delay = int(rng.integers(*self.delay, endpoint=True))
        self.dynamics = np.array([payload, friction, delay])
        model.body("trunk").mass = self.trunk_mass + payload
        model.geom_friction[:, 0] = friction
        mujoco.mj_setConst(model, self.data)  # what MuJoCo derives from the masses
        mujoco.mj_resetData(model, self.data)
        self.angles[:] = rng.uniform(-0.1, 0.1, 12)
        mujoco.mj_forward(model, self.data)
        self.steps, self.last_target = 0, np.zeros(12)
        self.on_their_way = deque([self.last_target] * delay)
        self.command = self.next_command()
        return self.observe(), {}

    def step(self, action):
        target = np.array(action, float)
        self.on_their_way.append(target)
        self.data.ctrl = self.on_their_way.popleft()
        mujoco.mj_step(self.model, self.data, FRAME_SKIP)
        reward = self.reward(target)
        self.steps, self.last_target = self.steps + 1, target
        if self.steps % COMMAND_STEPS == 0:
            self.command = self.next_command()
        fallen = bool(self.up[2] < 0.7 or self.data.qpos[2] < 0.18)
        return self.observe(), reward, fallen, False, {}

    def next_command(self):
        if self.fixed_command is not None:
            return np.array(self.fixed_command, float)
        walks = self.np_random.random() >= STAND_SHARE
        return self.np_random.uniform(*COMMANDS) if walks else np.zeros(3)

    def reward(self, target):
        """At most 4 a second, for moving exactly as commanded at no cost."""
        forward, left, turn = self.command.tolist()
        x, y, z = self.velocity.tolist()
        roll, pitch, yaw = self.gyro.tolist()
        torques, change = self.data.actuator_force, target - self.last_target
        cost = 3 * math.hypot(x - forward, y - left) + 0.5 * abs(yaw - turn)
        cost += z**2 + 0.05 * (roll**2 + pitch**2) + 5 * (1 - self.up[2] ** 2)
        cost += 1e-4 * torques.dot(torques) + 0.1 * change.dot(change)
        cost += 0.1 * self.angles.dot(self.angles)
        # A foot that moves close to the ground would trip on a real floor.
        for height, (dx, dy) in zip(
            self.foot_heights.tolist(), self.foot_speeds.tolist(), strict=True
        ):
            cost += 0.05 * (dx**2 + dy**2) * min(math.exp((FOOT_RADIUS - height) / 0.02), 1)
        if not (forward or left or turn):
            cost += 0.1 * math.sqrt(self.speeds.dot(self.speeds))
            # Without this, a policy keeps its balance with small, endless corrections.
            cost += self.stillness * np.abs(target).sum()
        # Never negative, or falling over would be a way to escape the costs.
        return self.dt * max(float(4 - cost), 0.0)

    def observe(self):
        sensors = np.concatenate([self.gyro, -self.up, self.angles, self.speeds])
        sensors += SENSOR_NOISE * self.np_random.standard_normal(len(sensors))
        return {
            "gyro": sensors[:3],
            "gravity": sensors[3:6],
            "angles": sensors[6:18],
            "speeds": sensors[18:],
            "command": self.command.copy(),
            "velocity": self.velocity.copy(),
            "foot_heights": self.foot_heights.copy(),
            "dynamics": self.dynamics.copy(),
        }

    def render(self):
        self.renderer = self.renderer or mujoco.Renderer(self.model, 240, 320)
        self.renderer.update_scene(self.data, camera=0)
        return self.renderer.render()

    def close(self):
        if self.renderer:
            self.renderer.close()


gymnasium.register("Quadruped-v0", Quadruped, max_episode_steps=500)
