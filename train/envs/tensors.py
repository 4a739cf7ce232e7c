"""Vector environments that give and take torch tensors, as GPU simulators do."""

import sys
from collections.abc import Mapping
from typing import Any


def device_of(value: Any) -> Any:
    """The device of the first tensor in a nested value, or None if it has none."""
    if isinstance(value, Mapping | tuple):
        parts = value.values() if isinstance(value, Mapping) else value
        return next(filter(None, map(device_of, parts)), None)
    return value.device if _is_tensor(value) else None


def to_numpy(value: Any) -> Any:
    return _mapped(value, lambda leaf: leaf.numpy(force=True) if _is_tensor(leaf) else leaf)


def to_tensors(value: Any, device: Any) -> Any:
    return _mapped(value, lambda leaf: sys.modules["torch"].as_tensor(leaf, device=device))


def _mapped(value: Any, function: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _mapped(part, function) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(_mapped(part, function) for part in value)
    return function(value)


def _is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")  # evaluating a file must not wait for its import
    return torch is not None and isinstance(value, torch.Tensor)
