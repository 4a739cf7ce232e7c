"""The control-loop client: one persistent stream, and a deadline on every step."""

import json
import math
import os
import threading
import weakref
from time import monotonic, sleep
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from bdq.actor import Actor, StepInfo
from bdq.errors import ConfigError, DeadlineError, Error, InputError, LimitError, UnavailableError
from bdq.protos.policy_pb2 import ActReply, ActRequest, SpecReply, SpecRequest
from bdq.serve.wire import check_limit, error_of
from bdq.spec import Spec

from .grpc import GrpcConnection
from .lane import Lane
from .sockets import Dialer, File

ACT_STREAM, GET_SPEC = "/bdq.v1.Policy/ActStream", "/bdq.v1.Policy/GetSpec"
RETRY_SECONDS = 0.01  # between attempts to reach a server that is away
KEEPALIVE_SECONDS = 1.0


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
    dialer = Dialer(address.removeprefix("grpc://"), ca, cert, key)
    connection = GrpcConnection(dialer)
    try:
        spec_reply = _get_spec(connection, dialer.address, model, connect_timeout)
        return Client(dialer, connection, spec_reply, model, timeout, fallback, lane)
    except BaseException:
        connection.close()
        raise


def _get_spec(connection: GrpcConnection, address: str, model: str, patience: float) -> SpecReply:
    deadline, cause = monotonic() + patience, "no answer"
    request = SpecRequest(model=model).SerializeToString()
    while monotonic() < deadline:
        try:
            return SpecReply.FromString(connection.call(GET_SPEC, request, deadline))
        except OSError as error:
            cause = str(error) or cause
            sleep(RETRY_SECONDS)
    raise UnavailableError(f"cannot connect to {address}: {cause}")


class Client(Actor):
    """A served policy. Threads may share it, and then take turns."""

    def __init__(
        self,
        dialer: Dialer,
        connection: GrpcConnection,
        spec_reply: SpecReply,
        model: str,
        timeout: float,
        fallback: Any,
        lane: bool,
    ) -> None:
        self.address = dialer.address
        self.timeout = timeout
        self.model = model
        self.digest = spec_reply.digest  # of the model that answered last
        self.spec = Spec.from_dict(json.loads(spec_reply.spec_json))
        self._spec_reply = spec_reply
        self._fallback = fallback
        if fallback is not None and not callable(fallback):
            row = self._inside_space(fallback).copy()
            self._fallback = lambda _: self.spec.action.unflatten(row)
        self._sequence = 0
        self._lock = threading.Lock()
        self._pid = os.getpid()
        self._grpc = connection
        self._lane = None
        if lane and dialer.path and spec_reply.lane:
            self._lane = Lane(dialer.path.with_name(spec_reply.lane))
        if not self._on_lane():  # now, so that the first step does not pay for it
            connection.open(ACT_STREAM, monotonic() + timeout)
            connection.keepalive()
        self._closed = threading.Event()
        weakref.finalize(self, self._closed.set)
        arguments = connection, self._lock, self._closed
        threading.Thread(
            target=_keep_alive, args=arguments, name="bdq-keepalive", daemon=True
        ).start()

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
        check_limit(len(observations), self._spec_reply.max_batch, "rows")
        if not self._lock.acquire(timeout=self.timeout):
            self.misses += 1
            raise DeadlineError(f"another thread held the connection for {self.timeout:g} s")
        try:
            if self._closed.is_set():
                raise Error("the connection is closed")
            return self._step(observations, masks, deadline)
        finally:
            self._lock.release()

    def close(self) -> None:
        if os.getpid() == self._pid:  # in a forked child, the lock may be held for ever
            with self._lock:
                self._closed.set()
                self._drop()
                self._grpc.close()

    def _step(
        self, observations: np.ndarray, masks: np.ndarray | None, deadline: float
    ) -> np.ndarray:
        self._sequence += 1
        message = ActRequest(
            sequence=self._sequence,
            model=self.model,
            contract=self._spec_reply.contract,
            batch=len(observations),
            raw_observation=observations.tobytes(),
            raw_mask=None if masks is None else masks.tobytes(),
        ).SerializeToString()
        check_limit(len(message), self._spec_reply.max_message_bytes, "bytes")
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
            raise
        self.digest = reply.digest
        self.last = StepInfo(self.digest, list(reply.unfamiliar))
        return actions

    def _exchange(self, message: bytes, deadline: float) -> ActReply:
        """One reply in time. A lost connection is made again: asking twice does no harm."""
        lost = ""
        while monotonic() < deadline:
            try:
                if self._lane and self._on_lane():
                    answer = self._lane.exchange(message, deadline)
                else:
                    answer = self._grpc.exchange(ACT_STREAM, message, deadline)
                reply = ActReply.FromString(answer)
            except TimeoutError:
                break
            except (OSError, DecodeError) as error:
                self._drop()
                if lost:  # twice in one step: do not spin against a server that is going down
                    sleep(min(RETRY_SECONDS, max(0, deadline - monotonic())))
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
        inside = (low <= row) & (row <= high) & ~(layout.whole & (row != row.round()))
        if not inside.all():
            label = layout.label(int(inside.argmin()))
            raise ConfigError(f"the fallback does not fit: {label} is outside the action space")
        return row

    def _on_lane(self) -> bool:
        """The lane is taken whenever it is there, and gRPC whenever it is not."""
        if self._lane and self._lane.open():
            self._grpc.close()
            return True
        return False

    def _drop(self) -> None:
        self._grpc.cancel()
        if self._lane:
            self._lane.close()


def _keep_alive(connection: GrpcConnection, turn: threading.Lock, closed: threading.Event) -> None:
    """Keep the connection alive through pauses between steps."""
    while not closed.wait(KEEPALIVE_SECONDS):
        if connection.idle_for() > KEEPALIVE_SECONDS / 2 and turn.acquire(blocking=False):
            connection.keepalive()
            turn.release()
    connection.close()
