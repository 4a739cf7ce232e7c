"""The client's sockets: connecting, sending and receiving, each before a deadline."""

import os
import socket
import ssl
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from time import monotonic

from bdq.errors import ConfigError
from bdq.serve.addresses import socket_path, split_host_port

File = str | os.PathLike[str]
DIAL_SECONDS = 3.0
CHUNK_BYTES = 65_536
NOT_READY = BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError
# A reply is polled for this long before we sleep. Our core then stays ours, and the server's
# threads stay on theirs with the weights in its cache: that nearly halves a step by gRPC.
POLL_SECONDS = 8e-4


def time_left(deadline: float) -> float:
    if (left := deadline - monotonic()) <= 0:
        raise TimeoutError
    return left


class Link:
    """A connected socket. It is non-blocking except while it sleeps, which most steps need not."""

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
            with self._sleeping(deadline):
                self._socket.sendall(memoryview(data)[sent:])

    def receive(self, deadline: float) -> bytes:
        data, began = None, monotonic()
        # Polling for a server that is far away or busy would only take the core from others.
        polling_ends = min(deadline, began + POLL_SECONDS * (self._last_wait < POLL_SECONDS))
        while data is None and monotonic() < polling_ends:
            try:
                data = self._socket.recv(CHUNK_BYTES)
            except NOT_READY:
                os.sched_yield()  # the server may need this very core
        if data is None:
            with self._sleeping(deadline):
                data = self._socket.recv(CHUNK_BYTES)
        if not data:
            raise ConnectionError("the server closed the connection")
        self._last_wait = monotonic() - began
        return data

    @contextmanager
    def _sleeping(self, deadline: float) -> Iterator[None]:
        self._socket.settimeout(time_left(deadline))
        try:
            yield
        finally:
            self._socket.setblocking(False)


class Dialer:
    """Connects on a thread: looking a name up, or TLS, can take longer than several steps."""

    def __init__(
        self,
        address: str,
        ca: File | None = None,
        cert: File | None = None,
        key: File | None = None,
    ) -> None:
        self.address = address
        path = socket_path(address)
        self.path = path and path.absolute()
        self.host, self._port = ("localhost", 0) if path else split_host_port(address)
        self.tls = _tls_context(ca, cert, key)
        self._attempt: SimpleQueue[Link | Exception] | None = None

    def dial(self, deadline: float) -> Link:
        """An attempt that outlasts the deadline is taken up by the next call."""
        if self._attempt is None:
            self._attempt = SimpleQueue()
            threading.Thread(target=self._try, args=[self._attempt], daemon=True).start()
        try:
            outcome = self._attempt.get(timeout=time_left(deadline))
        except Empty:
            raise TimeoutError from None
        self._attempt = None
        if isinstance(outcome, Exception):
            raise ConnectionError(getattr(outcome, "strerror", None) or outcome)
        return outcome

    def _try(self, outcome: SimpleQueue) -> None:
        try:
            outcome.put(Link(self._connect()))
        except (OSError, UnicodeError) as error:
            outcome.put(error)

    def _connect(self) -> socket.socket:
        if self.path:
            connection = connect_unix(self.path)
        else:
            connection = socket.create_connection((self.host, self._port), DIAL_SECONDS)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self.tls:
            connection.settimeout(DIAL_SECONDS)
            connection = self.tls.wrap_socket(connection, server_hostname=self.host)
        return connection


def connect_unix(path: File) -> socket.socket:
    """It succeeds or fails at once."""
    connection = socket.socket(socket.AF_UNIX)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**20)  # a batch in one send
    connection.setblocking(False)
    try:
        connection.connect(os.fspath(path))
    except OSError:
        connection.close()
        raise
    return connection


def _tls_context(ca: File | None, cert: File | None, key: File | None) -> ssl.SSLContext | None:
    if (cert is None) != (key is None):
        raise ConfigError("mutual TLS needs both cert and key")
    if ca is None and cert is None:
        return None
    try:
        context = ssl.create_default_context(cafile=ca)
        if cert is not None:
            context.load_cert_chain(cert, key, password="")
    except OSError as error:
        raise ConfigError(f"cannot load the TLS files {ca}, {cert} and {key}: {error}") from None
    context.set_alpn_protocols(["h2"])
    return context
