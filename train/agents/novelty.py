"""A bonus for reaching unusual states, where the task's own rewards do not show a way."""

import numpy as np
import torch
from torch import Tensor

from bdq.train.replay.buffer import Windows

NEIGHBOURS = 128  # that each state is compared with
MOST_NOVELTY = 5.0  # times the mean
SAME_REWARD = 1e-3  # as a share of a typical one
FLAT_SHARES = 0.25, 0.5  # of the steps: between these, a task goes from shaped to flat


def flatness(windows: Windows, typical_reward: float) -> float:
    """0 if the reward changes on most steps, and 1 if it mostly repeats, as a sparse one does."""
    pairs = windows.is_step[1:-1] & windows.is_step[:-2]
    repeats = np.abs(np.diff(windows.rewards[:-1], axis=0)) <= SAME_REWARD * typical_reward
    return float(np.interp((repeats & pairs).sum() / max(pairs.sum(), 1), FLAT_SHARES, (0, 1)))


def terminated_share(windows: Windows) -> float:
    """Of the episodes that end in these windows. Such an end is a signal, whatever the reward."""
    ends = windows.is_step[:-1] & ~windows.is_step[1:]
    return float(windows.terminated[:-1][ends].sum() / (ends.sum() + 1))


def novelty(features: Tensor, rng: np.random.Generator) -> np.ndarray:
    """`[T, windows, F]` to `[T, windows]`: min(d / mean d, MOST_NOVELTY) - 1.

    d is the distance to the nearest of some states drawn from the other windows. The result is
    centred, so that it is no reason to prolong an episode or to end it.
    """
    length, count, _ = features.shape
    states = features.flatten(0, 1).float()
    drawn = torch.from_numpy(rng.integers(len(states), size=NEIGHBOURS)).to(states.device)
    squares = states.square().sum(1)
    # |x - y|^2 = |y|^2 - 2 x.y + |x|^2, and the last term does not affect which y is nearest.
    partial = torch.addmm(squares[drawn, None], states[drawn], states.T, alpha=-2)
    if len((drawn % count).unique()) > 1:
        partial.view(-1, length, count)[torch.arange(NEIGHBOURS), :, drawn % count] = torch.inf
    distances = (partial.amin(0) + squares).clamp(min=0).sqrt().numpy(force=True)
    relative = distances / (distances.mean() + 1e-8)
    return np.minimum(relative, MOST_NOVELTY).reshape(length, count) - 1
