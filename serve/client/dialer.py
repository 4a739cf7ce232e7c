"""Making a connection: name resolution, TCP or a Unix socket, and TLS."""

import os
import socket
import ssl
import threading
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from bdq.errors import ConfigError

from .sockets import Link, connect_unix, time_left
from .target import parse_target

File = str | os.PathLike[str]
Outcomes = SimpleQueue[Link | Exception]
DIAL_SECONDS = 3.0
ATTEMPT_DELAY_SECONDS = 0.25  # before the next address is tried too (RFC 8305, as in grpcio)


class Dialer:
    """Connects on a thread, because a DNS lookup or a TLS handshake can outlast several steps."""

    def __init__(
        self,
        address: str,
        ca: File | None = None,
        cert: File | None = None,
        key: File | None = None,
    ) -> None:
        self.target = parse_target(address)
        self.address = address.removeprefix("grpc://")
        has_files = any(file is not None for file in (ca, cert, key))
        if has_files and self.target.tls is False:
            raise ConfigError(f"{address} has no TLS, but TLS files were given: write https://")
        self.tls = _tls_context(ca, cert, key) if has_files or self.target.tls else None
        self._pending: Outcomes | None = None

    def dial(self, deadline: float) -> Link:
        """Connect. If that outlasts the deadline, the next call waits for the same attempt."""
        timeout = time_left(deadline)
        # It is taken out while we wait, so that Ctrl-C cannot leave a used attempt behind.
        pending, self._pending = self._pending, None
        if pending is None:
            pending = Outcomes()
            _in_background(self._connect, pending)
        try:
            outcome = pending.get(timeout=timeout)
        except Empty:
            self._pending = pending
            raise TimeoutError from None
        if isinstance(outcome, Exception):
            raise ConnectionError(getattr(outcome, "strerror", None) or outcome)
        return outcome

    def _connect(self) -> Link:
        """Try the host's addresses in turn, without waiting long for a silent one."""
        if self.target.unix:
            return self._secure(connect_unix(self.target.unix))
        addresses = [
            (family, address)
            for host, port in self.target.endpoints
            for family, _, _, _, address in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        ]
        outcomes, running = Outcomes(), 0
        while True:
            if addresses:
                _in_background(partial(self._connect_tcp, *addresses.pop(0)), outcomes)
                running += 1
            try:
                outcome = outcomes.get(timeout=ATTEMPT_DELAY_SECONDS if addresses else None)
            except Empty:
                continue
            running -= 1
            if isinstance(outcome, Link):
                return outcome  # a slower attempt's link closes when it is collected
            if not (running or addresses):
                raise outcome

    def _connect_tcp(self, family: int, address: Any) -> Link:
        connection = socket.socket(family)
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.settimeout(DIAL_SECONDS)
            connection.connect(address)
        except OSError:
            connection.close()
            raise
        return self._secure(connection)

    def _secure(self, connection: socket.socket) -> Link:
        if self.tls:
            connection.settimeout(DIAL_SECONDS)
            connection = self.tls.wrap_socket(connection, server_hostname=self.target.host)
        return Link(connection)


def _in_background(connect: Callable[[], Link], outcomes: Outcomes) -> None:
    def run() -> None:
        try:
            outcomes.put(connect())
        except Exception as error:  # the thread that waits reports it
            outcomes.put(error)

    threading.Thread(target=run, name="bdq-dial", daemon=True).start()


def _tls_context(ca: File | None, cert: File | None, key: File | None) -> ssl.SSLContext:
    """Trusts `ca`, or the system's root certificates if there is none."""
    if (cert is None) != (key is None):
        raise ConfigError("mutual TLS needs both cert and key")
    try:
        context = ssl.create_default_context(cafile=ca)
        if cert is not None:
            context.load_cert_chain(cert, key, password="")
    except OSError as error:
        raise ConfigError(f"cannot load the TLS files {ca}, {cert} and {key}: {error}") from None
    context.set_alpn_protocols(["h2"])
    return context
