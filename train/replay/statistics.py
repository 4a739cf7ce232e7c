"""Running statistics of what training has seen."""

import numpy as np

from bdq.layout import Layout

from .buffer import Rollout


class Statistics:
    """In float64. Images are left out: they have a fixed range."""

    def __init__(self, layout: Layout) -> None:
        size = 0 if layout.is_image else layout.size
        self.steps, self.episodes, self.reward_squares = np.zeros(()), np.zeros(()), np.zeros(())
        self.mean, self.deviation_squares = np.zeros(size), np.zeros(size)
        self.low, self.high = np.full(size, np.inf), np.full(size, -np.inf)

    def add(self, rollout: Rollout) -> None:
        count = np.count_nonzero(rollout.valid)
        if count and self.mean.size:
            values = rollout.observations[rollout.valid].astype(float)
            np.minimum(self.low, values.min(0), out=self.low)
            np.maximum(self.high, values.max(0), out=self.high)
            # Chan's merge of two sets' moments stays exact for a large mean with little variance.
            mean = values.mean(0)
            values -= mean
            shift, share = mean - self.mean, count / (self.steps + count)
            self.deviation_squares += np.einsum("ij,ij->j", values, values)
            self.deviation_squares += shift**2 * self.steps * share
            self.mean += shift * share
        self.steps += count
        self.episodes += np.count_nonzero(rollout.done & rollout.valid)
        self.reward_squares += np.square(rollout.rewards[rollout.valid], dtype=float).sum()

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self.deviation_squares / self.steps)

    @property
    def off_centre(self) -> bool:
        """Whether some value varies so little around its mean that bfloat16 would hide it."""
        std, size = self.std, np.abs(self.mean)
        return bool(((std > 1e-7 * size) & (std < size / 128)).any())

    def reward_scale(self, value_scale: float, gamma: float) -> float:
        """The factor that brings a typical reward, summed over the horizon, to `value_scale`."""
        if not (value_scale and self.reward_squares):
            return 1.0
        horizon = 1 / max(1 - gamma, float((self.episodes + 1) / self.steps))
        return float(value_scale / (horizon * np.sqrt(self.reward_squares / self.steps)))

    def state(self) -> dict[str, np.ndarray]:
        return dict(vars(self))

    def restore(self, state: dict[str, np.ndarray]) -> None:
        vars(self).update(state)
