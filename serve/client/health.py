"""Asking a server whether it is serving. Imports little, so that probes are quick."""

from contextlib import closing
from time import monotonic

from grpc_health.v1.health_pb2 import HealthCheckResponse

from bdq.errors import UnavailableError

from .grpc import GrpcConnection
from .sockets import Dialer, File


def check_health(address: str, timeout: float, **tls: File | None) -> None:
    """Return if the server is serving, and raise otherwise."""
    with closing(GrpcConnection(Dialer(address, **tls))) as connection:
        try:
            reply = connection.call("/grpc.health.v1.Health/Check", b"", monotonic() + timeout)
        except OSError as error:
            raise UnavailableError(
                f"no answer from {address}: {str(error) or 'timed out'}"
            ) from None
    if HealthCheckResponse.FromString(reply).status != HealthCheckResponse.SERVING:
        raise UnavailableError(f"{address} is not serving")
