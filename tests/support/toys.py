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


def random_space(rng, depth=2):
    kind = rng.integers(8 if depth else 5)
    shape = tuple(rng.integers(1, 4, rng.integers(3)).tolist())
    if kind == 0:
        dtype = rng.choice(["float16", "float32", "float64"])
        low = (rng.normal(size=shape) * 10.0 ** rng.integers(-3, 4)).astype(dtype)
        width = rng.random(shape) * (rng.random(shape) < 0.8)  # some are fixed
        return spaces.Box(np.asarray(low), np.asarray(low + width.astype(dtype)), shape, dtype)
    if kind == 1:
        return spaces.Box(3, int(rng.choice([4, 100])), shape, rng.choice(["uint8", "int64"]))
    if kind == 2:
        return spaces.Discrete(rng.integers(1, 9), start=rng.integers(-9, 9))
    if kind == 3:
        shape = shape or (4,)
        return spaces.MultiDiscrete(rng.integers(1, 12, shape), start=rng.integers(-9, 9, shape))
    if kind == 4:
        return spaces.MultiBinary(shape or 3)
    children = [random_space(rng, depth - 1) for _ in range(rng.integers(1, 5))]
    if kind == 5:
        return spaces.Tuple(children)
    return spaces.Dict(list(zip(["z", "é", "0", "a b"], children, strict=False)))


for toy in (Copy, Masked, Spoiled):
    gymnasium.register(f"{toy.__name__}-v0", toy)
