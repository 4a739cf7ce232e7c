"""Prometheus metrics. They cost nothing, not even an import, unless they are switched on."""

import os
from collections.abc import Sequence
from itertools import product

from bdq.errors import ConfigError
from bdq.serve.addresses import split_host_port

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # where prometheus_client sums over processes
BUCKETS = (25e-6, 50e-6, 100e-6, 250e-6, 500e-6, 1e-3, 2.5e-3, 10e-3, 50e-3, 250e-3)
VIAS = "lane", "stream", "unary", "open_inference"
CODES = (
    "INVALID_ARGUMENT",
    "NOT_FOUND",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "INTERNAL",
    "UNAVAILABLE",
)


class Metrics:
    """Records nothing."""

    def answered(self, model: str, via: str, seconds: float, rows: int, unfamiliar: int) -> None:
        pass

    def refused(self, via: str, code: str) -> None:
        pass

    def streams(self, count: int) -> None:
        pass

    def reloaded(self, model: str, result: str) -> None:
        pass

    def serving(self, model: str, digest: str) -> None:
        pass

    def dropped(self, rows: int) -> None:
        pass


class PrometheusMetrics(Metrics):
    """Every series exists from the start, because an alert on an increase misses a first value."""

    def __init__(self, models: Sequence[str]) -> None:
        from prometheus_client import Counter, Gauge, Histogram

        seconds = Histogram(
            "bdq_request_seconds", "Time to run a request", ["model", "via"], buckets=BUCKETS
        )
        rows = Counter("bdq_actions", "Joint actions given", ["model"])
        unfamiliar = Counter("bdq_unfamiliar", "Observations well outside training", ["model"])
        self._series = {  # looking labels up at each step would cost more than counting
            (model, via): (seconds.labels(model, via), rows.labels(model), unfamiliar.labels(model))
            for model, via in product(models, VIAS)
        }
        self._refusals = Counter("bdq_refusals", "Requests and streams refused", ["via", "code"])
        self._streams = Gauge("bdq_streams", "Open streams", multiprocess_mode="sum")
        self._reloads = Counter("bdq_reloads", "Attempts to reload", ["model", "result"])
        self._dropped = Counter("bdq_recorder_dropped", "Actions that were not recorded")
        self._digests = Gauge(
            "bdq_model_info", "1 for a live digest", ["model", "digest"], multiprocess_mode="max"
        )
        self._live: dict[str, Gauge] = {}
        for via, code in product(VIAS, CODES):
            self._refusals.labels(via, code)
        for model, result in product(models, ("loaded", "refused")):
            self._reloads.labels(model, result)

    def answered(self, model: str, via: str, seconds: float, rows: int, unfamiliar: int) -> None:
        durations, actions, unfamiliar_rows = self._series[model, via]
        durations.observe(seconds)
        actions.inc(rows)
        if unfamiliar:
            unfamiliar_rows.inc(unfamiliar)

    def refused(self, via: str, code: str) -> None:
        self._refusals.labels(via, code).inc()

    def streams(self, count: int) -> None:
        self._streams.set(count)

    def reloaded(self, model: str, result: str) -> None:
        self._reloads.labels(model, result).inc()

    def serving(self, model: str, digest: str) -> None:
        old, new = self._live.get(model), self._digests.labels(model, digest)
        new.set(1)
        if old and old is not new:
            old.set(0)  # a series that workers share through files cannot be removed
        self._live[model] = new

    def dropped(self, rows: int) -> None:
        self._dropped.inc(rows)


def start_metrics_server(address: str) -> None:
    """Answer scrapes from a thread, with this process's metrics or the sum of its workers'."""
    from prometheus_client import REGISTRY, CollectorRegistry, multiprocess, start_http_server

    registry = REGISTRY
    if SHARED_FOLDER in os.environ:
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)
    host, port = split_host_port(address)
    try:
        start_http_server(port, host, registry)
    except OSError as error:
        raise ConfigError(f"cannot serve metrics on {address}: {error.strerror}") from None
