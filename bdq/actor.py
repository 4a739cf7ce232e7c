"""What every policy offers, whether it runs in torch, in onnxruntime or on a server."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from .errors import Error, InputError
from .spec import Spec

FLOAT32 = np.dtype("<f4")


class StepInfo(NamedTuple):
    """What came with the latest action."""

    digest: str | None = None  # of the model that gave it; None for a fallback
    unfamiliar: Sequence[int] = ()  # rows whose observation lay well outside what training saw
    fallback: bool = False
    unfamiliar_names: Sequence[str] = ()  # of the values that did, in any of those rows


class Feedback(NamedTuple):
    """What the last actions led to, with a value for each row. It is for a server that records."""

    rewards: np.ndarray | None
    terminated: np.ndarray | None


class Actor(ABC):
    """Turns an observation, as `env.step` returns it, into an action that `env.step` takes."""

    spec: Spec
    digest: str | None = None  # of the ONNX file; a run folder has none
    # Of a policy with state: `[batch, size]`, or None until an episode's first step.
    state: np.ndarray | None = None
    # The rows and start states given to `reset`, until a step shows the size of the batch.
    _resets: tuple[tuple[Any, np.ndarray | None], ...] = ()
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

    def act_rows_with_feedback(
        self, observations: np.ndarray, masks: np.ndarray | None, feedback: Feedback
    ) -> np.ndarray:
        """`act_rows`. Only a client has a use for the feedback."""
        return self.act_rows(observations, masks)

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
        if rows is None:
            self.state, self._resets = None, ((None, start),)
        elif self.state is None:
            self._resets += ((np.array(rows), start),)
        else:
            self.state = _restarted(self.state, rows, start)

    def state_for(self, rows: int) -> np.ndarray | None:
        """The state to send with a step of this many rows, or None for a policy without one."""
        if not (size := self.spec.state_size):
            return None
        if (state := self.state) is None:
            state = np.zeros((rows, size), np.float32)
            for restarted, start in self._resets:
                state = _restarted(state, restarted, start)
            self.state, self._resets = state, ()
        if state.shape == (rows, size) and state.dtype == FLOAT32:
            return state
        if state.shape[1:] == (size,) and len(state) != rows:
            raise InputError(
                f"the policy holds the state of {len(state)} episodes, and this step has {rows} "
                "observations: call reset() before you change the size of the batch"
            )
        raise InputError(
            f"the state is {state.dtype} {list(state.shape)}, expected float32 {[rows, size]}"
        )

    def advance(self, state: np.ndarray, next_state: np.ndarray) -> None:
        """Move on from the `state` that a step began with, unless something else already has."""
        if self.state is not state:
            raise Error(
                "another step or reset() changed the policy's state during this step: a policy "
                "with state drives one robot, so give each thread its own, or use act_batch"
            )
        self.state = next_state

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

    def act(
        self, observation: Any, mask: Any = None, *, reward: Any = None, terminated: Any = None
    ) -> Any:
        """The joint action for one observation.

        `reward` and `terminated` are the last step's, for a server that records. They change no
        action.
        """
        spec = self.spec
        layout = spec.layout_of(observation) if spec.observation_names else spec.observation
        row = layout.flatten(observation)
        flat_mask = spec.separate_mask(mask, row) if mask is not None or spec.masked else None
        masks = None if flat_mask is None else flat_mask[None]
        if reward is None and terminated is None:
            actions = self.act_rows(row[None], masks)
        else:
            actions = self.act_rows_with_feedback(
                row[None], masks, _feedback(reward, terminated, 1)
            )
        return spec.action.unflatten(actions[0])

    def act_batch(
        self, observations: Any, mask: Any = None, *, reward: Any = None, terminated: Any = None
    ) -> Any:
        """The actions for a list of observations, or for arrays stacked along a first axis.

        Plain actions come back as one array. Dict and Tuple actions come back in the form in
        which the observations came: a list for a list, stacked arrays for stacked arrays.
        """
        spec = self.spec
        layout = spec.layout_of_batch(observations)
        rows = layout.flatten_batch(observations)
        if not len(rows):
            actions = np.empty((0, spec.action.size), np.float32)
        elif reward is None and terminated is None:
            actions = self.act_rows(rows, spec.separate_mask(mask, rows, (len(rows),)))
        else:
            masks = spec.separate_mask(mask, rows, (len(rows),))
            feedback = _feedback(reward, terminated, len(rows))
            actions = self.act_rows_with_feedback(rows, masks, feedback)
        if layout.is_stacked(observations):
            return spec.action.unflatten(actions)
        return spec.action.unflatten_each(actions)

    def close(self) -> None:  # noqa: B027 (local policies hold nothing to release)
        """Release the connection, if there is one."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def row_indices(rows: Any, count: int) -> np.ndarray:
    """The rows that `reset` was given, as indices into a batch of `count`."""
    try:
        return np.arange(count)[np.atleast_1d(rows).tolist()].ravel()
    except IndexError, ValueError:
        raise InputError(f"the rows to reset do not fit a batch of {count}") from None


def _restarted(state: np.ndarray, rows: Any, start: np.ndarray | None) -> np.ndarray:
    """A copy of `state` in which `rows`, or else all rows, begin from `start`, or else zeros."""
    chosen = np.arange(len(state)) if rows is None else row_indices(rows, len(state))
    state = state.copy()
    if start is None:
        state[chosen] = 0
    elif len(start) in (len(state), len(chosen), 1):
        state[chosen] = start[chosen] if len(start) == len(state) else start
    else:
        raise InputError(f"reset() got {len(start)} actions for a batch of {len(state)}")
    return state


def _feedback(reward: Any, terminated: Any, rows: int) -> Feedback:
    return Feedback(
        None if reward is None else _each_row("reward", reward, rows),
        None if terminated is None else _each_row("terminated", terminated, rows).astype(bool),
    )


def _each_row(name: str, given: Any, rows: int) -> np.ndarray:
    try:
        values = np.asarray(given, "<f8")
    except TypeError, ValueError:
        raise InputError(f"`{name}` must be a number, not {given!r:.100}") from None
    if values.size != rows:
        raise InputError(f"`{name}` has {values.size} values for {rows} observations")
    return values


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
    if len(actions) == 1 and not math.isnan(actions.item(0)):
        return  # a control loop's step, for which this is quicker than numpy
    invalid = np.isnan(actions[:, 0])  # a policy fills the whole row with NaN
    if any_true(invalid):
        row = int(invalid.argmax())
        fault = spec.fault(
            observations[row], *(None if x is None else x[row] for x in (masks, state))
        )
        raise InputError(f"row {row}: {fault}" if len(actions) > 1 else fault)
