"""The client's end of the direct lane."""

from bdq.serve.wire import FRAME_HEADER, frame

from .sockets import CHUNK_BYTES, Link, connect_unix


class Lane:
    """One connection. It raises TimeoutError at a deadline, and OSError if the server is gone."""

    def __init__(self, path: str) -> None:
        self._link = Link(connect_unix(path))
        self.close = self._link.close

    def exchange(self, message: bytes, deadline: float) -> bytes:
        link = self._link
        try:
            if len(message) <= CHUNK_BYTES:
                link.send(frame(message), deadline)
            else:  # a second send costs less than a copy
                link.send(FRAME_HEADER.pack(len(message)), deadline)
                link.send(message, deadline)
        except ConnectionError:
            pass  # a server sends its refusal before it hangs up, and that can still be read
        data = link.receive(deadline)
        while len(data) < FRAME_HEADER.size:
            data += link.receive(deadline)
        pieces = [data[FRAME_HEADER.size :]]
        missing = FRAME_HEADER.unpack_from(data)[0] - len(pieces[0])
        while missing > 0:
            pieces.append(link.receive(deadline))
            missing -= len(pieces[-1])
        if missing:
            raise ConnectionError("more than one reply came for one request")
        return b"".join(pieces)
