"""Where a request's inference runs, chosen by how long it is expected to take."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from bdq.errors import LimitError
from bdq.serve.model import Inference, Inputs, Model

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

    async def infer(self, model: Model, inputs: Inputs, indices: bool = False) -> Inference:
        rows = len(inputs[0])
        cost = rows * model.seconds_per_row
        if cost <= INLINE_SECONDS:
            return model.infer(*inputs, indices)
        loop = asyncio.get_running_loop()
        if cost <= BULK_SECONDS or rows == 1:
            return await loop.run_in_executor(self._steps, model.infer, *inputs, indices)
        if self._bulk_queue >= MAX_BULK_QUEUE:
            raise LimitError(f"the server is busy: {MAX_BULK_QUEUE} large batches are waiting")
        self._bulk_queue += 1
        try:
            return await loop.run_in_executor(self._bulk, model.infer, *inputs, indices)
        finally:
            self._bulk_queue -= 1
