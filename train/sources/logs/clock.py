"""A table's time column: its control period, and where its rows do not follow one another."""

import numpy as np

from bdq.errors import InputError

JITTER = 0.5  # of the period: a row that is later or earlier than this begins a new episode
LEAST_REGULAR_SHARE = 0.5
LATEST_SECONDS = 1e11  # since 1970: the year 5138


def period_and_gaps(steps: np.ndarray, compared: np.ndarray, name: str) -> tuple[float, np.ndarray]:
    """`steps` are the seconds from each row to the next, of which `compared` are in one episode."""
    typical = float(np.quantile(steps[compared], 0.5, method="lower"))
    if typical <= 0:
        raise InputError(
            f"most rows have no later {name!r} than the row before. Save the times with all of "
            "their digits, and give --episode if the rows of several units alternate"
        )
    regular = np.abs(steps - typical) < JITTER * typical
    if (share := regular[compared].mean()) < LEAST_REGULAR_SHARE:
        raise InputError(
            f"only {share:.0%} of the rows follow the row before by the usual {typical:g} s of "
            f"{name!r}. A policy acts at a fixed period: sort the rows, or export at an interval"
        )
    measured = float(steps[regular & compared].mean())
    # Jitter moves the mean a little, and two logs of one controller must give one contract.
    error = 3 * float(steps[regular & compared].std()) / np.sqrt(regular.sum()) + 1e-5 * measured
    roundings = (float(f"{measured:.{digits}g}") for digits in range(1, 7))
    return next(x for x in roundings if abs(x - measured) <= error), ~regular


def refuse_other_units(times: np.ndarray, name: str) -> None:
    if times.max() > LATEST_SECONDS:
        raise InputError(
            f"{name!r} reaches {times.max():.0f}, so it is not in seconds: convert it, or give "
            "the period in seconds with --control-period"
        )
