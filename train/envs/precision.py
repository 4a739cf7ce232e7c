"""Refusing observations whose changes would be lost in float32, which policies and the wire use."""

from typing import Any

import numpy as np

from bdq.errors import InputError
from bdq.layout import Layout

FEWEST_LEVELS = 16  # distinct float32 values across what was seen
LEAST_OFFSET = 16  # nearer to zero, a value that hardly moves is a cosine or a body at rest
ROUNDING_NOISE = 1e-13  # of a float64 value; smaller changes are arithmetic's own


class ExactRange:
    """The least and the most of each observation value, before any rounding."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._low, self._high = np.full(layout.size, np.inf), np.full(layout.size, -np.inf)

    def add(self, observations: Any) -> None:
        """One observation of the right form, or stacked ones."""
        layout = self._layout
        leaves = map(np.asarray, layout.leaves(observations))
        for field, span, leaf in zip(layout.fields, layout.slices, leaves, strict=True):
            if field.kind == "box" and not np.can_cast(leaf.dtype, np.float32):
                values = leaf.astype(float).reshape(-1, field.size)
                low, high = self._low[span], self._high[span]
                np.fmin(low, values.min(0), out=low)
                np.fmax(high, values.max(0), out=high)

    def rounded_away(self) -> np.ndarray:
        """The places of the values that change, but by too little for float32 at their size."""
        seen = np.flatnonzero(np.isfinite(self._low) & np.isfinite(self._high))
        size, width = np.abs(self._low[seen]), (self._high - self._low)[seen]
        changes = width > np.where(self._layout.whole[seen], 0, ROUNDING_NOISE * size)
        coarse = width < FEWEST_LEVELS * np.finfo(np.float32).eps * size
        return seen[changes & coarse & (size > LEAST_OFFSET)]

    def check(self) -> None:
        if (places := self.rounded_away()).size:
            place = places[0]
            low, high = self._low[place], self._high[place]
            raise InputError(
                f"{self._layout.label(place)} stays between {low:.15g} and {high:.15g}, and "
                f"float32 would round its changes away: subtract {low:.15g} from it, both here "
                "and in the controller"
            )
