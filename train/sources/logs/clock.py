"""A table's time column: its control period, and where its rows do not follow one another."""

import math

import numpy as np

from bdq.errors import InputError

JITTER = 0.5  # of the period: a row that is later or earlier than this begins a new episode
LEAST_REGULAR_SHARE = 0.5
LATEST_SECONDS = 1e11  # since 1970: the year 5138
SPREADSHEET_DAYS = 30_000, 60_000  # since 1900: the years 1982 to 2064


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


def refuse_other_units(times: np.ndarray, period: float, name: str) -> None:
    """A period that is a thousand times too long, or a day too short, must not enter a contract."""
    odd_period = period < 1 and not math.isclose(1000 * period, round(1000 * period))
    if times.max() > LATEST_SECONDS:
        unit = "milliseconds or less"
    elif odd_period and SPREADSHEET_DAYS[0] < times.min() < times.max() < SPREADSHEET_DAYS[1]:
        unit = "a spreadsheet's days"
    else:
        return
    raise InputError(
        f"{name!r} seems to be in {unit}, and not in seconds: save it as dates and times, or give "
        "the period in seconds with --control-period"
    )
