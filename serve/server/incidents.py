"""What the log says about requests: refusals, failures and unfamiliar observations."""

import asyncio
from collections.abc import Iterable
from logging import ERROR, WARNING
from traceback import format_exception

from .tally import POLL_SECONDS, Tally


class Incidents:
    """Each kind has its own tally, so a flood of one cannot hide another. No client adds a kind."""

    def __init__(self, models: Iterable[str]) -> None:
        self._failures = Tally(ERROR, "%d requests failed; the latest: %s")
        self._refusals: dict[tuple[str, str], Tally] = {}
        self._unfamiliar = {
            name: Tally(
                WARNING,
                f"%d observations were unfamiliar to {name.replace('%', '%%')!r}; "
                "the latest in %.500s",
            )
            for name in models
        }

    def failed(self, error: Exception) -> None:
        self._failures.add(1, "".join(format_exception(error)).rstrip())

    def refused(self, via: str, code: str, message: str) -> None:
        if (via, code) not in self._refusals:
            line = f"%d requests were refused with {code} via {via}; the latest: %.500s"
            self._refusals[via, code] = Tally(WARNING, line)
        self._refusals[via, code].add(1, message)

    def unfamiliar(self, model: str, rows: int, names: list[str]) -> None:
        self._unfamiliar[model].add(rows, names)

    async def keep_reporting(self) -> None:
        """Until cancelled."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            self.report()

    def report(self, final: bool = False) -> None:
        for tally in (self._failures, *self._refusals.values(), *self._unfamiliar.values()):
            tally.report(final)
