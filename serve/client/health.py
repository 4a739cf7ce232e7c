"""Asking a server whether it is serving. This imports little, so that probes are quick."""

from contextlib import closing
from time import monotonic

from grpc_health.v1.health_pb2 import HealthCheckResponse

from bdq.errors import UnavailableError

from .dialer import Dialer, File
from .grpc import GrpcConnection
from .sockets import check_timeout


def check_health(address: str, timeout: float, **tls: File | None) -> None:
    """Return if the server is serving, and raise otherwise."""
    deadline = monotonic() + check_timeout("timeout", timeout)
    with closing(GrpcConnection(Dialer(address, **tls))) as connection:
        try:
            reply = connection.call("/grpc.health.v1.Health/Check", b"", deadline)
        except OSError as error:
            raise UnavailableError(
                f"no answer from {address}: {str(error) or 'timed out'}"
            ) from None
    if HealthCheckResponse.FromString(reply).status != HealthCheckResponse.SERVING:
        raise UnavailableError(f"{address} is not serving")
