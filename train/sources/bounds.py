"""Refusing logged values that cannot belong to the space that their log declares."""

from collections.abc import Sequence

import numpy as np

from bdq.errors import InputError
from bdq.layout import Layout

# Of the range. Exploration noise and rounding overshoot by less, and other units by far more.
MOST_OVERSHOOT = 0.5
# What historians and sensors write in place of a reading that failed.
BAD_VALUE_CODES = -999.25, -999, -9_999, -99_999, 9_999, 99_999, -32_768, 32_767, 65_535


def refuse_far_outside(
    layout: Layout, rows: np.ndarray, low: np.ndarray, high: np.ndarray, codes: Sequence[float] = ()
) -> None:
    """`codes` are let through, as outliers for the run's statistics to leave out."""
    with np.errstate(over="ignore"):
        slack = MOST_OVERSHOOT * (high - low) + 1e-6 * np.abs(high)
        far = (rows < low - slack) | (rows > high + slack)
    if far.any() and (far := far & ~np.isin(rows, codes)).any():
        row, column = np.argwhere(far)[0]
        raise InputError(
            f"{layout.label(column)} is {rows[row, column]:g} in row {row}, far outside its "
            f"declared bounds of {low[column]:g} to {high[column]:g}: check its units"
        )
