"""What an environment says of itself, where its wrappers leave that true."""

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
    texts = tuple(map(str, () if names is None else names))
    return texts if len(texts) == spec.action.size and all(texts) else None


def mujoco_time(env: Any) -> float | None:
    data = getattr(env.unwrapped, "data", None)
    return data.time if isinstance(data, mujoco.MjData) else None


def control_period(watch: Watch, measured: set[float]) -> float | None:
    """`measured` has the simulated seconds that MuJoCo's steps took, wrappers included."""
    return max(measured) if measured and 0 < max(measured) < 1.001 * min(measured) else None
