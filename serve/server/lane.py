"""The server's end of the direct lane: length-prefixed messages, for the handler that gRPC uses."""

import asyncio
import socket
from contextlib import suppress
from functools import partial

from bdq.errors import Error
from bdq.serve.wire import FRAME_HEADER, check_limit, frame

from .budget import SMALL_REQUEST_BYTES
from .engine import Engine
from .service import PolicyService

# The lane has no pings, so a frozen client looks like an idle one. Both are dropped after one to
# two of these periods, and an idle client reconnects within its next step.
IDLE_SECONDS = 5.0


class LaneServer:
    def __init__(self, engine: Engine, service: PolicyService) -> None:
        self._engine = engine
        self._service = service
        # For each connection: whether it has had a reply since the last check.
        self._active: dict[asyncio.StreamWriter, bool] = {}

    async def serve(self, listener: socket.socket) -> None:
        """Accept connections and drop idle ones, until cancelled."""
        server = await asyncio.start_unix_server(
            self._serve_connection,
            sock=listener,
            limit=SMALL_REQUEST_BYTES,
            backlog=socket.SOMAXCONN,
        )
        try:
            while True:
                await asyncio.sleep(IDLE_SECONDS)
                for writer, active in self._active.items():
                    self._active[writer] = False
                    if not active:
                        writer.transport.abort()
        finally:
            server.close()

    async def _serve_connection(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        max_bytes = self._engine.settings.max_message_bytes

        async def read() -> bytes:
            (size,) = FRAME_HEADER.unpack(await reader.readexactly(FRAME_HEADER.size))
            check_limit(size, max_bytes, "bytes")
            self._engine.budget.reserve(size)
            request = await reader.readexactly(size)
            del self._active[writer]  # a client that waits for its reply is not idle
            return request

        async def write(reply: bytes) -> None:
            if writer.is_closing():
                raise ConnectionResetError
            self._active[writer] = True
            writer.write(frame(reply))
            if writer.transport.get_write_buffer_size():
                await writer.drain()

        self._active[writer] = True
        try:
            await self._engine.serve_stream(read, partial(self._service.step, "lane"), write)
        except Error as error:
            if not (self._engine.draining or writer.is_closing()):
                writer.write(frame(self._service.refuse(error, "lane")))
        except asyncio.IncompleteReadError, OSError:
            pass  # the peer hung up
        finally:
            self._active[writer] = True  # a peer that never takes the last reply becomes idle
            writer.close()
            with suppress(OSError):  # asyncio would log one that nobody had waited for
                await writer.wait_closed()
            del self._active[writer]
