import socket
from contextlib import closing
from time import monotonic

import pytest

from bdq.serve.client.lane import Lane
from bdq.serve.wire import frame


def test_a_second_reply_is_an_error_and_is_not_kept_for_the_next_step(socket_address):
    path = socket_address.removeprefix("unix:")
    with (
        socket.create_server(path, family=socket.AF_UNIX) as listener,
        closing(Lane(path)) as lane,
        listener.accept()[0] as peer,
    ):
        peer.sendall(frame(b"one") + frame(b"two"))
        with pytest.raises(ConnectionError, match="more than one reply"):
            lane.exchange(b"request", monotonic() + 20)
