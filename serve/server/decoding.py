"""From the bytes of a request to messages and arrays, with an InputError for any misfit."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError, Message

from bdq.errors import InputError, suggestion
from bdq.layout import Field
from bdq.spec import Spec


def parse[M: Message](kind: type[M], data: bytes) -> M:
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


def match_names(spec: Spec, names: Sequence[str]) -> list[tuple[int, Field]]:
    """For each part of the observation, in order: the place of its name in `names`, and its field.

    The names are those of the observation's fields, or its `observation_names`.
    """
    places = {name: place for place, name in enumerate(names)}
    layout = spec.layout_with(places.keys())
    known = layout.field_names
    if len(places) < len(names):
        repeated = Counter(names).most_common(1)[0][0]
        raise InputError(f"the observation has the name {repeated[:100]!r} more than once")
    for name in sorted(places.keys() - known):
        if name.split("/")[0] not in layout.optional and name not in layout.optional:
            name = name[:100]
            raise InputError(f"the observation has no part named {name!r}{suggestion(name, known)}")
    if missing := [name for name in known if name not in places]:
        raise InputError(f"the observation lacks {', '.join(map(repr, missing)):.1000}")
    return [(places[name], field) for name, field in zip(known, layout.fields, strict=True)]


def join_parts(spec: Spec, parts: list[np.ndarray]) -> np.ndarray:
    """The parts that `match_names` put in order, each `[rows, ...]`, as flat observations."""
    rows = len(parts[0])
    flat = np.hstack([part.reshape(rows, -1) for part in parts])
    return flat.reshape(rows, *spec.observation.row_shape)
