"""What the client and the server agree on beyond the protobuf schema."""

import struct

from grpc import StatusCode

from bdq.errors import ConfigError, ContractError, Error, InputError, LimitError, UnavailableError

# On the direct lane each message follows its length.
FRAME_HEADER = struct.Struct("<I")

_STATUS_OF: dict[type[Error], StatusCode] = {
    InputError: StatusCode.INVALID_ARGUMENT,
    LimitError: StatusCode.RESOURCE_EXHAUSTED,
    ContractError: StatusCode.FAILED_PRECONDITION,
    ConfigError: StatusCode.NOT_FOUND,
    UnavailableError: StatusCode.UNAVAILABLE,
}
_ERROR_OF = {status.value[0]: kind for kind, status in _STATUS_OF.items()}


def frame(message: bytes) -> bytes:
    return FRAME_HEADER.pack(len(message)) + message


def status_of(error: Error) -> StatusCode:
    return _STATUS_OF.get(type(error), StatusCode.INTERNAL)


def error_of(code: int, message: str) -> Error:
    return _ERROR_OF.get(code, UnavailableError)(message)


def check_limit(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise LimitError(f"{amount} {what} is over the server's limit of {limit}")
