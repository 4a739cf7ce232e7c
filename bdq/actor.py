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
    spec: Spec, actions: np.ndarray, observations: np.ndarray, masks: np.ndarray | None
) -> None:
    """Raise, with the cause, if the policy returned NaN for a row that has no right action."""
    invalid = np.isnan(actions[:, 0])  # a policy fills the whole row with NaN
    if any_true(invalid):
        row = int(invalid.argmax())
        fault = spec.fault(observations[row], None if masks is None else masks[row])
        raise InputError(f"row {row}: {fault}" if len(actions) > 1 else fault)
