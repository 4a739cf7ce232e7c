"""Sampling in proportion to priority, with no Python work for each sample."""

import numpy as np

FAN_OUT = 32  # a wide tree has few levels, and each level costs a few numpy calls


class SumTree:
    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []  # leaves first; a row holds one node's children
        while not self._levels or size > 1:
            size = -(-size // FAN_OUT)
            self._levels.append(np.zeros((size, FAN_OUT)))

    @property
    def leaves(self) -> np.ndarray:
        return self._levels[0].ravel()

    def set(self, indices: np.ndarray, priorities: np.ndarray | float) -> None:
        self.leaves[indices] = priorities
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            indices = indices // FAN_OUT
            parents.ravel()[indices] = children[indices].sum(1)  # summed afresh, so no drift

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        nodes = np.zeros(count, np.int64)
        for level, draws in zip(
            self._levels[::-1], rng.random((len(self._levels), count, 1)), strict=True
        ):
            sums = level[nodes].cumsum(1)
            nodes = nodes * FAN_OUT + (sums > draws * sums[:, -1:]).argmax(1)
        return nodes
