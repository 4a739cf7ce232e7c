"""Boltzmann exploration: a branch draws its bin from softmax(advantages / temperature).

It tries the bins that look nearly as good as the best, where epsilon tries any. So it can explore
on half of the joints at once, which teaches their advantages sooner, without making a robot fall.
"""

import numpy as np


def gumbel_noise(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """argmax(scores + temperature * noise) is a draw from softmax(scores / temperature)."""
    return rng.gumbel(size=shape).astype(np.float32)


def temperature_for(scores: np.ndarray, share: float, rng: np.random.Generator) -> float:
    """The one at which branches leave their best bin as often as with an epsilon of `share`.

    `scores` are `[B, N, n]`, with minus infinity for a bin that cannot be chosen. Under one draw of
    the noise, a branch leaves its best bin at the temperature where another overtakes it. That
    never happens if the best bin drew the most noise, as often as a random bin is the best one.
    """
    best, noise = scores.argmax(2)[..., None], gumbel_noise(scores.shape, rng)
    gaps: np.ndarray = np.take_along_axis(scores, best, 2) - scores
    leads: np.ndarray = noise - np.take_along_axis(noise, best, 2)
    overtaking = np.divide(gaps, leads, np.full_like(gaps, np.inf), where=leads > 0).min(2)
    overtaking = overtaking[np.isfinite(overtaking)]
    return float(np.quantile(overtaking, share)) if len(overtaking) else 0.0
