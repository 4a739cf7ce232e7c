"""Where a request's inference runs, chosen by how long it is expected to take."""

import asyncio
import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import monotonic

from bdq.errors import LimitError
from bdq.serve.model import Inference, Inputs, Model

# A request of one row, or of up to this cost, is taken for a control loop's step. While there are
# such steps, no batch holds the event loop or a core for longer than this at a time.
STEP_SECONDS = 2e-4
STEPPING_SECONDS = 1.0  # after the last one
# Otherwise a request of up to this cost runs on the event loop, because a hand-off to a thread
# would add much to its time.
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
        self._stepped_at = -math.inf

    async def infer(self, model: Model, inputs: Inputs, indices: bool = False) -> Inference:
        rows = len(inputs[0])
        cost = rows * model.seconds_per_row
        slice_rows = 0
        if rows == 1 or cost <= STEP_SECONDS:
            self._stepped_at = monotonic()
        elif monotonic() - self._stepped_at < STEPPING_SECONDS:
            slice_rows = math.ceil(STEP_SECONDS / model.seconds_per_row)
        if cost <= INLINE_SECONDS and not slice_rows:
            return model.infer(*inputs, indices)
        loop, work = asyncio.get_running_loop(), partial(model.infer, *inputs, indices, slice_rows)
        if cost <= BULK_SECONDS or rows == 1:
            return await loop.run_in_executor(self._steps, work)
        if self._bulk_queue >= MAX_BULK_QUEUE:
            raise LimitError(f"the server is busy: {MAX_BULK_QUEUE} large batches are waiting")
        self._bulk_queue += 1
        try:
            return await loop.run_in_executor(self._bulk, work)
        finally:
            self._bulk_queue -= 1
