"""Stable-Baselines3's PPO, set up as legged robots usually are, and for speed on one core.

Usage: robot_ppo.py TASK SEED SETTINGS_JSON. The settings hold `seconds` of CPU, and any of PPO's.
Its actor sees the public keys and its last action, and its critic the privileged keys too.
"""

import json
import sys
import time

import numpy as np
import torch
from gymnasium.spaces import Box, flatdim
from robot_tasks import GO1, PRIVILEGED, go1_pool, make, score
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

ENVS = 64  # many, since the library's cost for a step of the batch hardly depends on its size
MARKS = 30, 60, 100, 150, 200, 300, 450, 600, 900  # CPU seconds
SETTINGS = {
    "n_steps": 32,
    "batch_size": 512,
    "n_epochs": 5,
    "gamma": 0.97,
    "ent_coef": 0.003,
    "max_grad_norm": 1.0,
    "learning_rate": 1e-3,  # it falls to 0 over the budget
    "log_std_init": -1.0,  # for actions from -1 to 1
    "net_arch": [128, 128],
}


class Robots(VecEnv):
    """Flat rows of the public keys, the last action and the privileged keys, in that order."""

    def __init__(self, task, seed):
        self.seed_of_first, self.privileged = seed, PRIVILEGED[task]
        self.pool = go1_pool(ENVS, seed) if task == GO1 else None
        self.envs = [] if self.pool else [make(task) for _ in range(ENVS)]
        one = self.pool or self.envs[0]
        spaces, self.reach = one.observation_space, one.action_space.high
        self.public = [key for key in spaces if key not in self.privileged]
        self.public_size = sum(flatdim(spaces[key]) for key in self.public) + len(self.reach)
        rows = Box(-np.inf, np.inf, (flatdim(spaces) + len(self.reach),))
        super().__init__(ENVS, rows, Box(-1, 1, self.reach.shape))

    def rows(self, observation, last_action):
        """For one observation or for stacked ones."""
        public, privileged = ([observation[k] for k in ks] for ks in (self.public, self.privileged))
        return np.concatenate([*public, last_action, *privileged], -1, dtype=np.float32)

    def restart(self, indices, seed=None):
        none = np.zeros((len(indices), len(self.reach)))
        if self.pool:
            return self.rows(self.pool.reset(indices.astype(np.int32))[0], none)
        firsts = (self.envs[i].reset(seed=seed and seed + int(i))[0] for i in indices)
        return np.array([self.rows(first, none[0]) for first in firsts])

    def reset(self):
        return self.restart(np.arange(ENVS), self.seed_of_first)

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        targets = self.actions * self.reach
        if self.pool:
            observations, rewards, terminated, truncated, _ = self.pool.step(targets)
            rows = self.rows(observations, self.actions)
        else:
            steps = [env.step(target) for env, target in zip(self.envs, targets, strict=True)]
            observations, rewards, terminated, truncated, _ = zip(*steps, strict=True)
            rows = np.array(list(map(self.rows, observations, self.actions, strict=False)))
        done, infos = np.logical_or(terminated, truncated), [{} for _ in range(ENVS)]
        if done.any():
            for index in (ended := np.flatnonzero(done)):
                infos[index]["terminal_observation"] = rows[index].copy()
                infos[index]["TimeLimit.truncated"] = not terminated[index]
            rows[ended] = self.restart(ended)
        return rows, np.array(rewards, np.float32), done, infos

    def get_attr(self, attr_name, indices=None):
        return [None] * ENVS  # the library asks only for the render mode

    # The library requires these, and PPO does not call them.
    close, set_attr = DummyVecEnv.close, DummyVecEnv.set_attr
    env_method, env_is_wrapped = DummyVecEnv.env_method, DummyVecEnv.env_is_wrapped


def main(task, seed, seconds, **changes):
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    settings, curve, began = SETTINGS | changes, [], time.process_time()
    marks = [mark for mark in MARKS if mark < seconds] + [seconds]
    robots = Robots(task, 2**20 * (seed + 1))
    envs = VecNormalize(robots, gamma=settings["gamma"])
    rate = settings.pop("learning_rate")
    network = {name: settings.pop(name) for name in ("log_std_init", "net_arch")}
    model = PPO(
        "MlpPolicy",
        envs,
        learning_rate=lambda _: rate * max(1 - (time.process_time() - began) / seconds, 0),
        policy_kwargs={"activation_fn": torch.nn.ELU, **network},
        seed=seed,
        device="cpu",
        **settings,
    )
    is_public = torch.arange(robots.observation_space.shape[0]) < robots.public_size
    actor = model.policy.mlp_extractor.policy_net
    actor.register_forward_pre_hook(lambda _, inputs: inputs[0] * is_public)

    def new_policy():
        last = None

        def act(observations):
            nonlocal last
            if last is None:
                last = np.zeros((len(observations[robots.public[0]]), len(robots.reach)))
            rows = envs.normalize_obs(robots.rows(observations, last))
            last = model.predict(rows, deterministic=True)[0]
            return last * robots.reach

        return act

    def go_on(*_):
        nonlocal began
        if (spent := time.process_time() - began) >= marks[len(curve)]:
            figures = score(task, new_policy, final=len(curve) == len(marks) - 1)
            curve.append({"cpu_seconds": round(spent, 1), "steps": model.num_timesteps, **figures})
            print(curve[-1], file=sys.stderr)
            began = time.process_time() - spent  # scoring stays off the clock
        return len(curve) < len(marks)

    model.learn(10**9, callback=go_on)
    return curve


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], int(sys.argv[2]), **json.loads(sys.argv[3]))))
