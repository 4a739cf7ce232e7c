"""What every protocol shares: the models, the limits, the streams, metrics, log and recorder."""

import asyncio
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import TYPE_CHECKING, Any

import grpc

from bdq.errors import Error, LimitError, UnavailableError
from bdq.protos.policy_pb2 import ActRequest
from bdq.serve.model import Inference, Inputs, Model
from bdq.serve.wire import code_of

from .budget import ByteBudget
from .incidents import Incidents
from .metrics import Metrics
from .models import ModelRepository
from .scheduler import Scheduler
from .settings import ServerSettings

if TYPE_CHECKING:
    from .recorder import Recorder

Answer = Callable[[bytes], Awaitable[bytes]]  # from a serialised request to its serialised reply
STATUSES = {status.value[0]: status for status in grpc.StatusCode}


class Engine:
    def __init__(self, settings: ServerSettings, metrics: Metrics) -> None:
        self.settings = settings
        self.metrics = metrics
        self.repository = ModelRepository(settings.models, self._reloaded)
        if settings.contract:
            self.repository.require(settings.contract)
        for name, model in self.repository.models.items():
            metrics.serving(name, model.digest)
        self.incidents = Incidents(self.repository.models)
        self.budget = ByteBudget(settings.max_bytes_in_flight)
        self.recorder: Recorder | None = None
        self.draining = False
        self._scheduler = Scheduler()
        self._streams: set[asyncio.Task] = set()
        self._between_steps: set[asyncio.Task] = set()

    async def infer(
        self,
        name: str,
        model: Model,
        inputs: Inputs,
        via: str,
        request: ActRequest,
        indices: bool = False,
    ) -> Inference:
        """`request` is read only for what a recording holds beside the arrays."""
        start = perf_counter()
        result = await self._scheduler.infer(model, inputs, indices)
        unfamiliar = len(result[1])
        self.metrics.answered(name, via, perf_counter() - start, len(inputs[0]), unfamiliar)
        if unfamiliar:
            self.incidents.unfamiliar(name, unfamiliar, result[2])
        if self.recorder:
            self.recorder.add(name, model, request, inputs, result[0][0])
        return result

    def refusal(self, error: Exception, via: str) -> tuple[grpc.StatusCode, str]:
        """Count a failure, and return the client's status and message, which has no traceback."""
        if not isinstance(error, Error):
            self.incidents.failed(error)
            error = Error("the server failed; its log has the cause")
        # Its frames hold the request, and a cycle through a future would keep that in memory.
        error.__traceback__ = None
        code = STATUSES[code_of(error)]
        self.metrics.refused(via, code.name)
        if not (self.draining and isinstance(error, UnavailableError)):  # a clean stop is no fault
            self.incidents.refused(via, code.name, str(error))
        return code, str(error)

    async def serve_stream(
        self,
        read: Callable[[], Awaitable[Any]],
        answer: Answer,
        write: Callable[[bytes], Awaitable[None]],
    ) -> None:
        """Admit one stream, and answer its requests in order until `read` gives no more bytes."""
        if len(self._streams) >= self.settings.max_streams:
            raise LimitError(f"the server is full: it has {len(self._streams)} streams open")
        task = asyncio.current_task()
        assert task is not None
        self._streams.add(task)
        self.metrics.streams(len(self._streams))
        try:
            while not self.draining:
                self._between_steps.add(task)
                message = await read()
                self._between_steps.discard(task)
                if not isinstance(message, bytes):
                    return
                message = await answer(message)  # one name, so that the request is freed here
                self.budget.release()
                await write(message)
                del message
        except asyncio.CancelledError:
            if not self.draining:
                raise
        finally:
            self.budget.release()
            self._between_steps.discard(task)
            self._streams.discard(task)
            self.metrics.streams(len(self._streams))
        raise UnavailableError("the server is shutting down")

    def drain(self) -> None:
        """End each stream between two steps."""
        self.draining = True
        for task in self._between_steps:
            task.cancel()

    def _reloaded(self, name: str, result: str) -> None:
        self.metrics.serving(name, self.repository.models[name].digest)
        self.metrics.reloaded(name, result)
