"""What the client and the server agree on beyond the protobuf schema."""

import struct

from bdq.errors import ConfigError, ContractError, Error, InputError, LimitError, UnavailableError

# On the direct lane each message follows its length.
FRAME_HEADER = struct.Struct("<I")
# The metadata in which a unary call can declare its request's size. The server can then refuse
# the request before it has received it.
SIZE_METADATA = "bdq-request-bytes"


class UnknownModelError(ConfigError):
    """The server has no model with the requested name or version."""


# gRPC's status codes.
INTERNAL, UNAVAILABLE = 13, 14
_CODE_OF: dict[type[Error], int] = {
    InputError: 3,  # INVALID_ARGUMENT
    UnknownModelError: 5,  # NOT_FOUND
    LimitError: 8,  # RESOURCE_EXHAUSTED
    ContractError: 9,  # FAILED_PRECONDITION
    UnavailableError: UNAVAILABLE,
}
_ERROR_OF = {code: kind for kind, code in _CODE_OF.items()}


# Freeing one large block makes glibc keep smaller ones on its heap (mallopt(3): the dynamic mmap
# threshold). Otherwise each copy of a large batch pays for fresh pages, which doubles its time.
bytes(2**24)


def frame(message: bytes) -> bytes:
    return FRAME_HEADER.pack(len(message)) + message


def code_of(error: Error) -> int:
    return _CODE_OF.get(type(error), INTERNAL)


def error_of(code: int, message: str) -> Error:
    return _ERROR_OF.get(code, UnavailableError)(message)


def check_digest(name: str, digest: str, pinned: str) -> None:
    if digest != pinned:
        raise ContractError(f"{name!r} has the digest {digest}, not the pinned {pinned[:100]!r}")


def check_limit(amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise LimitError(
            f"the request has {amount} {unit}, which is over the server's limit of {limit}"
        )
