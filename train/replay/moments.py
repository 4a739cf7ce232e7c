"""Running moments that leave out rare values which lie very far from all the others.

One reading of 65535 would otherwise set a sensor's scale for the rest of a run. Values are summed
in buckets by their distance from a centre, so a bucket can be left out, or taken back in when its
values turn out to be common, long after they were added.
"""

from functools import cached_property
from typing import Self

import numpy as np

OCTAVES = 4  # in a bucket: each holds distances up to 16 times those of the one before
LEAST_EXPONENT = -152  # below float32's smallest value
BUCKETS = 72  # the last is above float32's largest value
FAR = 32.0  # an outlier is this many times further from the centre than any common value
FEW = 3  # so many values are rare, however few have been seen
NAMES = "counts", "sums", "squares", "lows", "highs"


def bucket_of(distances: np.ndarray) -> np.ndarray:
    """Bucket 0 holds the centre itself."""
    buckets = (np.frexp(distances)[1] - LEAST_EXPONENT) // OCTAVES
    return buckets.clip(1, BUCKETS - 1) * (distances != 0)


class RobustMoments:
    """For each column of `[rows, columns]` values, in float64."""

    def __init__(self, columns: int, rare_share: float, centre: float | None = None) -> None:
        """At most `rare_share` of the values, and a few more, can be outliers.

        By default the centre is the median of the first values.
        """
        self._rare_share = rare_share
        self.centre = np.full(columns, np.nan if centre is None else centre)
        self.counts, self.sums, self.squares = np.zeros((3, columns, BUCKETS))
        self.lows = np.full((columns, BUCKETS), np.inf)
        self.highs = np.full((columns, BUCKETS), -np.inf)

    @classmethod
    def of_totals(
        cls,
        count: float,
        centre: np.ndarray,
        squares: np.ndarray,
        low: np.ndarray,
        high: np.ndarray,
    ) -> Self:
        """As if `count` values had been added, with these squared deviations from their centre."""
        moments = cls(len(centre), 0)
        if count:
            moments.centre = centre
            places = np.arange(len(centre)), bucket_of(np.maximum(high - centre, centre - low))
            moments.counts[places], moments.squares[places] = count, squares
            moments.lows[places], moments.highs[places] = low, high
        return moments

    def add(self, values: np.ndarray) -> None:
        if not values.size:
            return
        values = values.astype(float)
        if np.isnan(self.centre[0]):
            self.centre = np.quantile(values, 0.5, axis=0, method="lower")
        deviations = values - self.centre
        places = (bucket_of(deviations) + BUCKETS * np.arange(len(self.centre))).ravel()
        deviations = deviations.ravel()
        for total, weights in (
            (self.counts, None),
            (self.sums, deviations),
            (self.squares, deviations**2),
        ):
            total += np.bincount(places, weights, total.size).reshape(total.shape)
        np.minimum.at(self.lows.ravel(), places, values.ravel())
        np.maximum.at(self.highs.ravel(), places, values.ravel())
        vars(self).pop("_kept", None)

    @property
    def mean(self) -> np.ndarray:
        return self.centre + self._mean_of(self.sums)

    @property
    def std(self) -> np.ndarray:
        return np.sqrt((self._mean_of(self.squares) - self._mean_of(self.sums) ** 2).clip(0))

    @property
    def low(self) -> np.ndarray:
        return self.lows.min(1, where=self._kept, initial=np.inf)

    @property
    def high(self) -> np.ndarray:
        return self.highs.max(1, where=self._kept, initial=-np.inf)

    @property
    def moved_share(self) -> np.ndarray:
        """The share of the values that were not exactly at the centre."""
        return self.counts[:, 1:].sum(1) / self.counts.sum(1).clip(1)

    def state(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in ("centre", *NAMES)}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        vars(self).pop("_kept", None)
        vars(self).update({name: state[name] for name in ("centre", *NAMES)})

    def _mean_of(self, totals: np.ndarray) -> np.ndarray:
        return (totals * self._kept).sum(1) / (self.counts * self._kept).sum(1).clip(1)

    @cached_property
    def _kept(self) -> np.ndarray:
        """`[columns, BUCKETS]`: false for the buckets of outliers."""
        # Values at the centre do not count, so a flag or a reward that is nearly always 0 is
        # measured against its own few other values.
        at_or_beyond = self.counts[:, :0:-1].cumsum(1)[:, ::-1]
        moved = at_or_beyond[:, :1]
        rare = np.minimum(moved // 4, FEW + self._rare_share * moved)
        common = (at_or_beyond > rare).sum(1, keepdims=True)  # the furthest bucket that is not rare
        centre = self.centre[:, None]
        low, high = (np.take_along_axis(ends, common, 1) for ends in (self.lows, self.highs))
        reach = np.maximum(high - centre, centre - low).clip(0)
        return self.squares <= (FAR * reach) ** 2 * self.counts
