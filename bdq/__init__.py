"""Train Branching Dueling Q-Networks, export them to ONNX and serve them over gRPC."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import (
    ConfigError,
    ContractError,
    DeadlineError,
    Error,
    InputError,
    LimitError,
    ModelError,
    TrainingError,
    UnavailableError,
    needs_extra,
)

if TYPE_CHECKING:
    from .serve.client.policy import connect
    from .serve.model import load

__version__ = "0.1.0"
__all__ = [
    "ConfigError",
    "ContractError",
    "DeadlineError",
    "Error",
    "InputError",
    "LimitError",
    "ModelError",
    "TrainingError",
    "UnavailableError",
    "connect",
    "load",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command starts at once and the client needs no runtime.
    if name == "connect":
        return import_module("bdq.serve.client.policy").connect
    if name == "load":
        with needs_extra("serve"):
            return import_module("bdq.serve.model").load
    raise AttributeError(f"module 'bdq' has no attribute {name!r}")
