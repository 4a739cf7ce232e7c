"""Two of dm_control's tasks as plain Gymnasium environments, such as `pooled:WalkerWalk-v1`.

They come from EnvPool, since dm_control itself needs Bazel to install on Python 3.14.
"""

import envpool
import gymnasium


class Pooled(gymnasium.Env):
    def __init__(self, task):
        self.task, self.pool = task, envpool.make_gymnasium(task, num_threads=1)
        self.observation_space = self.pool.single_observation_space
        self.action_space = self.pool.single_action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:  # a pool takes its seed when it is made
            self.pool = envpool.make_gymnasium(self.task, num_threads=1, seed=seed % 2**31)
        return self.first(self.pool.reset()[0]), {}

    def step(self, action):
        observations, rewards, terminated, truncated, _ = self.pool.step(action[None])
        return self.first(observations), rewards.item(), terminated.item(), truncated.item(), {}

    def first(self, observations):
        return {key: observations[key][0, ...] for key in self.observation_space}


for name in ("WalkerWalk-v1", "ReacherEasy-v1"):
    gymnasium.register(name, Pooled, kwargs={"task": name}, disable_env_checker=True)
