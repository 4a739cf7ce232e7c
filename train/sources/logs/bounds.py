"""Logged values that cannot be real: bad-value codes, and those far outside their bounds."""

from collections.abc import Callable

import numpy as np

from bdq.errors import InputError
from bdq.train.replay.moments import FAR

# Of the range. Exploration noise and rounding overshoot by less, and other units by far more.
MOST_OVERSHOOT = 0.5
# What historians and sensors write in place of a reading that failed.
BAD_VALUE_CODES = [-999.25, -999.9, -999, -9_999, -99_999, -999_999, -32_768]
BAD_VALUE_CODES += [9_999, 99_999, 999_999, 32_767, 65_535]
NEAR_A_CODE = 0.05  # of the code
STRAY_SHARE = 0.005  # at each end of a column


def bad_value_codes(column: np.ndarray) -> np.ndarray:
    """Marks the codes in one column. One that its other values come near is a real reading."""
    large = np.flatnonzero(np.abs(column) >= 999)
    codes = np.zeros(len(column), bool)
    values = column[large].astype(np.float32)
    for code in np.array(BAD_VALUE_CODES, np.float32):
        if (found := values == code).any():
            near = np.abs(values[~found] - code) <= NEAR_A_CODE * abs(code)
            # Measured floats meet a code exactly too seldom for such a row to be worth the risk.
            codes[large[found]] = not near.any() or (values[~found][near] % 1).any()
    return codes


def refuse_far_outside(
    rows: np.ndarray, low: np.ndarray, high: np.ndarray, place: Callable[[int, int], str]
) -> None:
    """`place` names a row and a column."""
    with np.errstate(over="ignore"):
        slack = MOST_OVERSHOOT * (high - low) + 1e-6 * np.abs(high)
        far = (rows < low - slack) | (rows > high + slack)
    if far.any():
        row, column = np.argwhere(far)[0].tolist()
        raise InputError(
            f"{place(row, column)} is {rows[row, column]:g}, far outside its "
            f"declared bounds of {low[column]:g} to {high[column]:g}: check its units"
        )


def refuse_stray_actions(actions: np.ndarray, place: Callable[[int, int], str]) -> None:
    """Where the log sets the bounds, one wild value would let the policy go there too."""
    sample = actions[:: len(actions) // 100_000 + 1]
    low, high = np.quantile(sample, [STRAY_SHARE, 1 - STRAY_SHARE], axis=0, method="nearest")
    slack = np.where(high > low, FAR * (high - low), np.inf)
    if (far := (actions < low - slack) | (actions > high + slack)).any():
        row, column = np.argwhere(far)[0].tolist()
        raise InputError(
            f"{place(row, column)} is {actions[row, column]:g}, and nearly all others are from "
            f"{low[column]:g} to {high[column]:g}. List it in --bad-values, or give "
            "--action-bounds if it is real"
        )
