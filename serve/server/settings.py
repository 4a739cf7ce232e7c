"""The server's settings. Each can also be given as an environment variable, BDQ_<NAME>."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PositiveInt, model_validator

from bdq.serve.addresses import DEFAULT_ADDRESS
from bdq.settings import Settings


class ServerSettings(Settings):
    models: list[Path] = Field(min_length=1)
    """ONNX files from `bdq export`. A model's name is its file's stem."""
    listen: str = DEFAULT_ADDRESS
    """HOST:PORT or unix:/path. Port 0 takes a free port."""
    lane: bool = True
    """Offer the direct lane beside a Unix socket. It is always off with TLS."""
    watch: bool = False
    """Reload a model when its file changes. SIGHUP always reloads."""
    contract: str | None = None
    """Refuse to start unless the clients of this contract, from `bdq inspect`, fit every model."""
    workers: PositiveInt = Field(1, le=256)
    """The number of serving processes. Each can keep one core busy."""
    max_batch: PositiveInt = Field(4096, lt=2**31)
    """The most rows in one request."""
    max_message_bytes: int = Field(32 * 2**20, ge=1024, lt=2**31)
    """The size of the largest request."""
    max_bytes_in_flight: PositiveInt = 40 * 2**20
    """The total size of the large requests that a worker holds at a time. More are refused."""
    max_streams: PositiveInt = 128
    """The most streams and lane connections for each worker, and the most unary calls."""
    metrics: str | None = None
    """HOST:PORT at which to serve Prometheus metrics."""
    record: Path | None = None
    """A folder in which to record every step, as MCAP files."""
    record_max_bytes: int = Field(2**30, ge=2**20)
    """The most that the recording takes on disk. Its oldest files are removed to make room."""
    tls_cert: Path | None = None
    """The server's PEM certificate chain. Switches TLS on."""
    tls_key: Path | None = None
    """The server's PEM private key."""
    tls_client_ca: Path | None = None
    """Admit only clients with a certificate from this PEM authority (mutual TLS)."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("TLS needs both tls_cert and tls_key")
        if self.tls_client_ca and not self.tls_cert:
            raise ValueError("tls_client_ca needs tls_cert and tls_key")
        names = [path.stem for path in self.models]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"two model files are both named {repeated.pop()!r}: rename one")
        return self

    @classmethod
    def with_environment(cls, given: Mapping[str, Any]) -> Self:
        """Settings from `given`, or else from the BDQ_ variables, or else the defaults."""
        found: dict[str, Any] = {
            name: value for name in cls.model_fields if (value := os.getenv(f"BDQ_{name.upper()}"))
        }
        if "models" in found:
            found["models"] = found["models"].split(os.pathsep)
        return cls.parse({**found, **given})
