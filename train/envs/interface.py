"""The parts of a spec that come from the settings, for an environment or a log alike."""

from dataclasses import replace
from typing import Any

import numpy as np

from bdq.errors import ConfigError, suggestion
from bdq.layout import Layout
from bdq.spec import MASK_KEY, Spec
from bdq.state import StateSpec
from bdq.train.config import Config


def with_names(spec: Spec, config: Config) -> Spec:
    """The settings' names and period, in place of any that the spec has."""
    layouts = {"observation_names": spec.observation, "joint_names": spec.action}
    given = {setting: tuple(names) for setting in layouts if (names := getattr(config, setting))}
    for setting, names in given.items():
        if len(names) != (layout := layouts[setting]).size:
            raise ConfigError(
                f"{setting} has {len(names)} names, and the {layout.name} has {layout.size} values"
            )
    period = config.control_period or spec.control_period
    return replace(spec, control_period=period, **given)  # type: ignore[arg-type]


def with_privileged(spec: Spec, keys: list[str]) -> Spec:
    """Move these keys of a Dict observation out of what the policy takes."""
    if not keys:
        return spec
    fields = spec.observation.fields
    known = [*dict.fromkeys(f.path[0] for f in fields if f.path and isinstance(f.path[0], str))]
    for key in keys:
        if key not in known or key == MASK_KEY:
            has = f"has the keys {known}{suggestion(key, known)}" if known else "is not a Dict"
            raise ConfigError(f"{key!r} cannot be privileged: the observation {has}")
    if not (public := tuple(field for field in fields if field.path[0] not in keys)):
        raise ConfigError("every key is privileged, which leaves the policy nothing to observe")
    privileged = tuple(field for field in fields if field.path[0] in keys)
    return replace(spec, observation=Layout("observation", public), privileged=privileged)


def with_state(spec: Spec, config: Config) -> Spec:
    filtered = bool(config.smoothing or config.max_change)
    if not (filtered or config.history > 1):
        return spec
    if spec.observation.is_image:
        raise ConfigError(
            "smoothing, max_change and history need an observation of numbers, not an image. For "
            "a history of images, use the wrapper gymnasium.wrappers:FrameStackObservation"
        )
    if filtered and (spec.masked or spec.mask_in_observation) and not spec.action.whole.all():
        raise ConfigError("smoothing and max_change would pass through bins that a mask forbids")
    whole_box = any(field.kind == "box" and field.whole for field in spec.action.fields)
    if filtered and (whole_box or spec.action.whole.all()):
        raise ConfigError("smoothing and max_change are for Box actions of floats")
    return replace(spec, state=StateSpec(config.history, config.smoothing, _limits(spec, config)))


def state_settings(spec: Spec) -> dict[str, Any]:
    """The settings from which `with_state` would make this spec's state."""
    if not (state := spec.state):
        return {}
    limits = [limit for limit in state.max_change if limit is not None]
    return {"history": state.history, "smoothing": state.smoothing, "max_change": limits or None}


def _limits(spec: Spec, config: Config) -> tuple[float | None, ...]:
    if not config.max_change:
        return ()
    count = int(np.count_nonzero(~spec.action.whole))
    limits = (
        config.max_change if isinstance(config.max_change, list) else [config.max_change] * count
    )
    if len(limits) != count:
        raise ConfigError(
            f"max_change has {len(limits)} limits, and the action has {count} Box values"
        )
    remaining = iter(limits)
    return tuple(None if whole else next(remaining) for whole in spec.action.whole)
