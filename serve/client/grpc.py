"""gRPC from the caller's own thread, over the h2 library.

grpcio's client passes each message through three more threads, which costs a third of a step, and
its streams cannot wait with a deadline. The wire format is PROTOCOL-HTTP2.md of the gRPC project.
"""

import struct
from contextlib import suppress
from time import monotonic
from typing import Any
from urllib.parse import unquote

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import H2Error
from h2.settings import SettingCodes

from bdq.errors import Error
from bdq.serve.wire import UNAVAILABLE, error_of

from .sockets import Dialer, Link, time_left

PREFIX = struct.Struct(">BI")  # before each message: whether it is compressed, and its length
WINDOW = 2**24  # bytes that the server may send before we acknowledge any
KEEPALIVE_READ_SECONDS = 2e-4
MAX_SILENCE_SECONDS = 2.0  # seconds in which a server owes us a reply and sends nothing at all


class GrpcConnection:
    """One call at a time. Raises TimeoutError at a deadline, and OSError if the server is gone."""

    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        self._link: Link | None = None
        self._stream: int | None = None
        self._inbox = bytearray()
        self._used_at = monotonic()
        self._asked_at: float | None = None  # the first request since we last heard anything

    def idle_for(self) -> float:
        return monotonic() - self._used_at

    def call(self, method: str, message: bytes, deadline: float) -> bytes:
        """A unary call."""
        try:
            return self.exchange(method, message, deadline, last=True)
        finally:
            self.cancel()

    def exchange(self, method: str, message: bytes, deadline: float, last: bool = False) -> bytes:
        """One message and its reply, on the open stream or a new one."""
        try:
            stream = self._stream or self.open(method, deadline)
            self._used_at = monotonic()
            self._asked_at = self._asked_at or self._used_at
            data = PREFIX.pack(0, len(message)) + message
            while data:
                room = min(
                    self._h2.local_flow_control_window(stream), self._h2.max_outbound_frame_size
                )
                if room > 0:
                    self._h2.send_data(stream, data[:room], end_stream=last and len(data) <= room)
                    data = data[room:]
                else:
                    self._pump(deadline)
            while not (end := self._message_end()):
                self._pump(deadline)
            reply = bytes(self._inbox[PREFIX.size : end])  # not compressed: we offer no encoding
            del self._inbox[:end]
            return reply
        except H2Error as error:
            self.close()
            raise ConnectionError(f"it does not speak gRPC: {error}") from None

    def open(self, method: str, deadline: float) -> int:
        if self._link is None:
            self._link, self._asked_at = self._dialer.dial(deadline), None
            self._h2 = H2Connection(H2Configuration(header_encoding="latin-1"))
            self._h2.initiate_connection()
            self._h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: WINDOW})
            self._h2.increment_flow_control_window(WINDOW)
        self._stream = self._h2.get_next_available_stream_id()
        self._inbox.clear()
        headers = {
            ":method": "POST",
            ":scheme": "https" if self._dialer.tls else "http",
            ":authority": "localhost" if self._dialer.path else self._dialer.address,
            ":path": method,
            "content-type": "application/grpc",
            "te": "trailers",
        }
        self._h2.send_headers(self._stream, headers.items())
        return self._stream

    def keepalive(self) -> None:
        """Between calls: answer the server's pings, so that it does not take us for frozen."""
        if self._link is not None:
            # A failure has closed what it broke, and the next call opens that again.
            with suppress(OSError, Error, H2Error):
                for _ in ("read the pings", "send the answers"):
                    self._pump(monotonic() + KEEPALIVE_READ_SECONDS)

    def cancel(self) -> None:
        """Give up the stream, and with it any reply that is still to come."""
        stream, self._stream = self._stream, None
        if self._asked_at and monotonic() - self._asked_at > MAX_SILENCE_SECONDS:
            self.close()
        elif stream is not None:
            with suppress(H2Error):  # it has already ended
                self._h2.reset_stream(stream, ErrorCodes.CANCEL)

    def close(self) -> None:
        if self._link is not None:
            self._link.close()
        self._link = self._stream = self._asked_at = None

    def _message_end(self) -> int:
        """Where the first message in the inbox ends, or 0 if it has not all arrived."""
        if len(self._inbox) < PREFIX.size:
            return 0
        end = PREFIX.size + PREFIX.unpack_from(self._inbox)[1]
        return end if len(self._inbox) >= end else 0

    def _pump(self, deadline: float) -> None:
        """Send what is waiting, then wait for the server and handle what it sent."""
        assert self._link is not None
        time_left(deadline)
        try:
            self._flush(deadline)
            try:
                data = self._link.receive(deadline)
            except TimeoutError:
                return  # the connection is still in step, and the caller's loop meets the deadline
            self._asked_at = None
            trailers = self._handle(self._h2.receive_data(data))
        except BaseException:  # a frame may be half sent or half handled
            self.close()
            raise
        if trailers is not None:
            self._end(trailers)

    def _handle(self, happened: list[Any]) -> dict | None:
        """Returns the trailers, if our stream has ended."""
        trailers = None
        for event in happened:
            ours = getattr(event, "stream_id", 0) == self._stream
            if isinstance(event, events.DataReceived):
                self._h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                self._inbox += event.data if ours else b""
            elif isinstance(event, events.ConnectionTerminated):
                raise ConnectionError("the server is shutting down")
            elif ours and (
                isinstance(event, events.StreamReset) or getattr(event, "stream_ended", 0)
            ):
                trailers = trailers or dict(getattr(event, "headers", ()))
        return trailers

    def _flush(self, deadline: float) -> None:
        assert self._link is not None
        if data := self._h2.data_to_send():
            self._link.send(data, deadline)

    def _end(self, trailers: dict) -> None:
        """Raise the status that ended our stream, unless its reply came first."""
        self.cancel()
        if not self._message_end():
            code = int(trailers.get("grpc-status", 0)) or UNAVAILABLE
            message = unquote(trailers.get("grpc-message", "the stream ended with no reply"))
            raise ConnectionError(message) if code == UNAVAILABLE else error_of(code, message)
