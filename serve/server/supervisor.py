"""The server's life cycle: claim the address, then run one worker or supervise several."""

import logging
import multiprocessing
import os
import signal
import tempfile
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, wait

from bdq.cpus import usable_cores
from bdq.errors import Error
from bdq.serve.addresses import socket_path

from .listeners import Listeners, claim
from .log_writer import server_log
from .metrics import SHARED_FOLDER, start_metrics_server
from .settings import ServerSettings
from .worker import SIGNALS, run_worker

log = logging.getLogger(__name__)


@server_log()
def serve(settings: ServerSettings, on_ready: Callable[[str], None]) -> None:
    """Serve until SIGTERM or SIGINT. `on_ready` gets the address once every worker is warm."""
    lane = settings.lane and not settings.tls_cert  # the lane would be a way around TLS
    if settings.workers > (cores := usable_cores()):
        log.warning("%d workers share %d usable cores, which delays steps", settings.workers, cores)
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
    """Run the workers and forward signals. If one ends, all stop, for a clean restart."""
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

    for number in SIGNALS:
        signal.signal(number, forward_signal)
    # Workers inherit this, and each unblocks it when it can handle it.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    try:
        for index in range(settings.workers):
            report, reporter = context.Pipe(duplex=False)
            # Only one process can serve gRPC on a Unix socket. All of them share the lane.
            arguments = settings, listeners, on_tcp or index == 0, reporter
            workers.append(context.Process(target=_worker_main, args=arguments))
            workers[-1].start()
            reporter.close()
            reports.append(report)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        if stopping:  # the signal came before every worker had started
            return
        for report in reports:
            if failure := report.recv():
                raise Error(failure)
        ready()
        wait([worker.sentinel for worker in workers])
    except EOFError:
        pass  # a worker died while it was starting
    finally:
        expected = stopping
        forward_signal(signal.SIGTERM)
        for worker in workers:
            worker.join()
    if not expected:
        raise Error(f"a worker ended; exit codes: {[worker.exitcode for worker in workers]}")


def _worker_main(
    settings: ServerSettings, listeners: Listeners, with_grpc: bool, reporter: Connection
) -> None:
    def stop_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    try:
        with server_log():
            run_worker(settings, listeners, with_grpc, lambda: reporter.send(""))
    except Error as error:
        reporter.send(str(error))
