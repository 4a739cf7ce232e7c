"""Small environments with known answers. Subprocesses reach them as `toys:Name-v0`."""

import gymnasium
import numpy as np
from gymnasium import spaces

UNIT = spaces.Box(-1, 1, (2,), np.float32)


class Toy(gymnasium.Env):
    """Random observations from any space. It fails on an action outside its space."""

    def __init__(self, observation_space=UNIT, action_space=UNIT, length=5):
        self.observation_space, self.action_space = observation_space, action_space
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.seen = self.observe()
        return self.seen, self.info()

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = self.reward(action)
        self.time += 1
        self.seen = self.observe()
        return self.seen, reward, self.terminated(), self.time >= self.length, self.info()

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def reward(self, action):
        return float(self.np_random.normal())

    def terminated(self):
        return False

    def info(self):
        return {}


class Copy(Toy):
    """Each action value should be the sign of its observation. The best return is 5."""

    def __init__(self, offset=0.0, scale=1.0, pay=1.0):
        super().__init__(spaces.Box(-np.inf, np.inf, (3,), np.float64))
        self.offset, self.scale, self.pay = offset, scale, pay

    def observe(self):
        self.signs = self.np_random.choice([-1.0, 1.0], 2)
        blurred = self.signs + self.np_random.uniform(-0.3, 0.3, 2)
        return np.append(self.offset + self.scale * blurred, 7.0)  # and one constant

    def reward(self, action):
        return self.pay * float(np.mean(action * self.signs))


class Counter(Toy):
    """The observation is the time, and every step pays 1."""

    def __init__(self, length=5, terminates=False):
        super().__init__(spaces.Box(0, 99, (1,), np.float32), spaces.Discrete(2), length)
        self.terminates = terminates

    def observe(self):
        return np.array([self.time], np.float32)

    def reward(self, action):
        return 1.0

    def terminated(self):
        return self.terminates and self.time >= self.length


class Steady(Counter):
    """A counter that does not show the time."""

    def observe(self):
        return np.zeros(1, np.float32)


class Masked(Toy):
    """Higher bins pay more, and a random few are allowed. A forbidden one is a failure."""

    def __init__(self):
        super().__init__(UNIT, spaces.Tuple([spaces.Discrete(4, start=1), spaces.Box(-1, 1, (1,))]))

    def info(self):
        self.mask = self.np_random.random(9) < 0.5
        self.mask[[self.np_random.integers(4), 4 + self.np_random.integers(5)]] = True
        return {"action_mask": self.mask.astype(np.int8)}

    def reward(self, action):
        bins = action[0] - 1, int(np.abs(np.array([-1, -0.354, 0, 0.354, 1]) - action[1]).argmin())
        assert self.mask[bins[0]], "a forbidden action was taken"
        assert self.mask[4 + bins[1]], "a forbidden action was taken"
        best = np.flatnonzero(self.mask[:4])[-1], np.flatnonzero(self.mask[4:])[-1]
        self.was_best = bins == best
        return float(sum(bins))


class Spoiled(Copy):
    """One of its outputs turns bad after a number of steps."""

    def __init__(self, part="reward", after=200):
        super().__init__()
        self.part, self.left = part, after

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.left -= 1
        if self.left < 0 and self.part == "reward":
            reward = np.nan
        if self.left < 0 and self.part == "observation":
            observation[1] = np.inf
        if self.left < 0 and self.part == "crash":
            raise RuntimeError("the motor fell off")
        return observation, reward, *rest


class Spot(Toy):
    """A colour image with a bright half. The action should say which. The best return is 5."""

    def __init__(self):
        super().__init__(spaces.Box(0, 255, (36, 40, 3), np.uint8), spaces.Box(-1, 1, (1,)))

    def observe(self):
        self.side = self.np_random.choice([-1, 1])
        image = self.np_random.integers(0, 60, (36, 40, 3), np.uint8)
        image[:, :18, 1] += np.uint8(150 * (self.side < 0))
        image[:, 18:, 1] += np.uint8(150 * (self.side > 0))
        return image

    def reward(self, action):
        return float(action[0] * self.side)


for toy in (Copy, Masked, Spoiled):
    gymnasium.register(f"{toy.__name__}-v0", toy)
