"""Holding Ctrl-C and SIGTERM back until a run is saved."""

import math
import signal
import threading
from time import monotonic
from typing import NoReturn, Self

REPEAT_SECONDS = 1.0  # `timeout` and the like send one signal twice


class DeferredSignals:
    """The first signal takes effect when the block ends. A later one does so at once."""

    def __init__(self) -> None:
        self.caught_at = math.inf
        self._number: int | None = None

    def __enter__(self) -> Self:
        main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
        self._before = {number: signal.signal(number, self._hold) for number in numbers}
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
        if self._number and kind is None:
            self._leave()

    def _hold(self, number: int, _: object) -> None:
        self._number, self.caught_at = self._number or number, min(self.caught_at, monotonic())
        if monotonic() - self.caught_at > REPEAT_SECONDS:
            self._leave()

    def _leave(self) -> NoReturn:
        assert self._number
        raise KeyboardInterrupt if self._number == signal.SIGINT else SystemExit(128 + self._number)
