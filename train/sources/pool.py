"""Workers that answer one message at a time, and are restarted if they crash or hang.

Jobs, messages and replies pass through here as pickles, so that a cluster's node can relay them
without importing torch.
"""

import logging
import pickle
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from time import monotonic
from typing import Any, NamedTuple, Protocol

from bdq.errors import Error, InputError, SimulatorError

from .processes import Host, Make, Process

log = logging.getLogger(__name__)
Interrupted = Callable[[], bool]
Answer = Callable[[Any, Interrupted], Any]

POLL_SECONDS = 0.05  # also between a worker's looks for a STOP
HEARTBEAT_SECONDS = 0.25
SECONDS_TO_STOP = 3.0  # for a worker to finish its step, once it is told to stop
MOST_RESTARTS = 5  # of one worker, unless it has worked well in between
REPLIES_TO_FORGIVE = 20  # one restart
# No pickle begins with one of these.
STOP, READY, ALIVE, FAILED = b"s", b"r", b"a", b"f"


class Job(Protocol):
    def open(self, make: Make, attempt: int) -> AbstractContextManager[Answer]:
        """Make the environments, in the worker. `attempt` counts its restarts."""


class Timeouts(NamedTuple):
    start: float  # seconds for a worker to make its environments
    step: float  # and between two signs of life after that


class Pool(Protocol):
    """Between `start` and `finish` the learner is free to run its updates."""

    restarts: int

    def wait_until_ready(self) -> None: ...
    def start(self, message: bytes) -> None: ...
    def finish(self, interrupted: Interrupted) -> list[bytes | None]:
        """Each job's reply, or None if its worker was lost or has not yet started again."""

    def close(self) -> None: ...


@dataclass
class _Worker:
    job: bytes
    process: Process
    heard_at: float
    attempt: int = 0
    strikes: float = 0.0
    ready: bool = False
    busy: bool = False
    reply: bytes | None = None


class LocalPool:
    def __init__(self, host: Host, jobs: list[bytes], timeouts: Timeouts, attempt: int = 0) -> None:
        self._host, self._timeouts, self.restarts = host, timeouts, 0
        self._workers = [
            _Worker(job, host.start(_Serve(job, attempt)), monotonic(), attempt) for job in jobs
        ]

    def wait_until_ready(self) -> None:
        while not all(worker.ready for worker in self._workers):
            self._listen()

    def start(self, message: bytes) -> None:
        for worker in self._workers:
            worker.reply, worker.busy = None, worker.ready
            if worker.busy:
                worker.heard_at = monotonic()
                _tell(worker, message)

    def finish(self, interrupted: Interrupted) -> list[bytes | None]:
        give_up_at = None
        self._listen()  # at least once, for workers that are starting
        while busy := [worker for worker in self._workers if worker.busy]:
            if give_up_at is None and interrupted():
                give_up_at = monotonic() + SECONDS_TO_STOP
                for worker in busy:
                    _tell(worker, STOP)
            if give_up_at and monotonic() > give_up_at:
                for worker in busy:  # the run ends without their steps
                    worker.process.kill()
                    worker.busy = worker.ready = False
            else:
                self._listen()
        return [worker.reply for worker in self._workers]

    def close(self) -> None:
        for worker in self._workers:
            worker.process.pipe.close()

    def _listen(self) -> None:
        owing = [w for w in self._workers if (w.busy or not w.ready) and not w.process.pipe.closed]
        readable = wait([worker.process.pipe for worker in owing], POLL_SECONDS)
        for worker in owing:
            timeout = self._timeouts.step if worker.ready else self._timeouts.start
            if worker.process.pipe in readable:
                self._receive(worker)
            elif monotonic() - worker.heard_at > timeout:
                self._restart(worker, f"a simulator hung for {timeout:g} s (see step_timeout)")

    def _receive(self, worker: _Worker) -> None:
        try:
            data = worker.process.pipe.recv_bytes()
        except EOFError, OSError:
            self._restart(worker, "a simulator's process died")
            return
        worker.heard_at = monotonic()
        if data == READY:
            worker.ready = True
        elif data.startswith(FAILED):
            error, crashed = pickle.loads(data[1:])
            if not crashed:
                raise error
            self._restart(worker, str(error))
        elif data != ALIVE:
            worker.reply, worker.busy = data, False
            worker.strikes = max(worker.strikes - 1 / REPLIES_TO_FORGIVE, 0)

    def _restart(self, worker: _Worker, cause: str) -> None:
        worker.process.kill()
        if worker.strikes > MOST_RESTARTS - 1:
            raise SimulatorError(f"{cause}, and restarting it {worker.attempt} times did not help")
        log.warning("restarting a worker: %s", cause)
        self.restarts += 1
        worker.attempt += 1
        worker.strikes += 1
        worker.process = self._host.start(_Serve(worker.job, worker.attempt))
        worker.ready, worker.busy, worker.heard_at = False, False, monotonic()


def _tell(worker: _Worker, message: bytes) -> None:
    with suppress(OSError):  # it has gone, which listening to it will show
        worker.process.pipe.send_bytes(message)


@dataclass(frozen=True)
class _Serve:
    """What a worker's process runs."""

    job: bytes
    attempt: int

    def __call__(self, pipe: Connection, make: Make) -> None:
        looked_at = beaten_at = monotonic()

        def interrupted() -> bool:
            """Called between steps, so it is also the sign of life."""
            nonlocal looked_at, beaten_at
            if (now := monotonic()) - looked_at < POLL_SECONDS:
                return False
            if now - beaten_at > HEARTBEAT_SECONDS:
                beaten_at = now
                pipe.send_bytes(ALIVE)
            looked_at = now
            return pipe.poll()

        try:
            with pickle.loads(self.job).open(make, self.attempt) as answer:
                pipe.send_bytes(READY)
                while True:
                    if (message := pipe.recv_bytes()) != STOP:  # which may come after its round
                        beaten_at = monotonic()
                        pipe.send_bytes(pickle.dumps(answer(pickle.loads(message), interrupted)))
        except Error as error:
            # A NaN or a wrong shape is a fault of the task, which a restart would only hide.
            crashed = not isinstance(error.__cause__, InputError | None)
            pipe.send_bytes(FAILED + pickle.dumps((error, crashed)))
