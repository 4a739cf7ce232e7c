"""Starting and ending the processes that simulate, safely beside threads.

A fork copies only the thread that calls it, so a copy of a thread pool, of JAX or of a renderer
waits for ever. Workers are therefore forked from a *host*: a process that has never made an
environment and has one thread. The host is itself a fork of the learner, taken before the first
environment, if the learner has no other thread by then. Otherwise it is a fresh interpreter, and
gets the environment's factory through cloudpickle. Neither way runs the user's script again.
"""

import multiprocessing
import os
import pickle
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn

import cloudpickle

from .generators import frozen_generators

CLOSING_SECONDS = 5.0  # for workers to close their environments
PID = struct.Struct("q")
Make = Callable[[], Any]  # makes one environment


class Process(NamedTuple):
    """A worker, which leads a process group with any programs that its simulators start."""

    pid: int
    pipe: Connection

    def send(self, message: Any) -> None:
        # Connection.send would move torch's tensors into shared memory.
        self.pipe.send_bytes(pickle.dumps(message))

    def kill(self) -> None:
        _kill_group(self.pid)
        self.pipe.close()


class Host:
    def __init__(self, make: Make) -> None:
        self._make, self._folder = make, os.getcwd()
        self._wait: Callable[[], Any] | None = None
        self._workers: list[Process] = []
        self._fork()
        self.is_fork = self._wait is not None  # and so has all of this process's state

    def start(self, job: Callable[[Connection, Make], None]) -> Process:
        """A new worker, which calls `job` with its end of the pipe and the factory."""
        if self._wait is None:
            self._spawn()
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._control, [b"w"], [theirs.fileno()])
        if not (reply := self._control.recv(PID.size, socket.MSG_WAITALL)):
            raise ConnectionError("the process that starts workers has ended")
        self._workers.append(Process(PID.unpack(reply)[0], Connection(ours.detach())))
        self._workers[-1].send(job)
        return self._workers[-1]

    def close(self) -> None:
        for worker in self._workers:
            worker.pipe.close()
        if self._wait:
            with self._control, suppress(OSError):
                self._control.shutdown(socket.SHUT_WR)  # even if a simulator's fork has a copy
            self._wait()

    def _fork(self) -> None:
        # multiprocessing lets no copy of a daemon have children.
        if threading.active_count() > 1 or multiprocessing.current_process().daemon:
            return
        ours, theirs = socket.socketpair()
        _flush()
        with warnings.catch_warnings(action="ignore"):  # about the threads that we count below
            pid = os.fork()
        if not pid:
            ours.close()
            _exit_after(lambda: _host(theirs, self._make))
        theirs.close()
        # Counted after the fork, because libraries that are safe to fork stop their threads for it.
        if len(os.listdir("/proc/self/task")) == 1:
            self._control, self._wait = ours, lambda: os.waitpid(pid, 0)
        else:
            ours.close()
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)

    def _spawn(self) -> None:
        factory = cloudpickle.dumps(self._make)
        self._control, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                cwd=self._folder,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                process_group=0,
            )
        self._wait = process.wait
        assert process.stdin
        with process.stdin:
            process.stdin.write(factory)


def _host(control: socket.socket, make: Make) -> None:
    """Fork a worker for each pipe that arrives. When the learner goes, leave no process behind."""
    os.setpgid(0, 0)  # Ctrl-C is for the learner, which saves first
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # a simulator's program would inherit SIG_IGN
    context = multiprocessing.get_context("fork")
    workers: list[Any] = []
    try:
        while pipes := socket.recv_fds(control, 1, 1)[1]:
            frozen_generators()
            _end([worker for worker in workers if _has_ended(worker.pid)], workers)
            with Connection(pipes[0]) as pipe:
                workers.append(context.Process(target=_work, args=(control, pipe, make)))
                workers[-1].start()
            control.sendall(PID.pack(workers[-1].pid))
    finally:
        deadline = time.monotonic() + CLOSING_SECONDS
        while time.monotonic() < deadline and not all(_has_ended(w.pid) for w in workers):
            time.sleep(0.005)
        _end(list(workers), workers)


def _work(control: socket.socket, pipe: Connection, make: Make) -> None:
    control.close()
    os.setpgid(0, 0)
    os.set_inheritable(pipe.fileno(), False)
    with suppress(EOFError, ConnectionError):  # the learner has gone
        pipe.recv()(pipe, make)


def _end(ending: list[Any], workers: list[Any]) -> None:
    """A worker is reaped only after its group is killed, so no other process can have its id."""
    for worker in ending:
        _kill_group(worker.pid)
        worker.join()
        workers.remove(worker)


def _has_ended(pid: int) -> bool:
    try:
        return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:  # starting another worker has just reaped it
        return True


def _kill_group(pid: int) -> None:
    for kill in (os.kill, os.killpg):  # a new worker may not lead its group yet
        with suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)


def _exit_after(work: Callable[[], None]) -> NoReturn:
    """A fork must never return into the code that it was copied from."""
    try:
        with suppress(ConnectionError):  # the learner has gone
            work()
    except BaseException:
        traceback.print_exc()
    finally:
        _flush()
        os._exit(0)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):  # it is missing or closed
            stream.flush()


if __name__ == "__main__":
    pickled = sys.stdin.buffer.read()
    import bdq.train.sources.jobs  # noqa: F401 (once here, and not in every worker)

    # Unpickling imports the user's modules, which may start threads, so each worker does its own.
    factory = cache(lambda: pickle.loads(pickled))
    _exit_after(lambda: _host(socket.socket(fileno=int(sys.argv[1])), lambda: factory()()))
