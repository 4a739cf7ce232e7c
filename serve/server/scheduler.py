"""Where a request's inference runs, chosen by how long it is expected to take."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bdq.errors import LimitError
from bdq.serve.model import Inference, Model

# Up to this cost a request runs on the event loop, because a hand-off to a thread would add much
# to its time. Above it, the request would hold up every control loop.
INLINE_SECONDS = 2e-3
# Above this cost a request is bulk work. It has a thread of its own, so that the steps of a
# large model do not queue behind it.
BULK_SECONDS = 20e-3
MAX_BULK_QUEUE = 32


class Scheduler:
    def __init__(self) -> None:
        self._steps = ThreadPoolExecutor(1, "bdq-step")
        self._bulk = ThreadPoolExecutor(1, "bdq-bulk")
        self._bulk_queue = 0

    async def infer(
        self, model: Model, observations: np.ndarray, masks: np.ndarray | None
    ) -> Inference:
        cost = len(observations) * model.seconds_per_row
        if cost <= INLINE_SECONDS:
            return model.infer(observations, masks)
        loop = asyncio.get_running_loop()
        if cost <= BULK_SECONDS or len(observations) == 1:
            return await loop.run_in_executor(self._steps, model.infer, observations, masks)
        if self._bulk_queue >= MAX_BULK_QUEUE:
            raise LimitError(f"the server is busy: {MAX_BULK_QUEUE} large batches are waiting")
        self._bulk_queue += 1
        try:
            return await loop.run_in_executor(self._bulk, model.infer, observations, masks)
        finally:
            self._bulk_queue -= 1
