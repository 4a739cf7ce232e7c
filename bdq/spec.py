"""The contract that travels from the environment, through the run and the file, to the client."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from .errors import InputError, ModelError
from .layout import Field, Layout

# Of the spec's JSON, which ONNX files and the wire carry. Checkpoints have a version of their own.
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Spec:
    """What a policy takes and gives. Each value of the flat action is one branch."""

    observation: Layout
    action: Layout
    bins: tuple[tuple[float, ...], ...] | None  # each branch's values; None if continuous
    masked: bool = False  # every request must carry a mask
    joint_names: tuple[str, ...] | None = None  # one for each branch
    control_period: float | None = None  # seconds
    # The least and the most that training saw of each observation value; empty for images.
    seen_low: tuple[float, ...] = field(default=(), repr=False)
    seen_high: tuple[float, ...] = field(default=(), repr=False)
    provenance: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def bin_counts(self) -> tuple[int, ...]:
        return tuple(map(len, self.bins or ()))

    @cached_property
    def mask_size(self) -> int:
        return sum(self.bin_counts) if self.masked else 0

    @cached_property
    def branch_names(self) -> tuple[str, ...]:
        return self.joint_names or tuple(map(self.action.label, range(self.action.size)))

    @cached_property
    def action_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most of each branch."""
        leaves = self.action.fields
        return np.concatenate([f.low for f in leaves]), np.concatenate([f.high for f in leaves])

    def contract_terms(self) -> dict[str, Any]:
        """All that a controller relies on. Bins are part of it only where masks refer to them."""
        return {
            "observation": [asdict(leaf) for leaf in self.observation.fields],
            "action": [asdict(leaf) for leaf in self.action.fields],
            "mask": self.bins if self.masked else None,
            "joint names": self.joint_names,
            "control period": self.control_period,
        }

    @cached_property
    def contract(self) -> str:
        """A fingerprint that two policies share when one can stand in for the other."""
        return hashlib.sha256(json.dumps(self.contract_terms()).encode()).hexdigest()[:16]

    def check_mask_given(self, given: bool) -> None:
        if self.masked and not given:
            raise InputError("this policy was trained with action masks and needs a mask")
        if given and not self.masked:
            raise InputError("this policy was trained without action masks and cannot honour one")

    def flatten_mask(self, mask: Any, batch: tuple[int, ...] = ()) -> np.ndarray | None:
        """Flags as bool `[*batch, total bins]`. One mask may be a tuple of each branch's flags."""
        self.check_mask_given(mask is not None)
        if mask is None:
            return None
        if batch and isinstance(mask, Sequence) and len(mask) == batch[0] > 0:
            return np.array([self.flatten_mask(row) for row in mask])
        if isinstance(mask, Sequence) and tuple(map(np.size, mask)) == self.bin_counts:
            mask = np.hstack(mask)
        try:
            flags = np.asarray(mask)
        except ValueError:
            raise InputError(f"mask does not match the bin counts {self.bin_counts}") from None
        if flags.shape != (*batch, self.mask_size):
            raise InputError(
                f"mask has shape {flags.shape}, expected {(*batch, self.mask_size)}: "
                "one flag for each bin, branch after branch"
            )
        allowed = flags == 1
        if flags.dtype != bool and not (allowed | (flags == 0)).all():
            raise InputError("mask must hold only true and false, or 1 and 0")
        return allowed

    def split_mask(self, mask: np.ndarray) -> list[np.ndarray]:
        """One flat mask as each branch's flags."""
        return np.split(mask, np.cumsum(self.bin_counts)[:-1])

    def fault(self, observation: np.ndarray, mask: np.ndarray | None) -> str:
        """Why one flat observation and its mask have no action."""
        values = observation.ravel()
        if (bad := np.flatnonzero(~np.isfinite(values))).size:
            label = self.observation.label(bad[0])
            return f"{label} is not finite ({values[bad[0]]} as float32)"
        for leaf, span in zip(self.observation.fields, self.observation.slices, strict=True):
            for index, (low, high) in enumerate(zip(leaf.low, leaf.high, strict=True), span.start):
                if not low <= values[index] <= high or values[index] % 1:
                    return (
                        f"{self.observation.label(index)} is {values[index]:g}, "
                        f"expected a whole number from {low:.0f} to {high:.0f}"
                    )
        if mask is not None:
            for branch, flags in enumerate(self.split_mask(mask)):
                if not flags.any():
                    return f"the mask forbids every bin of {self.action.label(branch)}"
        return "the network's values for this observation are not finite"

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            **{item.name: getattr(self, item.name) for item in fields(self)},
            "observation": [asdict(leaf) for leaf in self.observation.fields],
            "action": [asdict(leaf) for leaf in self.action.fields],
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Spec":
        values = {key: _tuples(value) for key, value in stored.items()}
        if (version := values.pop("format_version")) > FORMAT_VERSION:
            raise ModelError(
                f"the policy has format version {version} and this bdq reads up to "
                f"{FORMAT_VERSION}: upgrade bdq"
            )
        for name in ("observation", "action"):
            leaves = ({key: _tuples(item) for key, item in leaf.items()} for leaf in values[name])
            values[name] = Layout(name, tuple(Field(**leaf) for leaf in leaves))
        return cls(**values)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
