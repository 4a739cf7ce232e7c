"""Claiming an address, so that no two servers ever answer on the same one."""

import fcntl
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bdq.errors import ConfigError
from bdq.serve.addresses import join_host_port, socket_path, split_host_port

LANE_SUFFIX = ".lane"
MAX_SOCKET_PATH = 103  # bytes in sockaddr_un, on the strictest system


@dataclass(frozen=True)
class Listeners:
    address: str  # numeric, and with its real port
    lane: socket.socket | None = None  # already listening; workers share it
    server_id: str = field(default_factory=lambda: secrets.token_hex(8))


@contextmanager
def claim(address: str, lane: bool, shared: bool) -> Iterator[Listeners]:
    """Reserve `address` for this server. `shared` lets its own workers bind one TCP port."""
    path = socket_path(address)
    with ExitStack() as held:
        try:
            if path is None:
                listeners = _claim_port(address, shared, held)
            else:
                listeners = _claim_path(path, lane, held)
        except OSError as error:
            raise ConfigError(f"cannot listen on {address}: {error.strerror or error}") from None
        yield listeners


def _claim_port(address: str, shared: bool, held: ExitStack) -> Listeners:
    # Resolve the name to one address. Given the name, gRPC would succeed if it could bind any of
    # its addresses, even with another server on the others.
    family, _, _, _, endpoint = min(
        socket.getaddrinfo(*split_host_port(address), type=socket.SOCK_STREAM)
    )
    reservation = held.enter_context(socket.socket(family))
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # allows a quick restart
    reservation.bind(endpoint)
    host, port = reservation.getsockname()[:2]
    if shared:  # set after binding, so our workers can bind it and another server cannot
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    else:
        reservation.close()
    return Listeners(join_host_port(host, port))


def _claim_path(path: Path, lane: bool, held: ExitStack) -> Listeners:
    if len(os.fsencode(f"{path}{LANE_SUFFIX}")) > MAX_SOCKET_PATH:
        raise OSError(
            f"a socket's path can have {MAX_SOCKET_PATH - len(LANE_SUFFIX)} bytes at most"
        )
    lock = os.open(f"{path}.lock", os.O_CREAT | os.O_RDONLY, 0o644)
    held.callback(os.close, lock)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise OSError("another server is using it") from None
    lane_path = Path(f"{path}{LANE_SUFFIX}")
    for file in (path, lane_path):
        _clear_stale(file)
        held.callback(file.unlink, missing_ok=True)
    if not lane:
        return Listeners(f"unix:{path}")
    listener = held.enter_context(socket.socket(socket.AF_UNIX))
    listener.bind(str(lane_path))
    listener.listen(socket.SOMAXCONN)
    return Listeners(f"unix:{path}", listener)


def _clear_stale(path: Path) -> None:
    """Remove the socket of a server that was killed, and nothing else."""
    if not path.exists():
        return
    if not path.is_socket():
        raise OSError(f"{path} exists and is not a socket")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            path.unlink()
        else:
            raise OSError("another program is using it")
