"""The server's end of the direct lane: only framing, around the handler that gRPC uses."""

import asyncio
import socket
from functools import partial

from bdq.errors import Error
from bdq.serve.wire import FRAME_HEADER, check_limit, frame

from .engine import Engine
from .service import PolicyService

# A frozen peer looks like an idle one here, so both are dropped after one to two of these.
# The client reconnects within its next step.
IDLE_SECONDS = 5.0
READ_BUFFER_BYTES = 2**20


class LaneServer:
    def __init__(self, engine: Engine, service: PolicyService) -> None:
        self._engine = engine
        self._service = service
        self._active: dict[asyncio.StreamWriter, bool] = {}  # whether it stepped since last seen

    async def serve(self, listener: socket.socket) -> None:
        """Accept connections and drop idle ones, until cancelled."""
        server = await asyncio.start_unix_server(
            self._serve_connection, sock=listener, limit=READ_BUFFER_BYTES, backlog=socket.SOMAXCONN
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
        async def read() -> bytes:
            (size,) = FRAME_HEADER.unpack(await reader.readexactly(FRAME_HEADER.size))
            check_limit(size, self._engine.settings.max_message_bytes, "bytes")
            return await reader.readexactly(size)

        async def write(reply: bytes) -> None:
            if writer.is_closing():
                raise ConnectionResetError
            self._active[writer] = True
            writer.write(frame(reply))
            await writer.drain()

        self._active[writer] = True
        try:
            await self._engine.serve_stream(read, partial(self._service.step, "lane"), write)
        except Error as error:
            if not (self._engine.draining or writer.is_closing()):
                writer.write(frame(self._service.refuse(error, "lane")))
        except (asyncio.IncompleteReadError, OSError):
            pass  # the peer hung up
        finally:
            del self._active[writer]
            writer.close()
