"""Training: `train` starts a run and `resume` continues one."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bdq.errors import needs_extra

with needs_extra("train"):
    from .envs import builtin as builtin  # registers our environments

if TYPE_CHECKING:
    from .launch import resume, train

__all__ = ["resume", "train"]


def __getattr__(name: str) -> Any:
    # Imported on first use: the command reads the settings without waiting for torch.
    if name not in __all__:
        raise AttributeError(f"module 'bdq.train' has no attribute {name!r}")
    with needs_extra("train"):
        return getattr(import_module("bdq.train.launch"), name)
