"""The limit on the bytes of large requests that one worker holds at a time."""

import asyncio

from bdq.errors import LimitError

# A request up to this size is not counted, so that batches never crowd out a control loop's step.
SMALL_REQUEST_BYTES = 2**18


class ByteBudget:
    """Each task handles one request at a time, so a reservation belongs to the current task."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._reserved: dict[asyncio.Task | None, int] = {}

    def reserve(self, size: int) -> None:
        """Make room for this task's request, or refuse it. A second call replaces the first."""
        if size > SMALL_REQUEST_BYTES:
            self.release()
            in_flight = sum(self._reserved.values())
            if in_flight and in_flight + size > self._limit:  # one legal request always fits
                raise LimitError(
                    f"the server is busy: it has {in_flight} bytes of requests in flight, and "
                    f"{size} more would pass its limit of {self._limit}; try again shortly"
                )
            self._reserved[asyncio.current_task()] = size

    def release(self) -> None:
        if self._reserved:
            self._reserved.pop(asyncio.current_task(), None)
