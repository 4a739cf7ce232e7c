"""The contract that travels from the environment, through the run and the file, to the client."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from .contract import contract_of, differences, short_hash
from .errors import InputError, ModelError
from .layout import Field, Layout, refuse_masked_array
from .masks import flat_flags
from .state import StateRules, StateSpec

# Of the spec's JSON, which ONNX files and the wire carry. Checkpoints have a version of their own.
# Version 2 adds `state`. A policy without one is written as version 1, which every release reads.
FORMAT_VERSION = 2
MASK_KEY = "action_mask"  # in `info`, or in a Dict observation
# Readers of version 1 refuse a key that they do not know, except inside `provenance`. So what has
# been added since, and what they can safely ignore, travels there.
ADDITIONS = (
    "wrappers",
    "mask_in_observation",
    "observation_names",
    "observation_bounds",
    "privileged",
)
LAYOUTS = "observation", "action"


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
    # Those that the controller must apply, innermost first. None for a policy of bdq 0.1.0.
    wrappers: tuple[str, ...] | None = ()
    mask_in_observation: bool = False  # the policy reads its mask from observation[MASK_KEY]
    observation_names: tuple[str, ...] | None = None  # one for each value of the flat observation
    # The declared least and most of each of those values, where any is bounded. None is no bound.
    observation_bounds: tuple[tuple[float | None, ...], ...] | None = field(
        default=None, repr=False
    )
    privileged: tuple[Field, ...] = ()  # what only training observed; a caller may leave it in
    state: StateSpec | None = None

    def __post_init__(self) -> None:
        if keys := frozenset(leaf.path[0] for leaf in self.privileged):
            object.__setattr__(self, "observation", replace(self.observation, optional=keys))

    @cached_property
    def state_rules(self) -> StateRules | None:
        return StateRules(self.state, self.observation, self.action) if self.state else None

    @cached_property
    def state_size(self) -> int:
        return self.state_rules.size if self.state_rules else 0

    def observation_label(self, index: int) -> str:
        """The name of one value of the flat observation."""
        names = self.observation_names
        return names[index] if names else self.observation.label(index)

    def layout_of(self, observation: Any) -> Layout:
        """The layout that reads an observation, which may be a dict of `observation_names`."""
        if self.observation_names and isinstance(observation, Mapping):
            return self.layout_with(observation.keys())
        return self.observation

    def layout_of_batch(self, observations: Any) -> Layout:
        listed = isinstance(observations, Sequence) and not self.observation.is_stacked(
            observations
        )
        return self.layout_of(observations[0] if listed and observations else observations)

    def layout_with(self, keys: Set[Any]) -> Layout:
        """The observation's own layout, or that of its names if `keys` are more like those."""
        layout, names = self.observation, self.observation_names
        if not names or layout.is_image:
            return layout
        own = len(keys & self._own_keys)
        return layout if own and own >= len(keys & set(names)) else self._named_layout

    @cached_property
    def _own_keys(self) -> set[str | int]:
        layout = self.observation
        return {*layout.field_names, *(leaf.path[0] for leaf in layout.fields if leaf.path)}

    @cached_property
    def _named_layout(self) -> Layout:
        leaves = (Field((name,), "box", (), "float32") for name in self.observation_names or ())
        return replace(self.observation, fields=tuple(leaves))

    @cached_property
    def bin_counts(self) -> tuple[int, ...]:
        return tuple(map(len, self.bins or ()))

    @cached_property
    def mask_size(self) -> int:
        return sum(self.bin_counts) if self.masked else 0

    @cached_property
    def branch_names(self) -> tuple[str, ...]:
        return self.joint_names or tuple(map(self.action.label, range(self.action.size)))

    @property
    def action_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most of each branch."""
        return self.action.bounds

    @cached_property
    def mask_columns(self) -> slice | None:
        """Where the flat observation holds the mask, if the policy reads it from there."""
        if not self.mask_in_observation:
            return None
        layout = self.observation
        spans = [
            s for f, s in zip(layout.fields, layout.slices, strict=True) if f.path[0] == MASK_KEY
        ]
        return slice(spans[0].start, spans[-1].stop)

    def masks_for(self, observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray | None:
        """The masks in force for flat observations: those given, or the observations' own."""
        return masks if self.mask_columns is None else observations[..., self.mask_columns] != 0

    @cached_property
    def contract(self) -> str:
        """What a client sends back, so that only a stand-in for this policy can answer it."""
        return self._version_1_hash() if self.wrappers is None else self._terms

    def accepts(self, contract: str) -> bool:
        """Whether this policy can stand in for the one that gave a client `contract`."""
        return contract in self.known_contracts or not differences(contract, self._terms)

    def conflicts(self, other: Spec) -> list[str]:
        """The terms that keep one of two policies from standing in for the other."""
        # Version 1 did not record wrappers. A wrapped policy must not replace a bare one unnoticed.
        ours, theirs = (replace(spec, wrappers=spec.wrappers or ()) for spec in (self, other))
        return differences(ours._terms, theirs._terms)

    @cached_property
    def _terms(self) -> str:
        terms = self._version_1_terms()
        # Other smoothing is as free as other weights. A limit is a promise to the controller.
        state = (self.state.history, self.state.max_change) if self.state else ()
        terms |= {"mask": terms["mask"] or (), "wrappers": self.wrappers, "state": state}
        terms["observation names"] = self.observation_names
        terms["observation bounds"] = self.observation_bounds
        return contract_of(terms)

    @cached_property
    def known_contracts(self) -> set[str]:
        """Clients of version 1 compute its hash, maybe from a policy that lacked some terms."""
        lacking = [(), ["joint names"], ["control period"], ["joint names", "control period"]]
        return {self._terms, *map(self._version_1_hash, [] if self.state else lacking)}

    def _version_1_hash(self, lacking: Sequence[str] = ()) -> str:
        return short_hash(self._version_1_terms() | dict.fromkeys(lacking), 16)

    def _version_1_terms(self) -> dict[str, Any]:
        """These are hashed, so their names and their form can never change."""
        return {
            "observation": [asdict(leaf) for leaf in self.observation.fields],
            "action": [asdict(leaf) for leaf in self.action.fields],
            "mask": self.bins if self.masked else None,  # only masks refer to bins
            "joint names": self.joint_names,
            "control period": self.control_period,
        }

    def check_mask_given(self, given: bool) -> None:
        if self.masked and not given:
            raise InputError("this policy was trained with action masks and needs a mask")
        if given and self.mask_in_observation:
            raise InputError(f"this policy reads its mask from observation[{MASK_KEY!r}] alone")
        if given and not self.masked:
            raise InputError("this policy was trained without action masks and cannot honour one")

    def check_state_given(self, given: bool) -> None:
        if self.state and not given:
            raise InputError(
                "this policy has state, and the request has none: send the `next_state` of the "
                "last reply as `state`, or begin an episode with a state of zeros"
            )
        if given and not self.state:
            raise InputError("this policy has no state, and the request has one")

    def flatten_mask(self, mask: Any, batch: tuple[int, ...] = ()) -> np.ndarray | None:
        """Flags as bool `[*batch, total bins]`, from any form that masks.py reads."""
        self.check_mask_given(mask is not None)
        if mask is None:
            return None
        refuse_masked_array("the mask", mask)
        if batch and isinstance(mask, Sequence) and len(mask) == batch[0] > 0:
            return np.array([self.flatten_mask(row) for row in mask])
        flat = isinstance(mask, np.ndarray) and mask.shape == (self.mask_size,)
        flags = (
            np.asarray(mask) if batch or flat else flat_flags(mask, self.action, self.bin_counts)
        )
        if flags.shape != (*batch, self.mask_size):
            raise InputError(
                f"mask has shape {flags.shape}, expected {(*batch, self.mask_size)}: "
                "one flag for each bin, branch after branch"
            )
        allowed = flags == 1
        if flags.dtype != bool and not (allowed | (flags == 0)).all():
            raise InputError("mask must hold only true and false, or 1 and 0")
        return allowed

    def separate_mask(
        self, mask: Any, observations: np.ndarray, batch: tuple[int, ...] = ()
    ) -> np.ndarray | None:
        """The flat mask to send beside flat observations. One that repeats theirs is left out."""
        if mask is not None and self.mask_in_observation:
            as_input = replace(self, masked=True, mask_in_observation=False)
            own: Any = self.masks_for(observations, None)
            if np.all(as_input.flatten_mask(mask, batch) == own):
                return None
        return self.flatten_mask(mask, batch)

    def split_mask(self, mask: np.ndarray) -> list[np.ndarray]:
        """One flat mask as each branch's flags."""
        return np.split(mask, np.cumsum(self.bin_counts)[:-1])

    def observation_fault(self, observation: np.ndarray) -> str | None:
        """Why one flat observation has no action, or None if nothing is wrong with it."""
        values = observation.ravel()
        if (bad := np.flatnonzero(~np.isfinite(values))).size:
            label = self.observation_label(int(bad[0]))
            return f"{label} is not finite ({values[bad[0]]} as float32)"
        for leaf, span in zip(self.observation.fields, self.observation.slices, strict=True):
            for index, (low, high) in enumerate(zip(leaf.low, leaf.high, strict=True), span.start):
                if not low <= values[index] <= high or values[index] % 1:
                    return (
                        f"{self.observation_label(index)} is {values[index]:g}, "
                        f"expected a whole number from {low:.0f} to {high:.0f}"
                    )
        return None

    def fault(
        self, observation: np.ndarray, mask: np.ndarray | None, state: np.ndarray | None = None
    ) -> str:
        """Why one flat observation, with its mask and its state, has no action."""
        if fault := self.observation_fault(observation):
            return fault
        if (mask := self.masks_for(observation.ravel(), mask)) is not None:
            for branch, flags in enumerate(self.split_mask(mask)):
                if not flags.any():
                    return f"the mask forbids every bin of {self.action.label(branch)}"
        if state is not None and not np.isfinite(state).all():
            return "the state holds a value that is not finite: begin a new episode with reset()"
        if state is not None:
            return "the state is not this policy's, or the network's values are not finite"
        return "the network's values for this observation are not finite"

    def to_dict(self) -> dict[str, Any]:
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        values |= {name: list(map(asdict, values[name].fields)) for name in LAYOUTS}
        values["privileged"] = list(map(asdict, self.privileged))
        additions = {name: values.pop(name) for name in ADDITIONS}
        if self.wrappers is not None:
            values["provenance"] = {**self.provenance, "additions": additions}
        if values.pop("state") and self.state:
            return {"format_version": 2, **values, "state": asdict(self.state)}
        return {"format_version": 1, **values}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Spec:
        values: dict[str, Any] = {"wrappers": None, **stored}
        if (version := values.pop("format_version")) > FORMAT_VERSION:
            raise ModelError(
                f"the policy has format version {version}, and this bdq reads up to version "
                f"{FORMAT_VERSION}: upgrade bdq"
            )
        values["provenance"] = dict(values["provenance"])
        values = _with_tuples(values | values["provenance"].pop("additions", {}))
        for name in (*LAYOUTS, "privileged"):
            leaves = tuple(Field(**_with_tuples(leaf)) for leaf in values.get(name, ()))
            values[name] = Layout(name, leaves) if name in LAYOUTS else leaves
        if "state" in values:
            values["state"] = StateSpec(**_with_tuples(values["state"]))
        return cls(**values)


def _with_tuples(values: dict[str, Any]) -> dict[str, Any]:
    return {key: _tuples(value) for key, value in values.items()}


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
