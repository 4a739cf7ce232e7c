"""Logging and standard streams of the processes that the command starts.

The Python API changes neither.
"""

import logging
import os
import sys
from typing import TextIO


def log_to_stderr() -> None:
    logger = logging.getLogger("bdq")
    if not logger.handlers:
        logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)


def open_standard_streams() -> None:
    """Open the null device in place of each standard stream that is closed.

    Otherwise the next socket would take its descriptor and receive the logs, and libuv would abort
    when it closed that socket.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout = sys.stdout or os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.stderr or os.fdopen(2, "w", errors="backslashreplace", closefd=False)


def take_stdout() -> TextIO:
    """Return the only handle on standard output, and send all else written there to stderr.

    This covers C libraries and child processes. It is never undone, because C flushes its buffers
    when the process exits.
    """
    results = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors=sys.stdout.errors)
    os.dup2(2, 1)
    return results


def flush_or_discard(stream: TextIO) -> None:
    """Flush a stream. If nobody reads it any more, Python must not fail on it when it exits."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
