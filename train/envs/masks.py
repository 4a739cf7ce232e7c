"""The three places where environments put an action mask."""

from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from bdq.errors import ConfigError
from bdq.layout import Layout
from bdq.spec import MASK_KEY

MASK_METHOD = "action_masks"  # sb3-contrib's convention


def mask_method(env: gymnasium.Env | VectorEnv) -> Callable[[], Any] | None:
    """`env.action_masks`, wherever in its wrappers that is. A vector's gives one for each row."""
    layer: Any = env
    while not hasattr(layer, MASK_METHOD) and layer is not env.unwrapped:
        layer = layer.env
    if isinstance(layer, SyncVectorEnv | AsyncVectorEnv):
        has_it = all(layer.call("has_wrapper_attr", MASK_METHOD))
        return (lambda: layer.call(MASK_METHOD)) if has_it else None
    return getattr(layer, MASK_METHOD, None)


def with_mask(info: dict[str, Any], method: Callable[[], Any] | None) -> dict[str, Any]:
    """`info` with the method's mask in it, unless it has one of its own."""
    return info if method is None or MASK_KEY in info else {**info, MASK_KEY: method()}


def has_mask_in_observation(
    observation: Layout, action: Layout, bins: tuple[tuple[float, ...], ...]
) -> bool:
    """Whether a Dict observation has a mask. One that cannot be honoured is refused."""
    fields = [field for field in observation.fields if field.path[:1] == (MASK_KEY,)]
    if not fields:
        return False
    counts = list(map(len, bins))
    wanted = [
        (field.path, sum(counts[span]))
        for field, span in zip(action.fields, action.slices, strict=True)
    ]
    given = [(field.path[1:], field.size) for field in fields]
    if given not in (wanted, [((), sum(counts))], [((i,), n) for i, n in enumerate(counts)]):
        raise ConfigError(
            f"observation[{MASK_KEY!r}] must have one flag for each bin, branch after branch, "
            f"with the bin counts {counts}. If it is not a mask, give the key another name"
        )
    return True
