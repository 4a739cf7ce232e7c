"""Named running means, for the figures that a run reports."""

from collections import defaultdict
from collections.abc import Mapping


class Means:
    def __init__(self) -> None:
        self.totals: defaultdict[str, float] = defaultdict(float)
        self.counts: defaultdict[str, int] = defaultdict(int)

    def add(self, figures: Mapping[str, float], count: int = 1) -> None:
        """Each figure is the mean of `count` values."""
        for name, value in figures.items():
            self.totals[name] += value * count
            self.counts[name] += count

    def merge(self, other: Means) -> None:
        for name, total in other.totals.items():
            self.totals[name] += total
            self.counts[name] += other.counts[name]

    def values(self) -> dict[str, float]:
        return {name: total / self.counts[name] for name, total in self.totals.items()}
