"""Getting a request to the server and its reply back: choosing the lane or gRPC, and retrying."""

import os
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, sleep

from google.protobuf.message import DecodeError

from bdq.errors import Error, UnavailableError
from bdq.protos.policy_pb2 import ActReply, ActRequest, SpecReply, SpecRequest
from bdq.serve.wire import error_of

from .dialer import Dialer
from .grpc import GrpcConnection
from .lane import Lane
from .sockets import time_left

ACT, ACT_STREAM = "/bdq.v1.Policy/Act", "/bdq.v1.Policy/ActStream"
GET_SPEC = "/bdq.v1.Policy/GetSpec"
IDENTIFY = ActRequest(identify=True).SerializeToString()
# A larger request is a unary call, which declares its size, so a busy server can refuse it unread.
MAX_STREAMED_BYTES = 2**20
RETRY_SECONDS = 0.01  # between attempts to reach a server that is away


class Transport:
    """The connection to one server. Only one thread may use it at a time."""

    def __init__(self, dialer: Dialer, model: str, use_lane: bool) -> None:
        self.address = dialer.address
        self.grpc = GrpcConnection(dialer)
        self._spec_request = SpecRequest(model=model).SerializeToString()
        self._socket_path = dialer.target.unix if use_lane else None
        self._server = SpecReply()  # the latest answer to GetSpec, which names the server's lane
        self._lane: Lane | None = None
        self._chose_grpc = False

    def connect(self, timeout: float) -> SpecReply:
        """Wait for the server to come up, and return its description of the model."""
        deadline = monotonic() + timeout
        try:
            spec_reply = self._retry(self._get_spec, deadline)
        except TimeoutError as error:
            cause = str(error) or "no answer"
            raise UnavailableError(f"cannot connect to {self.address}: {cause}") from None
        # Get ready now, so that the first step is quick. If this fails, that step says why.
        with suppress(OSError, Error, DecodeError):
            if not (self._socket_path and self._open_lane(deadline)):
                self._chose_grpc = True
                self.grpc.open(ACT_STREAM, deadline)
                self.grpc.keepalive()
        return spec_reply

    def exchange(self, message: bytes, deadline: float) -> ActReply:
        """The reply, or a TimeoutError if it is late. Sending a request twice does no harm."""
        reply = self._retry(self._exchange_once, deadline, message)
        time_left(deadline)
        return reply

    def abandon(self) -> None:
        """Give up any reply that is still to come, so that no later step can receive it."""
        lane, self._lane = self._lane, None
        if lane:
            lane.close()
        self.grpc.cancel()

    def close(self) -> None:
        self.grpc.close()
        self.abandon()

    def _retry[T](self, attempt: Callable[..., T], deadline: float, *arguments: bytes) -> T:
        """Reconnect until `attempt` succeeds, or raise a TimeoutError with the latest cause."""
        cause = ""
        while monotonic() < deadline:
            try:
                return attempt(deadline, *arguments)
            except TimeoutError:
                self.abandon()
            except (OSError, DecodeError) as error:
                self.abandon()
                if cause:  # the first retry is immediate, and later ones must not spin
                    sleep(min(RETRY_SECONDS, max(0, deadline - monotonic())))
                cause = str(error)
        raise TimeoutError(cause)

    def _get_spec(self, deadline: float) -> SpecReply:
        self._server = SpecReply.FromString(self.grpc.call(GET_SPEC, self._spec_request, deadline))
        return self._server

    def _exchange_once(self, deadline: float, message: bytes) -> ActReply:
        if not self._lane and self._socket_path:
            self._choose(deadline)
        if self._lane:
            reply = self._lane.exchange(message, deadline)
        elif len(message) <= MAX_STREAMED_BYTES:
            reply = self.grpc.exchange(ACT_STREAM, message, deadline)
        else:
            reply = self.grpc.call(ACT, message, deadline)
        return ActReply.FromString(reply)

    def _choose(self, deadline: float) -> None:
        """Take the lane if the server has one. A choice of gRPC lasts as long as its connection."""
        if self._chose_grpc and self.grpc.is_connected:
            return
        self._chose_grpc = False
        if not self._open_lane(deadline):
            self._get_spec(deadline)  # the server may have restarted, which changes its id
            self._chose_grpc = not self._open_lane(deadline)

    def _open_lane(self, deadline: float) -> bool:
        """Connect to the lane, if it proves that it belongs to the server that GetSpec reached."""
        path = self._socket_path
        if not (path and self._server.lane and self._server.server_id):
            return False
        folder = os.path.dirname(os.path.realpath(path) if os.path.islink(path) else path)
        try:
            lane = Lane(os.path.join(folder, os.path.basename(self._server.lane)))
            reply = ActReply.FromString(lane.exchange(IDENTIFY, deadline))
        except TimeoutError:
            raise
        except OSError, DecodeError:
            return False
        if reply.server_id != self._server.server_id:
            return False
        if reply.HasField("error"):
            raise error_of(reply.error.code, reply.error.message)
        self.grpc.close()
        self._lane = lane
        return True
