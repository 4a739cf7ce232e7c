"""What an environment says of itself, where its wrappers leave that true."""

import math
from numbers import Real
from typing import Any

import mujoco

from bdq.spec import Spec

from .wrappers import Watch


def joint_names(watch: Watch, spec: Spec) -> tuple[str, ...] | None:
    """The environment's own `joint_names`, or MuJoCo's in the order of `ctrl`."""
    names = watch.attribute("joint_names", watch.changes_actions)
    model = watch.attribute("model", watch.changes_actions)
    if names is None and isinstance(model, mujoco.MjModel) and not spec.action.nested:
        names = [
            model.joint(model.actuator_trnid[index, 0]).name
            if model.actuator_trntype[index] == mujoco.mjtTrn.mjTRN_JOINT
            else model.actuator(index).name
            for index in range(model.nu)
        ]
    return _texts(names, spec.action.size)


def observation_names(watch: Watch, spec: Spec) -> tuple[str, ...] | None:
    """The environment's own `observation_names`, if it has a different one for each value."""
    names = watch.attribute("observation_names", watch.changes_observations)
    texts = _texts(names, spec.observation.size)
    return texts if texts and len(set(texts)) == len(texts) else None


def _texts(names: Any, count: int) -> tuple[str, ...] | None:
    texts = tuple(map(str, () if names is None else names))
    return texts if len(texts) == count and all(texts) else None


def mujoco_time(env: Any) -> float | None:
    data = getattr(env.unwrapped, "data", None)
    return data.time if isinstance(data, mujoco.MjData) else None


def control_period(watch: Watch, measured: set[float]) -> float | None:
    """`measured` has the simulated seconds that MuJoCo's steps took, wrappers included.

    Any other environment can give its period as `dt`.
    """
    if measured and max(measured) > 0:
        return max(measured) if max(measured) < 1.001 * min(measured) else None
    dt = watch.attribute("dt", watch.changes_timing)
    return round(float(dt), 9) if isinstance(dt, Real) and 0 < float(dt) < math.inf else None
