"""The forms of address that the client takes: gRPC's target names (doc/naming.md), and URLs."""

import re
import socket
from dataclasses import dataclass

from bdq.errors import ConfigError
from bdq.serve.addresses import DEFAULT_ADDRESS, join_host_port, socket_path, split_host_port

GRPC_DEFAULT_PORT = 443
# For each URL scheme: its default port, and whether it means TLS.
URL_SCHEMES = {"http": (80, False), "https": (443, True), "grpcs": (443, True)}


@dataclass(frozen=True)
class Target:
    """Either TCP endpoints, in the order in which to try them, or a Unix socket."""

    endpoints: tuple[tuple[str, int], ...] = ()
    unix: str | None = None  # an absolute path, or an abstract name after a null byte
    tls: bool | None = None  # None if the address does not say

    @property
    def host(self) -> str:
        """The name that the server's certificate must have."""
        return self.endpoints[0][0] if self.endpoints else "localhost"

    @property
    def authority(self) -> str:
        return join_host_port(*self.endpoints[0]) if self.endpoints else "localhost"


def parse_target(address: str) -> Target:
    if not isinstance(address, str):
        raise ConfigError(f"an address is text such as {DEFAULT_ADDRESS!r}, not {address!r}")
    address = address.removeprefix("grpc://")
    scheme, _, rest = address.partition(":")
    if scheme in ("unix", "unix-abstract"):
        if not hasattr(socket, "AF_UNIX"):
            raise ConfigError("this system has no Unix sockets: connect to HOST:PORT")
        path = socket_path(address)
        return Target(unix=str(path.absolute()) if path else f"\0{rest}")
    if scheme in URL_SCHEMES and rest.startswith("//"):
        port, tls = URL_SCHEMES[scheme]
        return Target((_endpoint(rest[2:].removesuffix("/"), port),), tls=tls)
    if scheme == "dns" and re.match("//[^/]+/", rest):
        raise ConfigError(f"{address!r} names a DNS server: write dns:///HOST:PORT instead")
    # In "dns:50051", "dns" is a host.
    names = rest.lstrip("/") if scheme in ("dns", "ipv4", "ipv6") and not rest.isdecimal() else None
    return Target(tuple(_endpoint(n, GRPC_DEFAULT_PORT) for n in (names or address).split(",")))


def _endpoint(text: str, default_port: int) -> tuple[str, int]:
    if re.fullmatch(r"(?!\d+$)[\w.-]+|\[.+\]", text):  # a host with no port
        return text.strip("[]"), default_port
    return split_host_port(text)
