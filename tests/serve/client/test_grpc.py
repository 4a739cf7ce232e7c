"""gRPC's HTTP/2 protocol, against a peer that sends exactly the frames that a test chooses."""

import socket
import struct
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from time import monotonic

import pytest
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes

import bdq
from bdq.serve.client.dialer import Dialer
from bdq.serve.client.grpc import GrpcConnection

GRPC = {":status": "200", "content-type": "application/grpc"}
REPLY = b"\0\0\0\0\2ok"


def headers(fields, end=False):
    return lambda h2, stream: h2.send_headers(stream, fields.items(), end_stream=end)


def data(payload, end=False):
    return lambda h2, stream: h2.send_data(stream, payload, end_stream=end)


def reset(code):
    return lambda h2, stream: h2.reset_stream(stream, code)


def goaway(last_stream):
    return lambda *_: b"\0\0\x08\x07\0\0\0\0\0" + struct.pack(">II", last_stream, 0)


OK = [headers(GRPC), data(REPLY), headers({"grpc-status": "0"}, end=True)]


@contextmanager
def peer(*scripts, trigger=events.DataReceived):
    """Accept one connection, and answer each request with the next script."""

    def serve(listener):
        h2, remaining = H2Connection(H2Configuration(client_side=False)), list(scripts)
        h2.initiate_connection()
        with listener.accept()[0] as link, suppress(ConnectionError):
            while received := link.recv(65_536):
                for event in h2.receive_data(received):
                    if isinstance(event, events.DataReceived):
                        h2.acknowledge_received_data(len(event.data), event.stream_id)
                    for step in remaining.pop(0) if isinstance(event, trigger) else ():
                        link.sendall((step(h2, event.stream_id) or b"") + h2.data_to_send())
                link.sendall(h2.data_to_send())

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(30)
        pool.submit(serve, listener)
        dialer = Dialer(f"127.0.0.1:{listener.getsockname()[1]}")
        with closing(GrpcConnection(dialer)) as connection:
            yield connection


def soon():
    return monotonic() + 20


@pytest.mark.parametrize("kind", ["call", "exchange"])
@pytest.mark.parametrize(
    ("script", "error", "cause"),
    [
        ([headers({":status": "502"}), data(b"<html>", end=True)], ConnectionError, "502 Bad"),
        ([headers({":status": "503"}, end=True)], ConnectionError, "503"),
        ([headers({":status": "404"}), data(REPLY)], bdq.UnavailableError, "404 Not Found"),
        ([headers({":status": "401"}, end=True)], bdq.UnavailableError, "401"),
        ([headers(GRPC | {"content-type": "text/html"}), data(REPLY)], bdq.Error, "text/html"),
        ([headers({":status": "503", "grpc-status": "8"}, end=True)], bdq.LimitError, "status 8"),
        (
            [headers(GRPC | {"grpc-status": "5", "grpc-message": "no %C3%A9%"}, end=True)],
            bdq.ConfigError,
            "no é%",
        ),
        ([headers(GRPC | {"grpc-status": "x"}, end=True)], ConnectionError, "no gRPC status"),
        ([headers(GRPC), data(REPLY[:-1], end=True)], ConnectionError, "no gRPC status"),
        ([headers(GRPC), OK[2]], ConnectionError, "no reply"),
        ([headers(GRPC), data(b"\1" + REPLY[1:]), OK[2]], bdq.UnavailableError, "compressed"),
        ([reset(ErrorCodes.REFUSED_STREAM)], ConnectionError, "REFUSED_STREAM"),
        ([reset(ErrorCodes.ENHANCE_YOUR_CALM)], bdq.LimitError, "ENHANCE_YOUR_CALM"),
        ([goaway(0)], ConnectionError, "shutting down"),
        ([lambda *_: b"HTTP/1.1 400 Bad Request\r\n"], ConnectionError, "HTTP/1.1 400"),
    ],
)
def test_each_way_to_end_with_no_reply_is_named(kind, script, error, cause):
    with peer(script) as connection, pytest.raises(error, match=cause):
        getattr(connection, kind)("/m", b"request", soon())


def test_a_unary_reply_counts_only_with_an_ok_status():
    failing = [*OK[:2], headers({"grpc-status": "13"}, end=True)]
    with peer(failing, OK) as connection:
        with pytest.raises(bdq.UnavailableError, match="status 13"):
            connection.call("/m", b"request", soon())
        assert connection.call("/m", b"request", soon()) == b"ok"


@pytest.mark.parametrize("last_stream", [1, 2**31 - 1])
def test_an_accepted_stream_goes_on_after_a_goaway(last_stream):
    first = [goaway(last_stream), headers(GRPC), data(REPLY[:3]), data(REPLY[3:])]
    with peer(first, [data(REPLY)]) as connection:
        assert [connection.exchange("/m", b"request", soon()) for _ in range(2)] == [b"ok"] * 2
        connection.cancel()
        assert not connection.is_connected  # a new stream needs a new connection


@pytest.mark.parametrize(("limit", "kept"), [(3600, True), (0, False)])
def test_a_connection_that_stays_silent_is_given_up(monkeypatch, limit, kept):
    monkeypatch.setattr("bdq.serve.client.grpc.MAX_SILENCE_SECONDS", limit)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connection = GrpcConnection(Dialer(f"127.0.0.1:{listener.getsockname()[1]}"))
        connection.open("/m", soon())
        with pytest.raises(TimeoutError):
            connection.exchange("/m", b"request", monotonic() + 0.01)
        connection.cancel()
        assert connection.is_connected == kept
        connection.close()


def test_sending_copies_only_one_frame_of_the_message_at_a_time():
    message = bytes(2**22)
    with peer(OK, trigger=events.StreamEnded) as connection:
        tracemalloc.start()
        try:
            assert connection.call("/m", message, soon()) == b"ok"
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < len(message) / 2
