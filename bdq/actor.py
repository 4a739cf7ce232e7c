"""What every policy offers, whether it runs in torch, in onnxruntime or on a server."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from .errors import InputError
from .spec import Spec


class StepInfo(NamedTuple):
    """What came with the latest action."""

    digest: str | None = None  # of the model that gave it; None for a fallback
    unfamiliar: Sequence[int] = ()  # rows whose observation lay far outside what training saw
    fallback: bool = False


class Actor(ABC):
    """Turns an observation, as `env.step` returns it, into an action that `env.step` takes."""

    spec: Spec
    digest: str | None = None  # of the ONNX file; a run folder has none
    # Of a policy with state: `[batch, size]`, or None until an episode's first step.
    state: np.ndarray | None = None
    _start: np.ndarray | None = None  # the state that the next episode begins with, if not zeros
    misses = 0  # steps that got no action in time; always 0 for a local policy

    @property
    def last(self) -> StepInfo:
        """What came with the latest action that this thread asked for."""
        return getattr(self._per_thread, "last", StepInfo())

    @last.setter
    def last(self, step: StepInfo) -> None:
        self._per_thread.last = step

    @cached_property
    def _per_thread(self) -> threading.local:
        # `setdefault` is atomic, so two threads that get here together share one object.
        return vars(self).setdefault("_per_thread", threading.local())

    @abstractmethod
    def act_rows(self, observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """Return finite float32 actions `[batch, branches]` for flat observations, or raise."""

    def reset(self, action: Any = None, rows: Any = None) -> None:
        """Begin an episode. A policy without state ignores this.

        Args:
            action: the action that is in force, such as a measured pose. A smoothed or limited
                command starts from it. For a batch it can also be one action for each row.
            rows: to begin new episodes in only some rows of a batch, their indices or a bool mask.
        """
        if not (rules := self.spec.state_rules):
            return
        start = None if action is None else rules.start(self._flat_actions(action))
        if rows is None or self.state is None:
            self.state, self._start = None, start
            return
        state = self.state.copy()
        try:
            state[rows] = 0 if start is None else start[rows] if len(start) == len(state) else start
        except (IndexError, ValueError):
            raise InputError(
                f"the rows or their actions do not fit a batch of {len(state)}"
            ) from None
        self.state = state

    def state_for(self, rows: int) -> np.ndarray | None:
        """The state to send with a step of this many rows, or None for a policy without one."""
        if not (size := self.spec.state_size):
            return None
        state = self.state
        if state is None:
            state = np.zeros((1, size), np.float32) if self._start is None else self._start
            state = state.repeat(rows, 0) if len(state) == 1 else state
        if len(state) != rows:
            raise InputError(
                f"the policy holds the state of {len(state)} episodes, and this step has {rows} "
                "observations: call reset() before you change the size of the batch"
            )
        return state

    def _flat_actions(self, actions: Any) -> np.ndarray:
        layout = self.spec.action
        try:
            rows = layout.flatten(actions)[None]
        except InputError as not_one:
            try:
                rows = layout.flatten_batch(actions)
            except InputError:
                raise not_one from None
        if (place := layout.first_outside(rows)) is not None:
            raise InputError(f"{layout.label(place)} is outside the action space: clip it first")
        return rows

    def act(self, observation: Any, mask: Any = None) -> Any:
        """The joint action for one observation."""
        spec = self.spec
        row = spec.observation.flatten(observation)
        flat_mask = spec.separate_mask(mask, row)
        actions = self.act_rows(row[None], None if flat_mask is None else flat_mask[None])
        return spec.action.unflatten(actions[0])

    def act_batch(self, observations: Any, mask: Any = None) -> Any:
        """The actions for a list of observations, or for arrays stacked along a first axis.

        Plain actions come back as one array. Dict and Tuple actions come back in the form in
        which the observations came: a list for a list, stacked arrays for stacked arrays.
        """
        spec = self.spec
        rows = spec.observation.flatten_batch(observations)
        if len(rows):
            actions = self.act_rows(rows, spec.separate_mask(mask, rows, (len(rows),)))
        else:
            actions = np.empty((0, spec.action.size), np.float32)
        if spec.observation.is_stacked(observations):
            return spec.action.unflatten(actions)
        return spec.action.unflatten_each(actions)

    def close(self) -> None:  # noqa: B027 (local policies hold nothing to release)
        """Release the connection, if there is one."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def any_true(flags: np.ndarray) -> bool:
    """`flags.any()`, without the microseconds that it would add to every step."""
    return 1 in flags.tobytes()


def refuse_nan(
    spec: Spec,
    actions: np.ndarray,
    observations: np.ndarray,
    masks: np.ndarray | None,
    state: np.ndarray | None = None,
) -> None:
    """Raise, with the cause, if the policy returned NaN for a row that has no right action."""
    invalid = np.isnan(actions[:, 0])  # a policy fills the whole row with NaN
    if any_true(invalid):
        row = int(invalid.argmax())
        fault = spec.fault(
            observations[row], *(None if x is None else x[row] for x in (masks, state))
        )
        raise InputError(f"row {row}: {fault}" if len(actions) > 1 else fault)
