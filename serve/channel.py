"""Addresses, channel options and the health check. Imports little, so that probes are quick."""

import os
from pathlib import Path
from urllib.parse import quote

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from bdq.errors import ConfigError, UnavailableError

File = str | os.PathLike[str]
DEFAULT_ADDRESS = "127.0.0.1:50051"

# For both ends. A peer that answers no ping is dropped within 5 s; without `ping_timeout_ms`
# that takes a minute, whatever the keepalive settings say.
SHARED_OPTIONS = (
    ("grpc.keepalive_time_ms", 2_000),
    ("grpc.keepalive_timeout_ms", 3_000),
    ("grpc.http2.ping_timeout_ms", 3_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.enable_channelz", 0),
)
CLIENT_OPTIONS = (
    *SHARED_OPTIONS,
    ("grpc.enable_http_proxy", 0),  # http_proxy would capture even loopback
    ("grpc.enable_retries", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 400),
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),  # its own connection, so clients spread over workers
)


def socket_path(address: str) -> Path | None:
    """The file of a `unix:` address, or None for a TCP address."""
    if not address.startswith("unix:"):
        return None
    return Path(address.removeprefix("unix:").removeprefix("//"))


def target_of(address: str) -> str:
    """The address as the URI that gRPC takes."""
    path = socket_path(address)
    return address if path is None else f"unix:{quote(str(path))}"


def read_pem(path: File | None) -> bytes | None:
    try:
        return None if path is None else Path(path).read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None


def open_channel(
    address: str, ca: File | None = None, cert: File | None = None, key: File | None = None
) -> grpc.Channel:
    """A channel that uses TLS if any of the PEM files is given."""
    if (cert is None) != (key is None):
        raise ConfigError("mutual TLS needs both cert and key")
    if ca is None and cert is None:
        return grpc.insecure_channel(target_of(address), CLIENT_OPTIONS)
    credentials = grpc.ssl_channel_credentials(read_pem(ca), read_pem(key), read_pem(cert))
    return grpc.secure_channel(target_of(address), credentials, CLIENT_OPTIONS)


def check_health(address: str, timeout: float, **tls: File | None) -> None:
    """Return if the server is serving, and raise otherwise."""
    with open_channel(address, **tls) as channel:
        try:
            reply = health_pb2_grpc.HealthStub(channel).Check(
                health_pb2.HealthCheckRequest(), timeout=timeout
            )
        except grpc.RpcError as error:
            raise UnavailableError(f"no answer from {address}: {error.details()}") from None
    if reply.status != health_pb2.HealthCheckResponse.SERVING:
        raise UnavailableError(f"{address} is not serving")
