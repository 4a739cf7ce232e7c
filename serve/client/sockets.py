"""A connected socket that sends and receives before a deadline."""

import os
import socket
import ssl
import threading
import weakref
from collections.abc import Callable
from functools import partial
from numbers import Real
from time import monotonic, sleep
from typing import Any

from bdq.errors import ConfigError

CHUNK_BYTES = 65_536
NOT_READY = BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError
# The client polls for a reply for this long before it blocks. It then keeps its core, and the
# server's threads keep theirs, with the weights in its cache. That nearly halves a step by gRPC.
POLL_SECONDS = 8e-4
# Windows has no sched_yield. On Linux, sleep(0) waits on a timer for longer than a step takes.
yield_core = getattr(os, "sched_yield", partial(sleep, 0))


def check_timeout(name: str, seconds: Any) -> float:
    is_number = isinstance(seconds, Real) and not isinstance(seconds, bool)
    if not (is_number and 0 < seconds < threading.TIMEOUT_MAX):
        raise ConfigError(
            f"{name} must be a positive, finite number of seconds such as 0.05, not {seconds!r}"
        )
    return float(seconds)


def time_left(deadline: float) -> float:
    if (left := deadline - monotonic()) <= 0:
        raise TimeoutError
    return left


class Link:
    """The socket is non-blocking, and blocks only when a reply is slow or a message is large."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._socket = connection
        self._last_wait = 0.0
        self.close = weakref.finalize(self, connection.close)

    def send(self, data: bytes, deadline: float) -> None:
        try:
            sent = self._socket.send(data)
        except NOT_READY:
            sent = 0
        if sent < len(data):
            self._blocking(self._socket.sendall, memoryview(data)[sent:], deadline)

    def receive(self, deadline: float) -> bytes:
        data, began = None, monotonic()
        # Polling for a server that is far away or busy would only take the core from others.
        polling_ends = min(deadline, began + POLL_SECONDS * (self._last_wait < POLL_SECONDS))
        while data is None and monotonic() < polling_ends:
            try:
                data = self._socket.recv(CHUNK_BYTES)
            except NOT_READY:
                yield_core()  # the server may be waiting for this core
        if data is None:
            data = self._blocking(self._socket.recv, CHUNK_BYTES, deadline)
        if not data:
            raise ConnectionError("the server closed the connection")
        self._last_wait = monotonic() - began
        return data

    def _blocking(self, operation: Callable[[Any], Any], argument: Any, deadline: float) -> Any:
        self._socket.settimeout(time_left(deadline))
        try:
            return operation(argument)
        finally:
            self._socket.setblocking(False)


def connect_unix(path: str) -> socket.socket:
    """Connect without waiting: a Unix socket accepts or refuses at once."""
    connection = socket.socket(socket.AF_UNIX)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**20)  # a batch fits in one send
    connection.setblocking(False)
    try:
        connection.connect(path)
    except OSError:
        connection.close()
        raise
    return connection
