"""One HTTP/2 connection: the h2 library's state machine, on a socket."""

import struct

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import Event
from h2.settings import SettingCodes

from .sockets import Link

WINDOW = 2**24  # bytes that the server may send before we acknowledge any
FRAME_HEADER_BYTES = 9
GOAWAY_TYPE = 7
GOAWAY_FIELDS = struct.Struct(">II")  # the last stream that the server accepted, and an error code


class Http2Connection:
    def __init__(self, link: Link) -> None:
        self.h2 = H2Connection(H2Configuration(header_encoding="latin-1"))
        self.h2.initiate_connection()
        self.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: WINDOW})
        self.h2.increment_flow_control_window(WINDOW)
        self.last_stream: int | None = None  # after a GOAWAY, the last stream that may go on
        self.close = link.close
        self._link = link
        self._unparsed = b""

    def flush(self, deadline: float) -> None:
        if data := self.h2.data_to_send():
            self._link.send(data, deadline)

    def receive(self, deadline: float) -> list[Event]:
        """Wait for data, and return the events of the frames that it completes.

        h2 refuses every frame after a GOAWAY, although the accepted streams may go on (RFC 9113,
        section 6.8). A proxy that reloads relies on that, so GOAWAY frames are kept from h2.
        """
        data, start, frames = self._unparsed + self._link.receive(deadline), 0, []
        while len(data) - start >= FRAME_HEADER_BYTES:
            length = int.from_bytes(data[start : start + 3])
            if length > self.h2.max_inbound_frame_size:
                raise ConnectionError(f"it does not speak HTTP/2: it sent {data[start:][:20]!r}")
            payload = start + FRAME_HEADER_BYTES
            if payload + length > len(data):
                break
            if data[start + 3] == GOAWAY_TYPE and length >= GOAWAY_FIELDS.size:
                self.last_stream = GOAWAY_FIELDS.unpack_from(data, payload)[0] % 2**31
            else:
                frames.append(data[start : payload + length])
            start = payload + length
        self._unparsed = data[start:]
        return self.h2.receive_data(b"".join(frames))
