"""Reading an action mask, in the forms that Gymnasium's spaces take for `sample(mask)`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .errors import InputError
from .layout import Field, Layout, name_of

MULTI_BINARY_FLAGS = np.array([[1, 0], [0, 1], [1, 1]])  # Gymnasium's 0: off, 1: on, 2: either


def flat_flags(mask: Any, action: Layout, bin_counts: tuple[int, ...]) -> np.ndarray:
    """One mask's flags in a row, branch after branch. Their number and values are not checked.

    The mask is flat already, or has each branch's flags, or is nested as the action space is.
    """
    try:
        if not isinstance(mask, Mapping):
            flags = _concatenated(mask)
            if flags.size == sum(bin_counts) and _aligned(mask, bin_counts):
                return flags
        parts = zip(action.fields, action.leaves(mask), action.slices, strict=True)
        return np.concatenate([_of_field(f, leaf, bin_counts[span]) for f, leaf, span in parts])
    except (InputError, ValueError) as error:
        raise InputError(
            f"the mask does not fit the action ({error}): give {sum(bin_counts)} flags, one for "
            f"each bin, branch after branch, with the bin counts {bin_counts}"
        ) from None


def _of_field(field: Field, mask: Any, bin_counts: tuple[int, ...]) -> np.ndarray:
    if mask is None:  # the only mask that Gymnasium has for a Box
        return np.ones(sum(bin_counts), bool)
    flags = _concatenated(mask)
    if field.kind == "multi_binary" and flags.size == field.size and flags.dtype.kind in "iu":
        if not np.isin(flags, (0, 1, 2)).all():
            raise InputError("a MultiBinary mask holds 0 for off, 1 for on and 2 for either")
        return MULTI_BINARY_FLAGS[flags].ravel()
    if flags.size != sum(bin_counts) or not _aligned(mask, bin_counts):
        raise InputError(f"it has {flags.size} flags for {name_of('action', field.path)}")
    return flags


def _pieces(mask: Any) -> list[np.ndarray]:
    """The rows of flags in a nest of tuples, lists and arrays."""
    if isinstance(mask, Sequence) and not all(map(np.isscalar, mask)):
        return [piece for part in mask for piece in _pieces(part)]
    if (array := np.asarray(mask)).dtype == object and array.ndim:
        return _pieces(list(array))
    return list(array.reshape(-1, array.shape[-1])) if array.ndim else [array.reshape(1)]


def _concatenated(mask: Any) -> np.ndarray:
    return np.concatenate(_pieces(mask))


def _aligned(mask: Any, bin_counts: tuple[int, ...]) -> bool:
    """Whether each piece of the mask ends where a branch does."""
    return {*np.cumsum([len(piece) for piece in _pieces(mask)])} <= {*np.cumsum(bin_counts)}
