"""The client's end of the direct lane."""

from contextlib import suppress
from pathlib import Path

from bdq.serve.wire import FRAME_HEADER, frame

from .sockets import Link, connect_unix


class Lane:
    """Raises TimeoutError at a deadline, and OSError if the server is gone."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._link: Link | None = None

    def open(self) -> bool:
        """Connect if need be, and say whether the lane can be used."""
        if self._link is None:
            with suppress(OSError):
                self._link = Link(connect_unix(self._path))
        return self._link is not None

    def exchange(self, message: bytes, deadline: float) -> bytes:
        link = self._link
        assert link is not None
        try:  # noqa: SIM105 (`suppress` costs a microsecond)
            link.send(frame(message), deadline)
        except BrokenPipeError:
            pass  # a full server says so before it hangs up, and that can still be read
        data = link.receive(deadline)
        while len(data) < FRAME_HEADER.size:
            data += link.receive(deadline)
        size = FRAME_HEADER.size + FRAME_HEADER.unpack_from(data)[0]
        while len(data) < size:
            data += link.receive(deadline)
        if len(data) > size:
            raise ConnectionError("more than one reply came for one request")
        return data[FRAME_HEADER.size :]

    def close(self) -> None:
        """Give up the connection, and with it any reply that is still to come."""
        if self._link is not None:
            self._link.close()
            self._link = None
