"""Running statistics of what training has seen, which scale observations and rewards."""

import math

import numpy as np

from bdq.layout import Layout

from .buffer import Rollout
from .moments import RobustMoments

RARE_OBSERVATIONS = 0.01  # a sensor may fail this often
RARE_REWARDS = 1e-5  # a large reward that recurs more often than this is the task's own
# An outlying reward is clipped to this many times the value of all ordinary ones. A rare bonus
# then still decides the policy, and a fault does not swamp the other gradients.
MOST_REWARD = 3.0


class Statistics:
    """Images are left out: they have a fixed range."""

    def __init__(self, layout: Layout) -> None:
        self.steps = self.episodes = 0
        self.observations = RobustMoments(0 if layout.is_image else layout.size, RARE_OBSERVATIONS)
        self.rewards = RobustMoments(1, RARE_REWARDS, centre=0.0)

    def add(self, rollout: Rollout) -> None:
        if self.observations.centre.size:
            self.observations.add(rollout.observations[rollout.valid])
        self.rewards.add(rollout.rewards[rollout.valid][:, None])
        self.steps += int(np.count_nonzero(rollout.valid))
        self.episodes += int(np.count_nonzero(rollout.done & rollout.valid))

    @property
    def off_centre(self) -> bool:
        """Whether some value varies so little around its mean that bfloat16 would hide it."""
        std, size = self.observations.std, np.abs(self.observations.mean)
        return bool(((std > 1e-7 * size) & (std < size / 128)).any())

    @property
    def observation_units(self) -> np.ndarray:
        """What each value is divided by: its standard deviation, or more if it mostly rests.

        A contact force that is nearly always 0 has a tiny deviation, so each touch would be a huge
        input, and dozens of those drown the joints' angles. One such value alone is left as it is.
        """
        moved = self.observations.moved_share
        resting = (1 - moved)[moved > 0].sum()  # how many varying values rest at a time
        return self.observations.std / np.maximum(moved, 1 / max(resting, 1))

    @property
    def typical_reward(self) -> float:
        """The root mean square."""
        return math.hypot(*self.rewards.mean, *self.rewards.std)

    @property
    def reward_range(self) -> tuple[float, float]:
        """Without outliers."""
        return self.rewards.low.item(), self.rewards.high.item()

    def reward_scale(self, value_scale: float, gamma: float) -> float:
        """The factor that brings a typical reward, summed over the horizon, to `value_scale`."""
        if not (value_scale and self.typical_reward):
            return 1.0
        horizon = 1 / max(1 - gamma, (self.episodes + 1) / self.steps)
        return value_scale / (horizon * self.typical_reward)

    def reward_limit(self, value_scale: float, gamma: float) -> float:
        """The size to which rewards are clipped. It never touches one that is not an outlier."""
        if not value_scale:
            return math.inf
        ordinary = max(map(abs, self.reward_range))
        return MOST_REWARD * max(ordinary, value_scale / self.reward_scale(value_scale, gamma))

    def state(self) -> dict[str, np.ndarray]:
        state = {"steps": np.array(self.steps), "episodes": np.array(self.episodes)}
        for part, moments in ("observations", self.observations), ("rewards", self.rewards):
            state |= {f"{part}.{name}": array for name, array in moments.state().items()}
        return state

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.steps, self.episodes = int(state["steps"]), int(state["episodes"])
        for part, moments in ("observations", self.observations), ("rewards", self.rewards):
            moments.restore({name: state[f"{part}.{name}"] for name in moments.state()})
