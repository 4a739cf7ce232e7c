"""How a nested observation or action maps to one flat row of numbers, and back."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.ma import MaskedArray, is_masked

from .errors import InputError

Path = tuple[str | int, ...]  # Dict keys and Tuple positions, from the root to a leaf
MIN_IMAGE_SIDE = 36  # the shortest side that the convolutional encoder can take


def name_of(root: str, path: Path) -> str:
    return root + "".join(f"[{key!r}]" for key in path)


def refuse_masked_array(name: str, value: Any) -> None:
    """Raise if numpy masks any of the values, because `np.asarray` would use what is beneath."""
    if _has_masked_values(value):
        raise InputError(
            f"{name} is a numpy masked array with hidden values: say what they should be, "
            "for example with .filled(0)"
        )


@dataclass(frozen=True)
class Field:
    """One leaf of a space. Its values lie in the flat row in row-major order."""

    path: Path
    kind: Literal["box", "discrete", "multi_discrete", "multi_binary"]
    shape: tuple[int, ...]
    dtype: str
    # Inclusive bounds for each value. Box observations have none: any finite value is taken.
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def whole(self) -> bool:
        """Whether the values are whole numbers."""
        return np.dtype(self.dtype).kind != "f"

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.low, self.dtype), np.array(self.high, self.dtype)

    def restore(self, values: np.ndarray) -> Any:
        """`[..., size]` float32 values as an environment takes them."""
        values = values.astype(self.dtype)
        if self.dtype == "float64":  # its bounds may fall between two float32 values
            values = values.clip(*self._bounds)
        values = values.reshape(values.shape[:-1] + self.shape)
        return values[()] if self.kind == "discrete" else values


@dataclass(frozen=True)
class Layout:
    """The leaves of a space, in the order in which they are flattened."""

    name: str  # "observation" or "action", for messages
    fields: tuple[Field, ...]
    # Keys that a Dict may have beside its own, and that are ignored.
    optional: frozenset[str | int] = dataclasses.field(default=frozenset(), compare=False)

    @cached_property
    def size(self) -> int:
        return sum(field.size for field in self.fields)

    @cached_property
    def nested(self) -> bool:
        return bool(self.fields[0].path)

    @cached_property
    def whole(self) -> np.ndarray:
        """For each value of the flat row, whether it is a whole number."""
        return np.repeat([f.whole for f in self.fields], [f.size for f in self.fields])

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most of each value of an action's row."""
        return np.hstack([f.low for f in self.fields]), np.hstack([f.high for f in self.fields])

    @cached_property
    def is_image(self) -> bool:
        field = self.fields[0]
        sides = sum(length >= MIN_IMAGE_SIDE for length in field.shape)
        return not self.nested and field.kind == "box" and field.dtype == "uint8" and sides == 2

    @cached_property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one row in the graph and on the wire."""
        return self.fields[0].shape if self.is_image else (self.size,)

    @cached_property
    def row_dtype(self) -> np.dtype:
        return np.dtype("u1" if self.is_image else "<f4")

    @cached_property
    def slices(self) -> tuple[slice, ...]:
        ends = np.cumsum([field.size for field in self.fields]).tolist()
        return tuple(slice(end - f.size, end) for f, end in zip(self.fields, ends, strict=True))

    @cached_property
    def field_names(self) -> tuple[str, ...]:
        """What a request calls each field: its path joined by "/", such as `arm/angles`."""
        names = tuple("/".join(map(str, f.path)) if f.path else self.name for f in self.fields)
        if len(set(names)) < len(names):  # a key has a "/" of its own
            return tuple(name_of(self.name, field.path) for field in self.fields)
        return names

    @cached_property
    def _tree(self) -> Any:
        """The nesting of the space, with a field's number at each leaf."""
        return _nest(list(enumerate(field.path for field in self.fields)))

    @cached_property
    def _shapes(self) -> list[tuple[int, ...]]:
        return [field.shape for field in self.fields]

    @cached_property
    def _depth(self) -> int:
        return max(len(field.path) for field in self.fields)

    def label(self, index: int) -> str:
        """The name of one value of the flat row, such as `observation['arm'][2]`."""
        field, span = next(
            pair for pair in zip(self.fields, self.slices, strict=True) if index < pair[1].stop
        )
        position = np.unravel_index(index - span.start, field.shape) if field.shape else ()
        return name_of(self.name, field.path + tuple(map(int, position)))

    def flatten(self, value: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """One value, or a stack of them with leading axes `batch`, as `[*batch, *row_shape]`."""
        return self._join(self._leaves(self._tree, value), batch)

    def flatten_batch(self, values: Any) -> np.ndarray:
        """A list of values, or arrays stacked as a vector environment does, as rows."""
        if self.is_stacked(values):
            leaves = self._leaves(self._tree, values)
            if not np.ndim(leaves[0]):
                raise InputError(f"a batch of {self.name}s needs a leading batch axis")
            return self._join(leaves, (len(leaves[0]),))
        if not isinstance(values, Sequence):
            raise InputError(
                f"a batch of this policy's {self.name}s is a list of them, or arrays stacked "
                f"along a first axis in the form of its space, not a {type(values).__name__}"
            )
        if not values:
            return np.empty((0, *self.row_shape), self.row_dtype)
        columns = zip(*(self._leaves(self._tree, value) for value in values), strict=True)
        return self._join(list(columns), (len(values),))

    def first_outside(self, rows: np.ndarray) -> int | None:
        """The place of the first value in flat actions that their space does not hold, if any."""
        low, high = (bound.astype(np.float32) for bound in self.bounds)
        inside = (low <= rows) & (rows <= high) & ~(self.whole & (rows != rows.round()))
        return None if inside.all() else int(inside.argmin()) % self.size

    def leaves(self, value: Any) -> list[Any]:
        """The parts of a nested value, one for each field."""
        return self._leaves(self._tree, value)

    def is_stacked(self, values: Any) -> bool:
        """Whether a batch is arrays with a leading axis, and not a sequence of single values."""
        return _is_stacked(self._tree, values)

    def unflatten(self, rows: np.ndarray) -> Any:
        """`[size]` as one nested value, or `[batch, size]` as stacked arrays."""
        if not self.nested:
            return self.fields[0].restore(rows)
        pairs = zip(self.fields, self.slices, strict=True)
        return _fill(self._tree, [field.restore(rows[..., span]) for field, span in pairs])

    def unflatten_each(self, rows: np.ndarray) -> Any:
        """`[batch, size]` as a sequence with one value for each row."""
        return [self.unflatten(row) for row in rows] if self.nested else self.unflatten(rows)

    def _join(self, leaves: list[Any], batch: tuple[int, ...]) -> np.ndarray:
        if not self.nested:
            return self._convert(self.fields[0], leaves[0], batch).reshape(batch + self.row_shape)
        if batch or not self._are_plain(leaves):
            leaves = [
                self._convert(field, leaf, batch).reshape((*batch, field.size))
                for field, leaf in zip(self.fields, leaves, strict=True)
            ]
        with np.errstate(over="ignore"):
            return np.concatenate(leaves, axis=-1 if batch else None, dtype=self.row_dtype)

    def _are_plain(self, leaves: list[Any]) -> bool:
        """Whether all are arrays of their fields' shapes, which one call can convert and join."""
        return self._shapes == [
            leaf.shape for leaf in leaves if type(leaf) is np.ndarray and leaf.dtype.kind in "fiub"
        ]

    def _leaves(self, tree: Any, value: Any, path: Path = ()) -> list[Any]:
        if isinstance(tree, int):
            return [value]
        if isinstance(tree, dict):
            if not isinstance(value, Mapping):
                raise InputError(f"{name_of(self.name, path)} must be a dict of {list(tree)}")
            optional = () if path else self.optional
            if value.keys() != tree.keys() and value.keys() - optional != tree.keys():
                faults = [f"lacks the key {key!r}" for key in tree if key not in value]
                faults += [
                    f"has an extra key {key!r}" for key in value if key not in {*tree, *optional}
                ]
                raise InputError(f"{name_of(self.name, path)} {' and '.join(faults)}")
        elif not isinstance(value, tuple | list) or len(value) != len(tree):
            raise InputError(f"{name_of(self.name, path)} must be a tuple of {len(tree)} items")
        keys = tree if isinstance(tree, dict) else range(len(tree))
        if len(path) + 1 == self._depth:
            return [value[key] for key in keys]
        return [leaf for key in keys for leaf in self._leaves(tree[key], value[key], (*path, key))]

    def _convert(self, field: Field, value: Any, batch: tuple[int, ...]) -> np.ndarray:
        """Check one leaf of a caller's value, and convert it from any byte order or type."""
        if type(value) is not np.ndarray:
            refuse_masked_array(name_of(self.name, field.path), value)
        try:
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            fault = f"is not an array of numbers: {error}"
        else:
            if array.dtype == object and array.size and isinstance(array.flat[0], Mapping):
                fault = (
                    f"is a dict of {list(array.flat[0])}, but the policy was trained on an array "
                    f"of shape {field.shape}: flatten it as the training environment did"
                )
            elif array.dtype.kind not in "fiub":
                fault = f"must hold real numbers, not {array.dtype.name} values"
            elif array.shape != batch + field.shape:
                fault = f"has shape {array.shape}, expected {batch + field.shape}"
            elif array.dtype == self.row_dtype:
                return array
            elif self.is_image:
                fault = f"is an image and must be uint8, not {array.dtype.name}"
            else:
                with np.errstate(over="ignore"):  # gives inf, which the policy refuses by name
                    return array.astype(self.row_dtype)
        raise InputError(f"{name_of(self.name, field.path)} {fault}")


def _has_masked_values(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return not set(map(type, value)) <= {float, int} and any(map(_has_masked_values, value))
    return isinstance(value, MaskedArray) and is_masked(value)


def _nest(paths: list[tuple[int, Path]]) -> Any:
    number, first = paths[0]
    if not first:
        return number
    groups: dict[str | int, list[tuple[int, Path]]] = {}
    for number, path in paths:
        groups.setdefault(path[0], []).append((number, path[1:]))
    children = {key: _nest(group) for key, group in groups.items()}
    return children if isinstance(first[0], str) else tuple(children.values())


def _fill(tree: Any, leaves: list[Any]) -> Any:
    if isinstance(tree, int):
        return leaves[tree]
    if isinstance(tree, dict):
        return {key: _fill(child, leaves) for key, child in tree.items()}
    return tuple(_fill(child, leaves) for child in tree)


def _is_stacked(tree: Any, values: Any) -> bool:
    if isinstance(tree, int):
        return hasattr(values, "ndim")
    if isinstance(tree, dict):
        return isinstance(values, Mapping)
    return (
        isinstance(values, tuple)
        and len(values) == len(tree)
        and all(map(_is_stacked, tree, values, strict=True))
    )
