"""The two forms of address that a server listens on: HOST:PORT and unix:/path."""

from pathlib import Path
from urllib.parse import quote

from bdq.errors import ConfigError

DEFAULT_ADDRESS = "127.0.0.1:50051"


def socket_path(address: str) -> Path | None:
    """The file of a `unix:` address, or None for a TCP address."""
    if not address.startswith("unix:"):
        return None
    return Path(address.removeprefix("unix:").removeprefix("//"))


def split_host_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and "/" not in host and port.isdecimal() and int(port) < 65_536):
        raise ConfigError(f"{address!r} is not an address such as {DEFAULT_ADDRESS} or unix:/path")
    return host.strip("[]"), int(port)


def join_host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def target_of(address: str) -> str:
    """The address as the URI that grpcio takes."""
    path = socket_path(address)
    return address if path is None else f"unix:{quote(str(path))}"
