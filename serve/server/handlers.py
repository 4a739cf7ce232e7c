"""gRPC method handlers around functions from request bytes to reply bytes."""

import asyncio
import math
from typing import Any

import grpc

from bdq.errors import Error, InputError, LimitError
from bdq.serve.wire import SIZE_METADATA, check_limit

from .engine import Answer, Engine

UPLOAD_SECONDS = 30.0  # for a unary call's request to arrive, since others may be waiting for it


class Handlers:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._inference_calls = 0
        # grpcio shows a request only once all of it is in memory. So requests of unknown size are
        # read a few at a time, and HTTP/2 flow control leaves the others with their senders.
        settings = engine.settings
        self._reading = asyncio.Semaphore(
            math.ceil(settings.max_bytes_in_flight / settings.max_message_bytes)
        )

    def unary(self, answer: Answer, via: str) -> grpc.RpcMethodHandler:
        """A unary method with small requests. A refusal is the call's status."""

        async def handle(request: bytes, context: grpc.aio.ServicerContext) -> bytes:
            try:
                return await answer(request)
            except Exception as error:
                await context.abort(*self._engine.refusal(error, via))

        return grpc.unary_unary_rpc_method_handler(handle)

    def unary_inference(self, answer: Answer, via: str) -> grpc.RpcMethodHandler:
        """A unary method whose requests can be large. A refusal is the call's status.

        On the wire it is a client stream of one message, and as that it can choose when to read.
        """

        async def handle(_: Any, context: grpc.aio.ServicerContext) -> bytes:
            self._inference_calls += 1
            try:
                return await answer(await self._admit(context))
            except Exception as error:
                refusal = self._engine.refusal(error, via)
            finally:
                self._inference_calls -= 1
                self._engine.budget.release()
            await context.abort(*refusal)

        return grpc.stream_unary_rpc_method_handler(handle)

    def streaming(self, answer: Answer, via: str) -> grpc.RpcMethodHandler:
        """A bidirectional streaming method. `answer` puts a request's refusal in its reply."""

        async def handle(_: Any, context: grpc.aio.ServicerContext) -> None:
            try:
                await self._engine.serve_stream(context.read, answer, context.write)
            except Error as error:
                await context.abort(*self._engine.refusal(error, via))

        return grpc.stream_stream_rpc_method_handler(handle)

    async def _admit(self, context: grpc.aio.ServicerContext) -> bytes:
        """Read a unary call's request when there is room for it."""
        settings = self._engine.settings
        if self._inference_calls > settings.max_streams:
            raise LimitError(f"the server is full: it has {settings.max_streams} unary calls open")
        declared = str(dict(context.invocation_metadata() or ()).get(SIZE_METADATA))
        if declared.isdecimal():
            check_limit(int(declared), settings.max_message_bytes, "bytes")
            self._engine.budget.reserve(int(declared))
            return await _read(context)
        async with self._reading:
            request = await _read(context)
        self._engine.budget.reserve(len(request))  # before parsing makes another copy
        return request


async def _read(context: grpc.aio.ServicerContext) -> bytes:
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            request = await context.read()
    except TimeoutError:
        raise LimitError(f"the request did not arrive within {UPLOAD_SECONDS:g} s") from None
    if not isinstance(request, bytes):
        raise InputError("the call ended with no request")
    return request
