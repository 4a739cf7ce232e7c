"""Fitting a network to targets that stand still."""

from collections.abc import Callable

import numpy as np
from torch import Tensor, nn

from .optimizer import Optimizer
from .schedules import linear_schedule

PASSES = 30  # over the rows, within these limits
FEWEST_UPDATES, MOST_UPDATES = 100, 3_000
BATCH_SIZE = 256
LEARNING_RATE = 5e-3, 1e-4


def minimise(
    network: nn.Module,
    loss_on: Callable[[np.ndarray], Tensor],
    rows: int,
    rng: np.random.Generator,
    most_updates: int = MOST_UPDATES,
) -> None:
    """Fit `network` on random minibatches of that many rows."""
    optimizer = Optimizer(network, 0)
    updates = min(max(PASSES * rows // BATCH_SIZE, FEWEST_UPDATES), most_updates)
    for update in range(updates):
        loss = loss_on(rng.integers(rows, size=BATCH_SIZE))
        optimizer.step(loss, linear_schedule(LEARNING_RATE, update / updates))
