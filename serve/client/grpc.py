"""gRPC from the caller's own thread, over the h2 library.

grpcio's client passes each message through three more threads, which costs a third of a step, and
its streams cannot wait with a deadline. The wire format is PROTOCOL-HTTP2.md of the gRPC project.
"""

import struct
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic

from h2 import events
from h2.errors import ErrorCodes
from h2.exceptions import H2Error

from bdq.errors import UnavailableError
from bdq.serve.wire import SIZE_METADATA

from .dialer import Dialer
from .http2 import Http2Connection
from .sockets import time_left
from .status import headers_error, reset_error, trailers_error

PREFIX = struct.Struct(">BI")  # before each message: whether it is compressed, and its length
KEEPALIVE_READ_SECONDS = 2e-4
# A connection is given up if it has owed us a reply for this long and has sent nothing at all.
MAX_SILENCE_SECONDS = 2.0


@dataclass
class Stream:
    """One call, and what has arrived for it."""

    id: int
    received: bytearray = field(default_factory=bytearray)
    ended: bool = False
    error: Exception | None = None

    def end(self, error: Exception | None) -> None:
        """The first cause counts: a reset often follows the trailers."""
        if not self.ended:
            self.ended, self.error = True, error

    def take_message(self) -> bytes | None:
        """The first message that was received, or None if part of it is still to come."""
        if len(self.received) < PREFIX.size:
            return None
        compressed, length = PREFIX.unpack_from(self.received)
        if compressed:
            raise UnavailableError("the reply is compressed, although the client did not allow it")
        if len(self.received) < (end := PREFIX.size + length):
            return None
        message = bytes(self.received[PREFIX.size : end])
        del self.received[:end]
        return message

    def failure(self) -> Exception:
        return self.error or ConnectionError("the stream ended with no reply")


class GrpcConnection:
    """Makes one call at a time.

    It raises TimeoutError at a deadline, OSError if the request can be sent again, and a
    `bdq.Error` for any other status.
    """

    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        self._http2: Http2Connection | None = None
        self._stream: Stream | None = None
        self._used_at = monotonic()
        self._unanswered_since: float | None = None

    @property
    def is_connected(self) -> bool:
        return self._http2 is not None

    def idle_for(self) -> float:
        return monotonic() - self._used_at

    def call(self, method: str, message: bytes, deadline: float) -> bytes:
        """Make a unary call. It takes the place of any open stream."""
        try:
            stream = self.open(method, deadline, {SIZE_METADATA: str(len(message))})
            self._send(stream, message, deadline, last=True)
            while not stream.ended:
                self._pump(deadline)
            if stream.error or (reply := stream.take_message()) is None:
                raise stream.failure()
            return reply
        finally:
            self.cancel()

    def exchange(self, method: str, message: bytes, deadline: float) -> bytes:
        """Send one message on the open stream, or on a new one, and return its reply."""
        stream = self._stream
        if stream is None or stream.ended:
            stream = self.open(method, deadline)
        self._send(stream, message, deadline, last=False)
        while (reply := stream.take_message()) is None:
            if stream.ended:
                raise stream.failure()
            self._pump(deadline)
        return reply

    def open(self, method: str, deadline: float, metadata: dict[str, str] | None = None) -> Stream:
        self.cancel()
        if self._http2 is None:
            self._http2 = Http2Connection(self._dialer.dial(deadline))
        headers = {
            ":method": "POST",
            ":scheme": "https" if self._dialer.tls else "http",
            ":authority": self._dialer.target.authority,
            ":path": method,
            "content-type": "application/grpc",
            "te": "trailers",
            **(metadata or {}),
        }
        try:
            self._stream = Stream(self._http2.h2.get_next_available_stream_id())
            self._http2.h2.send_headers(self._stream.id, headers.items())
        except H2Error as error:
            self.close()
            raise ConnectionError(f"the connection takes no new stream: {error}") from None
        return self._stream

    def keepalive(self) -> None:
        """Answer the server's pings between calls, so that it does not drop the connection."""
        if self._http2 is not None:
            with suppress(OSError):  # that has closed the connection, and the next call reconnects
                for _ in ("read the pings", "send the answers"):
                    self._pump(monotonic() + KEEPALIVE_READ_SECONDS)

    def cancel(self) -> None:
        """Give up the stream, and with it any reply that is still to come."""
        stream, self._stream = self._stream, None
        if self._http2 is None:
            return
        silence = monotonic() - self._unanswered_since if self._unanswered_since else 0
        if silence > MAX_SILENCE_SECONDS or self._http2.last_stream is not None:
            self.close()
        elif stream is not None and self._http2.h2.open_outbound_streams:
            with suppress(H2Error):
                self._http2.h2.reset_stream(stream.id, ErrorCodes.CANCEL)

    def close(self) -> None:
        http2, self._http2, self._stream, self._unanswered_since = self._http2, None, None, None
        if http2 is not None:
            http2.close()

    def _send(self, stream: Stream, message: bytes, deadline: float, last: bool) -> None:
        """Send as flow control allows. It stops if the server ends the call first."""
        assert self._http2 is not None
        h2 = self._http2.h2
        self._used_at = monotonic()
        self._unanswered_since = self._unanswered_since or self._used_at
        prefix, sent = PREFIX.pack(0, len(message)), 0  # joined to it, the message would be copied
        while (prefix or sent < len(message)) and not stream.ended:
            room = min(h2.local_flow_control_window(stream.id), h2.max_outbound_frame_size)
            if room > 0:
                head, prefix = prefix[:room], prefix[room:]
                body = message[sent : sent + room - len(head)]
                sent += len(body)
                done = not prefix and sent == len(message)
                h2.send_data(stream.id, head + body, end_stream=last and done)
            else:
                self._pump(deadline)

    def _pump(self, deadline: float) -> None:
        """Send the frames that are queued, then wait for the server and handle what it sent."""
        http2 = self._http2
        assert http2 is not None
        time_left(deadline)
        try:
            http2.flush(deadline)
            try:
                received = http2.receive(deadline)
            except TimeoutError:
                return  # the connection is still usable, and the caller's next pump raises
            self._unanswered_since = None
            for event in received:
                self._handle(http2, event)
        except H2Error as error:
            self.close()
            raise ConnectionError(f"it does not speak HTTP/2: {error}") from None
        except BaseException:  # a frame may be half sent or half handled
            self.close()
            raise
        if self._stream and http2.last_stream is not None and self._stream.id > http2.last_stream:
            self._stream.end(ConnectionError("the server is shutting down"))

    def _handle(self, http2: Http2Connection, event: events.Event) -> None:
        if isinstance(event, events.DataReceived):
            http2.acknowledge(event.flow_controlled_length, event.stream_id)
        stream = self._stream
        if stream is None or stream.ended or getattr(event, "stream_id", 0) != stream.id:
            return
        if isinstance(event, events.DataReceived):
            stream.received += event.data
        elif isinstance(event, events.ResponseReceived | events.TrailersReceived):
            headers = dict(event.headers)
            if isinstance(event, events.ResponseReceived) and (error := headers_error(headers)):
                stream.end(error)
            elif event.stream_ended or "grpc-status" in headers:
                stream.end(trailers_error(headers))
        elif isinstance(event, events.StreamEnded):  # on a DATA frame, and so with no trailers
            stream.end(trailers_error({}))
        elif isinstance(event, events.StreamReset):
            stream.end(reset_error(event.error_code))
