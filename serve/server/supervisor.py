"""The server's life cycle: claim the address, then run one worker or watch over several."""

import logging
import multiprocessing
import os
import signal
import tempfile
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, wait

from bdq.errors import Error
from bdq.logs import log_to_stderr
from bdq.serve.addresses import socket_path

from .listeners import Listeners, claim
from .metrics import SHARED_FOLDER, start_metrics_server
from .settings import ServerSettings
from .worker import run_worker

log = logging.getLogger(__name__)


def serve(settings: ServerSettings, on_ready: Callable[[str], None]) -> None:
    """Serve until SIGTERM or SIGINT. `on_ready` gets the address once every worker is warm."""
    lane = settings.lane and not settings.tls_cert  # the lane would be a way around TLS
    with claim(settings.listen, lane, shared=settings.workers > 1) as listeners:

        def ready() -> None:
            if settings.metrics:
                start_metrics_server(settings.metrics)
            names = [path.stem for path in settings.models]
            log.info("serving %s on %s", ", ".join(map(repr, names)), listeners.address)
            on_ready(listeners.address)

        if settings.workers == 1:
            run_worker(settings, listeners, True, ready)
        elif settings.metrics:
            with tempfile.TemporaryDirectory(prefix="bdq-metrics-") as os.environ[SHARED_FOLDER]:
                _supervise(settings, listeners, ready)
        else:
            _supervise(settings, listeners, ready)


def _supervise(settings: ServerSettings, listeners: Listeners, ready: Callable[[], None]) -> None:
    """Run the workers and pass signals on. If one fails, all stop, for a clean restart."""
    on_tcp = socket_path(listeners.address) is None
    if not (on_tcp or listeners.lane):
        raise Error("several workers need a TCP address, or a Unix socket with the direct lane")
    context = multiprocessing.get_context("spawn")
    workers: list[multiprocessing.process.BaseProcess] = []
    reports = []
    stopping = False

    def forward_signal(number: int, _: object = None) -> None:
        nonlocal stopping
        stopping = stopping or number != signal.SIGHUP
        for worker in workers:
            if worker.pid and worker.is_alive():
                os.kill(worker.pid, number)

    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # inherited, until a worker can handle it
    try:
        for index in range(settings.workers):
            report, reporter = context.Pipe(duplex=False)
            # Only one process can have a Unix socket's gRPC. All of them share the lane.
            arguments = settings, listeners, on_tcp or index == 0, reporter
            workers.append(context.Process(target=_work, args=arguments))
            workers[-1].start()
            reporter.close()
            reports.append(report)
        for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT):
            signal.signal(number, forward_signal)
        for report in reports:
            if failure := report.recv():
                raise Error(failure)
        ready()
        wait([worker.sentinel for worker in workers])
    except EOFError:
        pass  # one died while it was starting
    finally:
        expected = stopping
        forward_signal(signal.SIGTERM)
        for worker in workers:
            worker.join()
    if not expected:
        raise Error(f"a worker ended; exit codes: {[worker.exitcode for worker in workers]}")


def _work(
    settings: ServerSettings, listeners: Listeners, with_grpc: bool, reporter: Connection
) -> None:
    def follow_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    log_to_stderr()
    threading.Thread(target=follow_parent, daemon=True).start()
    try:
        run_worker(settings, listeners, with_grpc, lambda: reporter.send(""))
    except Error as error:
        reporter.send(str(error))
