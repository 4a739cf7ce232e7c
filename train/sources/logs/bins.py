"""What a network must choose in order to give a log's actions, and bins that fit those choices."""

import numpy as np

from bdq.errors import ConfigError
from bdq.layout import Layout
from bdq.state import inner_bounds
from bdq.train.config import Config
from bdq.train.config.settings import Constants
from bdq.train.envs.spaces import box_bin_counts

from .log import Log

TAIL = 0.005  # of the actions, at each end, get one wide bin between them
MOST_BINS = 128  # acting between bins takes memory for the square of their number


def logged_targets(log: Log) -> np.ndarray:
    """`[R, N]`: the inverse of smoothing, target = last + (action - last) / (1 - smoothing)."""
    spec, targets = log.spec, log.actions
    if spec.state and spec.state.smoothing:
        last = log.stored_rows[:, spec.observation.size :][:, : spec.action.size]
        smoothed = last + (targets - last) / np.float32(1 - spec.state.smoothing)
        targets = np.where(spec.action.whole, targets, smoothed)
    return targets.clip(*inner_bounds(*spec.action_bounds))


def with_logged_bins(config: Config, action: Layout, targets: np.ndarray) -> Constants:
    """The constants with bins for these targets. Bins from `init` stay if they can give them."""
    constants = config.constants
    earlier = zip(constants.logged_bins, constants.interpolated, targets.T, strict=False)
    if constants.logged_bins and all(_can_give(*branch) for branch in earlier):
        return constants
    counts = box_bin_counts(action, config)
    if max(counts) > MOST_BINS:
        raise ConfigError(f"{config.algo} acts between its bins, and takes at most {MOST_BINS}")
    remaining = iter(counts)
    kinds = [field.kind for field in action.fields for _ in range(field.size)]
    branches = [
        _placed(column, next(remaining)) if kind == "box" else (np.unique(column), False)
        for kind, column in zip(kinds, targets.T, strict=True)
    ]
    bins, interpolated = [x.tolist() for x, _ in branches], [between for _, between in branches]
    return constants.model_copy(update={"logged_bins": bins, "interpolated": interpolated})


def _placed(values: np.ndarray, count: int) -> tuple[np.ndarray, bool]:
    """Bins for one branch, and whether it may act between them.

    A log that uses only a few levels, as of a switch, gets exactly those. Any other gets even bins
    where nearly all of its values lie, so that a rare large action costs no precision.
    """
    levels = np.unique(values)
    if len(levels) <= count:
        return levels, False
    low, high = np.quantile(values, [TAIL, 1 - TAIL])
    inner = (
        np.linspace(low, high, count) if low < high else np.linspace(levels[0], levels[-1], count)
    )
    # An end that is near the last even bin takes its place.
    half = (inner[1] - inner[0]) / 2
    inner = inner[(inner > levels[0] + half) & (inner < levels[-1] - half)]
    return np.unique(np.hstack([levels[0], inner, levels[-1]]).astype(np.float32)), True


def _can_give(bins: list[float], interpolated: bool, values: np.ndarray) -> bool:
    if interpolated:
        return bool(bins[0] <= values.min() and values.max() <= bins[-1])
    return bool(np.isin(values, bins).all())
