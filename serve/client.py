"""The control-loop client: one persistent stream, and a deadline on every step."""

import json
import math
import os
import threading
import weakref
from time import monotonic, sleep
from typing import Any

import grpc
import numpy as np
from google.protobuf.message import DecodeError

from bdq.actor import Actor, StepInfo
from bdq.errors import ConfigError, DeadlineError, Error, InputError, LimitError, UnavailableError
from bdq.protos.policy_pb2 import ActReply, ActRequest, SpecReply, SpecRequest
from bdq.protos.policy_pb2_grpc import PolicyStub
from bdq.spec import Spec

from .channel import File, open_channel, socket_path
from .transports import GrpcStream, Lane
from .wire import check_limit, error_of


def connect(
    address: str,
    timeout: float = 1.0,
    *,
    model: str = "",
    fallback: Any = None,
    connect_timeout: float = 5.0,
    lane: bool = True,
    ca: File | None = None,
    cert: File | None = None,
    key: File | None = None,
) -> "Client":
    """Connect to `bdq serve` at `HOST:PORT` or `unix:/path`.

    Args:
        timeout: seconds that each step may take.
        model: its name, if the server has several.
        fallback: what `act` returns when a step gets no action in time: an action, or a function
            from the observation to one. Without it a miss raises.
        connect_timeout: seconds to wait for the server to come up.
        lane: step through the server's direct lane where it has one.
        ca: a PEM file of the authority that signed the server's certificate; switches TLS on.
        cert, key: PEM files of this client, for mutual TLS.
    """
    if not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise ConfigError(f"timeout must be a positive number of seconds, not {timeout!r}")
    address = address.removeprefix("grpc://")
    channel = open_channel(address, ca, cert, key)
    try:
        described = _describe(channel, address, model, connect_timeout)
        return Client(address, channel, described, timeout, fallback, lane)
    except BaseException:
        channel.close()
        raise


def _describe(channel: grpc.Channel, address: str, model: str, patience: float) -> SpecReply:
    # Not wait_for_ready: its timeout hides why connecting failed, such as a bad certificate.
    deadline = monotonic() + patience
    while True:
        try:
            return PolicyStub(channel).GetSpec(SpecRequest(model=model), timeout=patience)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE or monotonic() > deadline:
                message = f"cannot connect to {address}: {error.details()}"
                raise error_of(error.code().value[0], message) from None
        sleep(0.02)


class Client(Actor):
    """A served policy. Threads may share it, and then take turns."""

    def __init__(
        self,
        address: str,
        channel: grpc.Channel,
        described: SpecReply,
        timeout: float,
        fallback: Any,
        lane: bool,
    ) -> None:
        self.address = address
        self.timeout = timeout
        self.model = described.model
        self.digest = described.digest  # of the model that answered last
        self.spec = Spec.from_dict(json.loads(described.spec_json))
        self._described = described
        self._fallback = fallback
        if fallback is not None and not callable(fallback):
            row = self._inside_space(fallback).copy()
            self._fallback = lambda _: self.spec.action.unflatten(row)
        self._sequence = 0
        self._turn = threading.Lock()
        self._pid = os.getpid()
        path = socket_path(address)
        self._lane = None
        if lane and path and described.lane and path.with_name(described.lane).exists():
            self._lane = Lane(path.absolute().with_name(described.lane))
        self._stream = GrpcStream(channel)
        self._release = weakref.finalize(
            self, _release, self._pid, channel, self._stream, self._lane
        )
        if not (self._lane and self._lane.open()):
            self._stream.open()  # now, so that the first step does not pay for it

    def act(self, observation: Any, mask: Any = None) -> Any:
        try:
            return super().act(observation, mask)
        except (UnavailableError, LimitError):
            if self._fallback is None:
                raise
        self.last = StepInfo(fallback=True)
        action = self._fallback(observation)
        self._inside_space(action)
        return action

    def act_rows(self, observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        deadline = monotonic() + self.timeout
        if os.getpid() != self._pid:
            raise Error("a connection does not survive a fork: call bdq.connect in this process")
        check_limit(len(observations), self._described.max_batch, "rows")
        if not self._turn.acquire(timeout=self.timeout):
            self.misses += 1
            raise DeadlineError(f"another thread held the connection for {self.timeout:g} s")
        try:
            if not self._release.alive:
                raise Error("the connection is closed")
            return self._step(observations, masks, deadline)
        finally:
            self._turn.release()

    def close(self) -> None:
        self._release()

    def _step(
        self, observations: np.ndarray, masks: np.ndarray | None, deadline: float
    ) -> np.ndarray:
        self._sequence += 1
        message = ActRequest(
            sequence=self._sequence,
            model=self.model,
            contract=self.spec.contract,
            batch=len(observations),
            raw_observation=observations.tobytes(),
            raw_mask=None if masks is None else masks.tobytes(),
        ).SerializeToString()
        check_limit(len(message), self._described.max_message_bytes, "bytes")
        try:
            reply = self._exchange(message, deadline)
            if reply.HasField("error"):
                raise error_of(reply.error.code, reply.error.message)
            actions = self._actions_of(reply, len(observations))
        except InputError:
            raise  # answered in turn, so the stream is still in step
        except BaseException as error:  # Ctrl-C too leaves a reply on its way
            self._drop()
            self.misses += isinstance(error, UnavailableError | LimitError)
            if not self._release.alive:
                raise Error("the connection is closed") from None
            raise
        self.digest = reply.digest
        self.last = StepInfo(self.digest, list(reply.unfamiliar))
        return actions

    def _exchange(self, message: bytes, deadline: float) -> ActReply:
        """One reply in time. A lost connection is made again: asking twice does no harm."""
        lost = ""
        while monotonic() < deadline:
            transport: Lane | GrpcStream = self._stream
            if self._lane and self._lane.open():
                self._stream.drop()
                transport = self._lane
            try:
                reply = ActReply.FromString(transport.exchange(message, deadline))
            except TimeoutError:
                break
            except (OSError, DecodeError) as error:
                self._drop()
                if lost:  # twice in one step: do not spin against a server that is going down
                    sleep(min(0.01, max(0, deadline - monotonic())))
                lost = f" ({error})"
            else:
                if monotonic() <= deadline:
                    return reply
        raise DeadlineError(f"no action from {self.address} within {self.timeout:g} s{lost}")

    def _actions_of(self, reply: ActReply, rows: int) -> np.ndarray:
        raw = reply.raw_action
        if reply.sequence != self._sequence:
            fault = f"answers step {reply.sequence}, not step {self._sequence}"
        elif len(raw) != 4 * rows * self.spec.action.size:
            fault = f"has {len(raw)} bytes of action for {rows} x {self.spec.action.size} values"
        else:
            actions = np.frombuffer(raw, "<f4").reshape(rows, -1)
            if np.count_nonzero(np.isfinite(actions)) == actions.size:
                return actions
            fault = "has an action that is not finite"
        raise UnavailableError(f"the reply from {self.address} {fault}")

    def _inside_space(self, action: Any) -> np.ndarray:
        layout = self.spec.action
        try:
            row = layout.flatten(action)
        except InputError as error:
            raise ConfigError(f"the fallback does not fit: {error}") from None
        low, high = (bound.astype(np.float32) for bound in self.spec.action_bounds)
        whole = np.repeat([f.whole for f in layout.fields], [f.size for f in layout.fields])
        inside = (low <= row) & (row <= high) & ~(whole & (row != row.round()))
        if not inside.all():
            label = layout.label(int(inside.argmin()))
            raise ConfigError(f"the fallback does not fit: {label} is outside the action space")
        return row

    def _drop(self) -> None:
        self._stream.drop()
        if self._lane:
            self._lane.drop()


def _release(pid: int, channel: grpc.Channel, stream: GrpcStream, lane: Lane | None) -> None:
    if os.getpid() == pid:  # in a forked child they are the parent's, and their threads are gone
        stream.close()
        if lane:
            lane.drop()
        channel.close()
