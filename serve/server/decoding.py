"""From the bytes of a request to messages and arrays, with an InputError for any misfit."""

import math
from typing import Any, TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message

from bdq.errors import InputError

M = TypeVar("M", bound=Message)


def parse(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InputError(f"the message is not a valid {kind.DESCRIPTOR.name}") from None


def read_rows(name: str, typed: Any, raw: bytes, dtype: np.dtype, shape: tuple) -> np.ndarray:
    """A tensor that came either as a repeated field or as little-endian bytes."""
    if raw and typed:
        raise InputError(f"the {name} came both as numbers and as raw bytes")
    if len(raw) % dtype.itemsize:
        raise InputError(
            f"the raw {name} has {len(raw)} bytes, but each {dtype} value takes {dtype.itemsize}"
        )
    count = len(typed) or len(raw) // dtype.itemsize
    if count != math.prod(shape):
        raise InputError(f"the {name} has {count} values, expected {' x '.join(map(str, shape))}")
    if raw and dtype.kind != "b":  # every bit pattern is a value
        return np.ndarray(shape, dtype, raw)
    # `np.array(typed)` would first make a Python object of every value.
    values = np.fromiter(typed, np.float32, count) if typed else np.frombuffer(raw, np.uint8)
    if dtype.itemsize == 1:  # a flag or a pixel, which the cast must not wrap or round
        most = 1 if dtype.kind == "b" else 255
        if not ((values >= 0) & (values <= most) & (values == values.round())).all():
            raise InputError(f"the {name} must hold whole numbers from 0 to {most}")
    return values.astype(dtype, copy=False).reshape(shape)
