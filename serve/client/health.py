"""Asking a server whether it is serving. This imports little, so that probes are quick."""

from contextlib import closing
from time import monotonic

from google.protobuf.wrappers_pb2 import UInt32Value

from bdq.errors import UnavailableError

from .dialer import Dialer, File
from .grpc import GrpcConnection
from .sockets import check_timeout

# A HealthCheckResponse has one field, an enum numbered 1, so it parses as a UInt32Value. Its own
# class comes in a package that would install grpcio.
SERVING = 1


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
    if UInt32Value.FromString(reply).value != SERVING:
        raise UnavailableError(f"{address} is not serving")
