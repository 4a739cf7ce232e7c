"""The error for each way in which a gRPC call can end without a reply.

A ConnectionError means that the request can be sent again, and a `bdq.Error` that it is no use.
"""

from http.client import responses
from urllib.parse import unquote

from h2.errors import ErrorCodes

from bdq.errors import LimitError, UnavailableError
from bdq.serve.wire import UNAVAILABLE, error_of

# The HTTP statuses that gRPC's doc/http-grpc-status-mapping.md maps to UNAVAILABLE.
RETRYABLE_HTTP_STATUSES = {429, 502, 503, 504}


def headers_error(headers: dict) -> Exception | None:
    """The error for response headers that are not gRPC's, such as those of a proxy's error page."""
    status, content_type = headers.get(":status", ""), headers.get("content-type", "")
    if "grpc-status" in headers:  # it counts for more than the HTTP status
        return None
    if status != "200":
        number = int(status) if status.isdecimal() else 0
        kind = ConnectionError if number in RETRYABLE_HTTP_STATUSES else UnavailableError
        name = f"HTTP {status} {responses.get(number, '')}".strip()
        return kind(f"the server, or a proxy before it, answered {name}")
    if not content_type.startswith("application/grpc"):
        return UnavailableError(f"the answer is not gRPC: its content type is {content_type!r}")
    return None


def trailers_error(trailers: dict) -> Exception | None:
    """The error for the trailers that ended a call, or None if their status is OK."""
    status = trailers.get("grpc-status", "")
    if not status.isdecimal():
        return ConnectionError("the stream ended with no gRPC status")
    if not (code := int(status)):
        return None
    message = unquote(trailers.get("grpc-message", "")) or f"the call ended with gRPC status {code}"
    return ConnectionError(message) if code == UNAVAILABLE else error_of(code, message)


def reset_error(code: ErrorCodes | int | None) -> Exception:
    """The error for a RST_STREAM frame. A proxy sends one when its backend goes away."""
    message = f"the stream was reset with {getattr(code, 'name', code)}"
    if code == ErrorCodes.ENHANCE_YOUR_CALM:
        return LimitError(message)
    if code == ErrorCodes.INADEQUATE_SECURITY:
        return UnavailableError(message)
    return ConnectionError(message)
