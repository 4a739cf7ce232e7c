"""One serving process, from loading its models to draining its streams."""

import asyncio
import gc
import logging
import signal
import ssl
from collections.abc import Callable

import grpc
import uvloop
from google.protobuf import descriptor_pool
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from bdq.errors import ConfigError
from bdq.protos import policy_pb2
from bdq.serve.addresses import target_of

from . import open_inference, service
from .engine import Engine
from .handlers import Handlers
from .lane import LaneServer
from .listeners import Listeners
from .metrics import Metrics, PrometheusMetrics
from .reflection import add_reflection
from .settings import ServerSettings

log = logging.getLogger(__name__)
GRACE_SECONDS = 2.0  # for calls in flight when the server is told to stop
SIGNALS = signal.SIGTERM, signal.SIGINT, signal.SIGHUP


def run_worker(
    settings: ServerSettings, listeners: Listeners, with_grpc: bool, ready: Callable[[], None]
) -> None:
    """Serve until SIGTERM or SIGINT. Nothing answers before the models are checked and warm."""
    uvloop.run(_run(settings, listeners, with_grpc, ready))


async def _run(
    settings: ServerSettings, listeners: Listeners, with_grpc: bool, ready: Callable[[], None]
) -> None:
    stop, reload = asyncio.Event(), asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    loop.add_signal_handler(signal.SIGINT, stop.set)
    loop.add_signal_handler(signal.SIGHUP, reload.set)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)  # the command blocks them until now

    names = [path.stem for path in settings.models]
    engine = Engine(settings, PrometheusMetrics(names) if settings.metrics else Metrics())
    if settings.record:
        from .recorder import Recorder  # other servers need not wait for its imports

        engine.recorder = Recorder(settings, engine.metrics.dropped)
    policy = service.PolicyService(engine, listeners)
    server = _grpc_server(settings)
    health_service = await _add_services(server, engine, policy)
    if with_grpc:
        _bind(server, settings, listeners.address)
    gc.freeze()  # a collection that visited all that was imported would stop steps for 5 ms or more
    await server.start()
    for name, model in engine.repository.models.items():
        log.info("%r is the model %s", name, model.digest)

    async def reload_when_asked() -> None:
        while await reload.wait():
            reload.clear()
            await engine.repository.reload_all()

    background = [reload_when_asked(), engine.incidents.keep_reporting()]
    if settings.watch:
        background.append(engine.repository.watch())
    if engine.recorder:
        background.append(engine.recorder.report_drops())
    if listeners.lane:
        background.append(LaneServer(engine, policy).serve(listeners.lane))
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(job) for job in background]
        ready()
        await stop.wait()
        for task in tasks:
            task.cancel()
    await health_service.enter_graceful_shutdown()
    engine.drain()
    await server.stop(GRACE_SECONDS)
    # The lane's streams are among these. So are grpcio's own tasks, which outlast `stop` by a
    # moment and print a traceback if the end of the loop cancels them.
    if unfinished := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(unfinished, timeout=GRACE_SECONDS)
    engine.incidents.report(final=True)
    if engine.recorder:
        engine.recorder.close()


def _grpc_server(settings: ServerSettings) -> grpc.aio.Server:
    return grpc.aio.server(
        options=[
            ("grpc.so_reuseport", int(settings.workers > 1)),
            ("grpc.max_receive_message_length", settings.max_message_bytes),
            ("grpc.enable_channelz", 0),
            # A peer that answers no ping is dropped within 22 s. Without `ping_timeout_ms` that
            # takes a minute. Between steps, a C++ client reads just one connection in each 5 s.
            ("grpc.keepalive_time_ms", 2_000),
            ("grpc.keepalive_timeout_ms", 20_000),
            ("grpc.http2.ping_timeout_ms", 20_000),
            ("grpc.http2.max_pings_without_data", 0),
            ("grpc.keepalive_permit_without_calls", 1),
            # The flow-control window is fixed, because pings that size it would delay steps. It is
            # also all that a call can send before the server chooses to read its request.
            ("grpc.http2.bdp_probe", 0),
            ("grpc.http2.lookahead_bytes", 2**19),
            ("grpc.http2.max_frame_size", 2**20),
            ("grpc.http2.min_ping_interval_without_data_ms", 1_000),  # accept clients' pings
        ]
    )


async def _add_services(
    server: grpc.aio.Server, engine: Engine, policy: service.PolicyService
) -> health.aio.HealthServicer:
    handlers = Handlers(engine)
    server.add_generic_rpc_handlers(
        [policy.methods(handlers), open_inference.OpenInferenceService(engine).methods(handlers)]
    )
    names = [service.SERVICE, open_inference.SERVICE]
    health_service = health.aio.HealthServicer()
    for name in names:
        await health_service.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(health_service, server)

    pool: descriptor_pool.DescriptorPool = open_inference.POOL
    for module in (policy_pb2, health_pb2):
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    add_reflection(server, [*names, health.SERVICE_NAME], pool)
    return health_service


def _bind(server: grpc.aio.Server, settings: ServerSettings, address: str) -> None:
    try:
        if settings.tls_cert:
            server.add_secure_port(target_of(address), _credentials(settings))
        else:
            server.add_insecure_port(target_of(address))
    except RuntimeError:
        raise ConfigError(f"cannot listen on {address}: is another server using it?") from None


def _credentials(settings: ServerSettings) -> grpc.ServerCredentials:
    key, cert, ca = settings.tls_key, settings.tls_cert, settings.tls_client_ca
    assert key
    assert cert
    try:  # gRPC reports bad PEM files only as a failure to bind
        ssl.create_default_context(cafile=ca).load_cert_chain(cert, key, password="")
    except OSError as error:
        raise ConfigError(
            "the TLS files must be in PEM format, and the key must be unencrypted and belong to "
            f"the certificate: {error}"
        ) from None
    pair, authority = (key.read_bytes(), cert.read_bytes()), ca.read_bytes() if ca else None
    return grpc.ssl_server_credentials([pair], authority, require_client_auth=bool(ca))
