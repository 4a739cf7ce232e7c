"""The client's two ways to trade one message for one reply before a deadline.

Both drop their connection on any failure, so that a late reply can never reach a later step.
Both raise TimeoutError at the deadline and ConnectionError when the server is gone.
"""

import socket
import threading
from pathlib import Path
from queue import SimpleQueue
from time import monotonic
from typing import Any

import grpc

from .wire import FRAME_HEADER, error_of, frame


class GrpcStream:
    """One persistent ActStream call.

    The caller's own thread waits for the reply, which saves a hand-off on every step. That wait
    has no timeout, so a watchdog cancels the call when a deadline passes.
    """

    def __init__(self, channel: grpc.Channel) -> None:
        self._method: Any = channel.stream_stream("/bdq.v1.Policy/ActStream")
        self._call: Any = None
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        self._watchdog = Watchdog()

    def open(self) -> None:
        self._requests = SimpleQueue()
        self._call = self._method(iter(self._requests.get, None), wait_for_ready=True)

    def exchange(self, message: bytes, deadline: float) -> bytes:
        if self._call is None:
            self.open()
        self._watchdog.watch(self._call, deadline)
        try:
            self._requests.put(message)
            return next(self._call)
        except (grpc.RpcError, StopIteration):
            code, details = self._call.code(), self._call.details()
            if monotonic() >= deadline:
                raise TimeoutError from None
            if code == grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise error_of(code.value[0], details) from None
            raise ConnectionError(details or "the stream ended") from None
        finally:
            self._watchdog.relax()

    def drop(self) -> None:
        if self._call is not None:
            self._call.cancel()
            self._requests.put(None)
            self._call = None

    def close(self) -> None:
        self.drop()
        self._watchdog.stop()


class Watchdog:
    """Cancels a call at its deadline. It wakes once a timeout at most, not once a step."""

    def __init__(self) -> None:
        self._watched: tuple[Any, float] | None = None
        self._wakes_at = float("inf")
        self._stopped = False
        self._changed = threading.Condition(threading.Lock())
        threading.Thread(target=self._run, name="bdq-deadline", daemon=True).start()

    def watch(self, call: Any, deadline: float) -> None:
        with self._changed:
            self._watched = call, deadline
            if deadline < self._wakes_at:
                self._changed.notify()

    def relax(self) -> None:
        with self._changed:
            self._watched = None

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify()

    def _run(self) -> None:
        with self._changed:
            while not self._stopped:
                if self._watched is None:
                    self._wakes_at = float("inf")
                    self._changed.wait()
                elif (left := self._watched[1] - monotonic()) > 0:
                    self._wakes_at = self._watched[1]
                    self._changed.wait(left)
                else:
                    self._watched[0].cancel()
                    self._watched = None


class Lane:
    """The direct lane: the same messages over a plain Unix socket."""

    def __init__(self, path: Path) -> None:
        self._path = str(path)
        self._socket: socket.socket | None = None

    def open(self) -> bool:
        """Connect if need be, and say whether the lane can be used."""
        if self._socket is None:
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.setblocking(False)
            try:
                self._socket.connect(self._path)
            except OSError:
                self.drop()
        return self._socket is not None

    def exchange(self, message: bytes, deadline: float) -> bytes:
        connection = self._socket
        assert connection is not None
        try:
            connection.settimeout(_time_left(deadline))
            connection.sendall(frame(message))
        except BrokenPipeError:
            pass  # a full server says so before it hangs up, and that can still be read
        data = _receive(connection, deadline)
        while len(data) < FRAME_HEADER.size:
            data += _receive(connection, deadline)
        size = FRAME_HEADER.size + FRAME_HEADER.unpack_from(data)[0]
        while len(data) < size:
            data += _receive(connection, deadline)
        if len(data) > size:
            raise ConnectionError("more than one reply came for one request")
        return data[FRAME_HEADER.size :]

    def drop(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None


def _receive(connection: socket.socket, deadline: float) -> bytes:
    connection.settimeout(_time_left(deadline))
    if data := connection.recv(65_536):
        return data
    raise ConnectionError("the server closed the connection")


def _time_left(deadline: float) -> float:
    if (left := deadline - monotonic()) <= 0:
        raise TimeoutError
    return left
