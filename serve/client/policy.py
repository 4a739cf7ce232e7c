"""The control-loop client: one persistent stream, and a deadline on every step."""

import json
import os
import re
import threading
import weakref
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

import numpy as np

from bdq.actor import FLOAT32, Actor, Feedback, StepInfo
from bdq.errors import ConfigError, DeadlineError, Error, InputError, LimitError, UnavailableError
from bdq.protos.policy_pb2 import ActReply, ActRequest, SpecReply
from bdq.serve.wire import check_digest, check_limit, error_of
from bdq.spec import Spec

from .dialer import Dialer, File
from .encoding import encode_request
from .episodes import EpisodeTracker
from .fallback import Fallback
from .sockets import check_timeout
from .transport import Transport

KEEPALIVE_SECONDS = 1.0
DIGEST = "[0-9a-f]{64}"


def connect(
    address: str,
    timeout: float = 1.0,
    *,
    model: str = "",
    digest: str | None = None,
    fallback: Any = None,
    connect_timeout: float = 5.0,
    lane: bool = True,
    ca: File | None = None,
    cert: File | None = None,
    key: File | None = None,
) -> Client:
    """Connect to `bdq serve`.

    Args:
        address: `HOST:PORT`, `unix:/path`, another gRPC target such as `dns:///HOST:PORT`, or a
            URL. `https://HOST` uses TLS, with the system's root certificates unless `ca` is given.
        timeout: seconds that each step may take.
        model: the model's name, if the server has several.
        digest: take actions only from the model file with this digest, as `bdq inspect` shows it.
            Any other raises a ContractError, now or at a later step.
        fallback: what `act` returns when a step gets no action in time: an action, or a function
            from the observation to one. Without it a miss raises.
        connect_timeout: seconds to wait for the server to come up.
        lane: step through the server's direct lane where it has one.
        ca: a PEM file of the authority that signed the server's certificate; switches TLS on.
        cert, key: PEM files of this client, for mutual TLS.
    """
    check_timeout("timeout", timeout)
    if digest is not None and not (isinstance(digest, str) and re.fullmatch(DIGEST, digest)):
        raise ConfigError(f"digest must be the 64 characters that `bdq inspect` shows: {digest!r}")
    transport = Transport(Dialer(address, ca, cert, key), model, lane)
    try:
        spec_reply = transport.connect(check_timeout("connect_timeout", connect_timeout))
        return Client(transport, spec_reply, model, digest, timeout, fallback)
    except BaseException:
        transport.close()
        raise


class Client(Actor):
    """A served policy. Threads may share it, and their steps then run one at a time.

    It holds the policy's state, and moves that on only with an action that it returns.
    """

    def __init__(
        self,
        transport: Transport,
        spec_reply: SpecReply,
        model: str,
        pinned: str | None,
        timeout: float,
        fallback: Any,
    ) -> None:
        if pinned:
            check_digest(spec_reply.model, spec_reply.digest, pinned)
        self.address = transport.address
        self.timeout = timeout
        self.model = model
        self.digest = spec_reply.digest  # of the model that answered last
        self.spec = Spec.from_dict(json.loads(spec_reply.spec_json))
        self._transport = transport
        self._name, self._pinned = spec_reply.model, pinned
        common = ActRequest(model=model, contract=spec_reply.contract, digest=pinned)
        self._episodes = EpisodeTracker(common)
        self._max_rows, self._max_bytes = spec_reply.max_batch, spec_reply.max_message_bytes
        self._fallback = None if fallback is None else Fallback(fallback, self.spec)
        self._sequence = 0
        self._pid = os.getpid()
        # A signal handler runs on the thread that it interrupts, so the lock is reentrant, and
        # `_in_step` tells the handler that it has interrupted a step.
        self._lock = threading.RLock()
        self._in_step = self._closed = False
        stop: SimpleQueue[None] = SimpleQueue()  # unlike an Event, it is safe in a signal handler
        self._stop_keepalive = weakref.finalize(self, stop.put, None)
        arguments = transport, self._lock, stop
        threading.Thread(None, _keep_alive, "bdq-keepalive", arguments, daemon=True).start()

    @property
    def timeout(self) -> float:
        """The seconds that each step may take."""
        return self._timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self._timeout = check_timeout("timeout", seconds)

    def reset(self, action: Any = None, rows: Any = None) -> None:
        super().reset(action, rows)
        self._episodes.reset(rows)

    def act(
        self, observation: Any, mask: Any = None, *, reward: Any = None, terminated: Any = None
    ) -> Any:
        try:
            return Actor.act(self, observation, mask, reward=reward, terminated=terminated)
        except (UnavailableError, LimitError) as miss:
            self._episodes.missed()
            if self._fallback is None:
                raise
            action = self._fallback.action(observation, mask, miss)
        if (state := self.state_for(1)) is not None:
            self.advance(state, self._fallback.next_state(observation, action, state))
        self.last = StepInfo(fallback=True)
        return action

    def act_rows(
        self, observations: np.ndarray, masks: np.ndarray | None, feedback: Feedback | None = None
    ) -> np.ndarray:
        timeout = self._timeout
        deadline = monotonic() + timeout
        if os.getpid() != self._pid:
            raise Error("a connection does not survive a fork: call bdq.connect in this process")
        check_limit(len(observations), self._max_rows, "rows")
        # The state is read before the lock is taken, so that `advance` notices a second thread.
        state = self.state_for(len(observations)) if self.spec.state else None
        # Ctrl-C can be raised just as `acquire` returns, so that call is inside the `try`.
        try:
            if not self._lock.acquire(timeout=timeout) or self._in_step:
                self.misses += 1
                raise DeadlineError(f"another step held the connection for all of {timeout:g} s")
            try:
                self._in_step = True
                if self._closed:
                    raise Error("the connection is closed")
                return self._step(observations, masks, state, feedback, deadline)
            finally:
                self._in_step = False
        finally:
            try:  # noqa: SIM105 (Ctrl-C could be raised inside `suppress`, before the release)
                self._lock.release()
            except RuntimeError:
                pass  # this thread never got it

    act_rows_with_feedback = act_rows

    def close(self) -> None:
        """Close the connection. A signal handler may call this, even in the middle of a step."""
        if os.getpid() != self._pid:
            return  # in a forked child, the lock may be held for ever
        self._closed = True
        self._stop_keepalive()  # that thread closes the connection after an interrupted step
        with self._lock:
            if not self._in_step:
                self._transport.close()

    def _step(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None,
        state: np.ndarray | None,
        feedback: Feedback | None,
        deadline: float,
    ) -> np.ndarray:
        self._sequence = sequence = self._sequence + 1
        header = self._episodes.header(sequence, len(observations))
        message = encode_request(header, sequence, observations, masks, state, feedback)
        check_limit(len(message), self._max_bytes, "bytes")
        try:
            reply = self._transport.exchange(message, deadline)
            actions = self._actions_of(reply, len(observations))
            if state is not None and len(next_state := reply.raw_next_state) != state.nbytes:
                raise UnavailableError(f"the reply from {self.address} has no state that fits")
        except InputError:
            raise  # the server answered this very request, so the stream is still usable
        except TimeoutError as error:
            self.misses += 1
            cause = f" ({error})" if str(error) else ""
            raise DeadlineError(
                f"no action from {self.address} within {self._timeout:g} s{cause}"
            ) from None
        except Error as error:
            self._transport.abandon()
            self.misses += isinstance(error, UnavailableError | LimitError)
            raise
        except BaseException:  # Ctrl-C can leave a message half sent or half read
            self._transport.close()
            raise
        if state is not None:
            self.advance(state, np.ndarray(state.shape, FLOAT32, next_state))
        self._episodes.answered(sequence)
        self.digest, unfamiliar = reply.digest, reply.unfamiliar[:]
        names = reply.unfamiliar_names[:] if unfamiliar else []
        self.last = StepInfo(self.digest, unfamiliar, False, names)
        return actions

    def _actions_of(self, reply: ActReply, rows: int) -> np.ndarray:
        if reply.HasField("error"):
            raise error_of(reply.error.code, reply.error.message)
        if self._pinned:  # a server of bdq 0.1.0 ignores the request's digest
            check_digest(self._name, reply.digest, self._pinned)
        raw = reply.raw_action
        if reply.sequence != self._sequence:
            fault = f"answers step {reply.sequence}, not step {self._sequence}"
        elif len(raw) != 4 * rows * self.spec.action.size:
            fault = f"has {len(raw)} bytes of action for {rows} x {self.spec.action.size} values"
        else:
            actions = np.ndarray((rows, self.spec.action.size), FLOAT32, raw)
            if 0 not in np.isfinite(actions).tobytes():  # quicker than `all`
                return actions
            fault = "has an action that is not finite"
        raise UnavailableError(f"the reply from {self.address} {fault}")


def _keep_alive(transport: Transport, lock: threading.RLock, stop: SimpleQueue[None]) -> None:
    """Answer pings during pauses between steps, and close the connection when told to stop."""
    while True:
        try:
            stop.get(timeout=KEEPALIVE_SECONDS)
            break
        except Empty:
            if transport.grpc.idle_for() > KEEPALIVE_SECONDS / 2 and lock.acquire(blocking=False):
                try:
                    transport.grpc.keepalive()
                finally:
                    lock.release()
    with lock:
        transport.close()
