"""Logging at a bounded rate, for what can happen at every step."""

import logging
import math
from time import monotonic

log = logging.getLogger(__name__)
POLL_SECONDS = 0.2  # how often a tally's owner calls `report`
LOG_SECONDS = 10.0  # at least, between two lines of one tally


class Tally:
    """Events of one kind. A step only counts them, and one line later stands for them all."""

    def __init__(self, level: int, message: str) -> None:
        """`message` has a %d for the count since the last line, and a %s for the latest detail."""
        self._level, self._message = level, message
        self._count = 0
        self._detail: object = None
        self._due = -math.inf

    def add(self, count: int, detail: object) -> None:
        self._count += count
        self._detail = detail

    def report(self, final: bool = False) -> None:
        if self._count and (final or monotonic() >= self._due):
            log.log(self._level, self._message, self._count, self._detail)
            self._count, self._due = 0, monotonic() + LOG_SECONDS
