"""What every protocol shares: the models, the limits, the open streams and the metrics."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Any, TypeVar

import grpc
import numpy as np
from google.protobuf.message import DecodeError, Message

from bdq.errors import Error, InputError, LimitError, UnavailableError
from bdq.serve.model import Model
from bdq.serve.wire import code_of

from .metrics import Metrics
from .models import ModelRepository
from .settings import ServerSettings

log = logging.getLogger(__name__)
M = TypeVar("M", bound=Message)
Answer = Callable[[bytes], Awaitable[bytes]]

# A batch of more rows runs on a thread, so that it holds up no control loop. Below this the
# hand-off would cost a large part of the work.
BULK_ROWS = 256
MAX_BULK_QUEUE = 32
STATUSES = {status.value[0]: status for status in grpc.StatusCode}


class Engine:
    def __init__(self, settings: ServerSettings, metrics: Metrics) -> None:
        self.settings = settings
        self.metrics = metrics
        self.repository = ModelRepository(settings.models, metrics.reloaded)
        self.draining = False
        self._streams: set[asyncio.Task] = set()
        self._between_steps: set[asyncio.Task] = set()
        self._bulk = ThreadPoolExecutor(1, "bdq-bulk")
        self._bulk_queue = 0

    async def infer(
        self, name: str, model: Model, observations: np.ndarray, masks: np.ndarray | None, via: str
    ) -> tuple[list[np.ndarray], list[int]]:
        start = perf_counter()
        if len(observations) <= BULK_ROWS:
            result = model.infer(observations, masks)
        elif self._bulk_queue >= MAX_BULK_QUEUE:
            raise LimitError(f"the server is busy: {MAX_BULK_QUEUE} large batches are waiting")
        else:
            self._bulk_queue += 1
            try:
                result = await asyncio.wrap_future(
                    self._bulk.submit(model.infer, observations, masks)
                )
            finally:
                self._bulk_queue -= 1
        self.metrics.answered(name, via, perf_counter() - start, len(observations), len(result[1]))
        return result

    def refusal(self, error: Exception, via: str) -> tuple[grpc.StatusCode, str]:
        """Count a failure, and give what the client is told of it: never a traceback."""
        if not isinstance(error, Error):
            log.error("a request failed", exc_info=error)
            error = Error("the server failed; its log has the cause")
        code = STATUSES[code_of(error)]
        self.metrics.refused(via, code.name)
        return code, str(error)

    async def serve_stream(
        self,
        read: Callable[[], Awaitable[Any]],
        answer: Answer,
        write: Callable[[bytes], Awaitable[None]],
    ) -> None:
        """Admit one stream, and answer its requests in turn until `read` gives no more bytes."""
        if len(self._streams) >= self.settings.max_streams:
            raise LimitError(f"the server is full: it has {len(self._streams)} streams open")
        task = asyncio.current_task()
        assert task is not None
        self._streams.add(task)
        self.metrics.streams(len(self._streams))
        try:
            while not self.draining:
                self._between_steps.add(task)
                request = await read()
                self._between_steps.discard(task)
                if not isinstance(request, bytes):
                    return
                await write(await answer(request))
        except asyncio.CancelledError:
            if not self.draining:
                raise
        finally:
            self._between_steps.discard(task)
            self._streams.discard(task)
            self.metrics.streams(len(self._streams))
        raise UnavailableError("the server is shutting down")

    def drain(self) -> None:
        """End each stream between two steps."""
        self.draining = True
        for task in self._between_steps:
            task.cancel()

    async def drained(self, timeout: float) -> None:
        if self._streams:
            await asyncio.wait(self._streams, timeout=timeout)

    def unary(self, answer: Answer, via: str) -> grpc.RpcMethodHandler:
        """A gRPC method whose refusals are the call's status."""

        async def handle(request: bytes, context: grpc.aio.ServicerContext) -> bytes:
            try:
                return await answer(request)
            except Exception as error:
                await context.abort(*self.refusal(error, via))

        return grpc.unary_unary_rpc_method_handler(handle)

    def streaming(self, answer: Answer, via: str) -> grpc.RpcMethodHandler:
        """A two-way gRPC method. `answer` puts a request's refusal in its reply."""

        async def handle(_: Any, context: grpc.aio.ServicerContext) -> None:
            try:
                await self.serve_stream(context.read, answer, context.write)
            except Error as error:
                await context.abort(*self.refusal(error, via))

        return grpc.stream_stream_rpc_method_handler(handle)


def parse(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InputError(f"the message is not a valid {kind.DESCRIPTOR.name}") from None


def read_rows(name: str, typed: Any, raw: bytes, dtype: np.dtype, shape: tuple) -> np.ndarray:
    """A tensor that came either as a repeated field or as little-endian bytes."""
    if raw and typed:
        raise InputError(f"the {name} came both as numbers and as raw bytes")
    if len(raw) % dtype.itemsize:
        raise InputError(f"the raw {name} has {len(raw)} bytes, which is not whole {dtype} values")
    values = np.array(typed) if typed else np.frombuffer(raw, dtype)
    if dtype.itemsize == 1:  # a flag or a pixel, which a cast must not wrap or round
        most = 1 if dtype.kind == "b" else 255
        numbers = values if typed else values.view(np.uint8)
        if (typed or most == 1) and not np.isin(numbers, np.arange(most + 1)).all():
            raise InputError(f"the {name} must hold whole numbers from 0 to {most}")
    try:
        return values.astype(dtype, copy=False).reshape(shape)
    except ValueError:
        raise InputError(
            f"the {name} has {values.size} values, expected {' x '.join(map(str, shape))}"
        ) from None
