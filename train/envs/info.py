"""Averaging the numbers that environments put in `info`."""

import math
from typing import Any

import numpy as np

from bdq.train.means import Means

PREFIX = "info/"  # keeps a key such as "step" apart from the run's own figures
NUMBERS = float, int, np.floating, np.integer, np.bool_
MOST_KEYS = 64  # in one round; an environment may make a new key on every step


def add_info(means: Means, info: dict[Any, Any], done: bool) -> None:
    """Add one step's `info`."""
    for key, value in info.items():
        finite = isinstance(value, NUMBERS) and math.isfinite(value)
        if finite and (name := _name(means, key, done)):
            means.totals[name] += float(value)
            means.counts[name] += 1


def add_vector_info(means: Means, info: dict[Any, Any], rows: np.ndarray, done: bool) -> None:
    """Add these `rows` of a vector environment's `info`, in which `_key` marks who gave `key`."""
    for key, values in info.items() if rows.any() else ():
        numeric = isinstance(values, np.ndarray) and values.dtype.kind in "fiub"
        if numeric and values.shape == rows.shape and (name := _name(means, key, done)):
            given = values[rows & info.get(f"_{key}", True) & np.isfinite(values)]
            if len(given):
                means.add({name: float(given.mean(dtype=float))}, len(given))


def _name(means: Means, key: Any, done: bool) -> str | None:
    """The figure that a value counts towards. Success counts only where an episode ends."""
    if not isinstance(key, str) or key.startswith("_") or ("success" in key and not done):
        return None
    name = PREFIX + key
    return name if name in means.totals or len(means.totals) < MOST_KEYS else None
