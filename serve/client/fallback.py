"""The action that a caller chose for a missed step, and the checks that it must pass."""

from typing import Any

import numpy as np

from bdq.errors import ConfigError, InputError
from bdq.spec import Spec


class Fallback:
    """Either a fixed action, which is checked at once, or a function from the observation."""

    def __init__(self, fallback: Any, spec: Spec) -> None:
        self._spec = spec
        self._function = fallback
        if not callable(fallback):
            row = self._flatten(fallback).copy()
            self._function = lambda _: spec.action.unflatten(row)

    def action(self, observation: Any, mask: Any, miss: Exception) -> Any:
        """The action for a missed step. If the mask forbids it, the miss is raised after all."""
        action = self._function(observation)
        row = self._flatten(action)
        seen = self._spec.layout_of(observation).flatten(observation)
        flat_mask = self._spec.masks_for(seen, self._spec.separate_mask(mask, seen))
        if flat_mask is not None:
            branches = zip(self._spec.bins or (), self._spec.split_mask(flat_mask), strict=True)
            for branch, (bins, allowed) in enumerate(branches):
                # A value between two bins counts as the nearer one, and as both if it is midway.
                distance = np.abs(np.array(bins, np.float32) - row[branch])
                if not allowed[np.isclose(distance, distance.min(), atol=0)].all():
                    label = self._spec.action.label(branch)
                    raise type(miss)(
                        f"{miss}, and the mask forbids the fallback's {label} = {row[branch]:g}"
                    )
        return action

    def next_state(self, observation: Any, action: Any, state: np.ndarray) -> np.ndarray:
        """The state after a step on which `action` was applied in place of the policy's."""
        rules = self._spec.state_rules
        assert rules
        seen = self._spec.layout_of(observation).flatten(observation)[None]
        # In the history, a bad observation would make the server refuse every later step.
        if rules.past_observations and (fault := self._spec.observation_fault(seen)):
            raise InputError(fault)
        applied = self._flatten(action)[None].copy()  # the caller keeps `action`
        return rules.next_state(seen, rules.memory(seen, state), applied)

    def _flatten(self, action: Any) -> np.ndarray:
        layout = self._spec.action
        try:
            row = layout.flatten(action)
        except InputError as error:
            raise ConfigError(f"the fallback does not fit: {error}") from None
        if (place := layout.first_outside(row)) is not None:
            label = layout.label(place)
            raise ConfigError(f"the fallback does not fit: {label} is outside the action space")
        return row
