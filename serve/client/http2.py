"""One HTTP/2 connection: the h2 library's state machine, on a socket."""

import struct

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import Event
from h2.settings import SettingCodes

from .sockets import Link

WINDOW = 2**24  # bytes that the server may send before we acknowledge any
ACKNOWLEDGE_BYTES = 2**16  # to acknowledge each small reply would add to every step
FRAME_HEADER = struct.Struct(">I5x")  # 24 bits of length and 8 of type, then fields that h2 reads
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
        self._unacknowledged: dict[int, int] = {}  # bytes of data, by stream

    def acknowledge(self, size: int, stream: int) -> None:
        """Give received data's share of the flow-control window back to the server."""
        pending = self._unacknowledged
        pending[stream] = total = pending.get(stream, 0) + size
        if total >= ACKNOWLEDGE_BYTES or len(pending) > 1:
            for stream, total in pending.items():
                self.h2.acknowledge_received_data(total, stream)
            pending.clear()

    def flush(self, deadline: float) -> None:
        if data := self.h2.data_to_send():
            self._link.send(data, deadline)

    def receive(self, deadline: float) -> list[Event]:
        """Wait for data, and return the events of the frames that it completes.

        h2 refuses every frame after a GOAWAY, although the accepted streams may go on (RFC 9113,
        section 6.8). A proxy that reloads relies on that, so GOAWAY frames are kept from h2.
        """
        data, start = self._unparsed + self._link.receive(deadline), 0
        while (payload := start + FRAME_HEADER.size) <= len(data):
            length, kind = divmod(FRAME_HEADER.unpack_from(data, start)[0], 256)
            if (end := payload + length) > len(data):
                if length > self.h2.max_inbound_frame_size:
                    raise ConnectionError(f"it does not speak HTTP/2: it sent {data[:20]!r}")
                break
            if kind == GOAWAY_TYPE and length >= GOAWAY_FIELDS.size:
                self.last_stream = GOAWAY_FIELDS.unpack_from(data, payload)[0] % 2**31
                data = data[:start] + data[end:]
            else:
                start = end
        self._unparsed = data[start:]
        return self.h2.receive_data(data[:start])
