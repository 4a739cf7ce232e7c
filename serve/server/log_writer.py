"""The server's log: one line for each record, written to stderr by a thread of its own."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue

FORMAT = "%(asctime)s.%(msecs)03dZ %(levelname)s [%(process)d] %(message)s"
MAX_WAITING_LINES = 1000
CLOSE_SECONDS = 1.0  # for stderr to take the last lines
STDERR = 2


@contextmanager
def server_log() -> Iterator[None]:
    """Take all of this process's records, since asyncio and grpcio log on the event loop too."""
    writer = LogWriter(STDERR)
    logging.getLogger().addHandler(writer)
    logging.getLogger("bdq").setLevel(logging.INFO)
    logging.captureWarnings(True)
    try:
        yield
    finally:
        logging.captureWarnings(False)
        logging.getLogger().removeHandler(writer)
        writer.finish()


class LogWriter(logging.Handler):
    """Never waits for its descriptor. If that blocks for long, lines are dropped and counted.

    The standard QueueListener would hold the locks of its handler and of `sys.stderr` while it was
    blocked, and the process could then not exit.
    """

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        formatter = logging.Formatter(FORMAT, "%Y-%m-%dT%H:%M:%S")
        formatter.converter = time.gmtime
        self.setFormatter(formatter)
        self._descriptor = descriptor
        self._lines: SimpleQueue[bytes] = SimpleQueue()
        self._dropped = 0
        self._thread = threading.Thread(target=self._write_all, name="bdq-log", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._lines.qsize() >= MAX_WAITING_LINES:
            self._dropped += 1
        else:
            self._report_drops()
            self._add(record)

    def finish(self) -> None:
        self._report_drops()
        self._lines.put(b"")
        self._thread.join(CLOSE_SECONDS)

    def _report_drops(self) -> None:
        if dropped := self._dropped:
            self._dropped = 0
            message = f"{dropped} log lines were dropped: stderr was blocked"
            self._add(logging.LogRecord(__name__, logging.WARNING, "", 0, message, None, None))

    def _add(self, record: logging.LogRecord) -> None:
        # A client's text must not be able to begin a line, or to steer a terminal.
        line = "".join(x if x.isprintable() else ascii(x)[1:-1] for x in self.format(record))
        self._lines.put(f"{line}\n".encode())

    def _write_all(self) -> None:
        while line := self._lines.get():
            with suppress(OSError):  # nobody reads it any more, or its disk is full
                while line:
                    line = line[os.write(self._descriptor, line) :]
