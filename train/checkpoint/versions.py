"""The checkpoint's format version, and the upgrade of older checkpoints as they are read."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bdq.errors import ModelError
from bdq.train.config import Config
from bdq.train.replay.moments import RobustMoments

from .archive import Parts, read_archive, write_archive

Description = dict[str, Any]


def _from_version_1(description: Description, parts: Parts) -> None:
    description["config"]["constants"] = {
        "observation_clip": 10.0,
        "relative_goal": False,
        "bin_detail": 0.3,
        "wire_smoothing": 0.1,
        "wire_epsilon": 1e-3,
        "child_hidden": 64,
        "logged_bins": [],
        "interpolated": [],
        "mode_floor": 0.005,
    }
    description["config"] |= {"observations": [], "actions": [], "reward": None, "time": None}
    description["config"] |= {"episode": None, "terminated": None, "time_format": None}
    description["config"] |= {"decimal_comma": False, "bad_values": [], "temperature": 4.0}
    description["config"] |= {"workers": None, "address": None, "step_timeout": None}
    description["config"] |= {"smoothing": 0.0, "max_change": None, "history": 1, "privileged": []}
    description["config"] |= {"observation_names": [], "joint_names": [], "control_period": None}
    description["config"] |= {"hindsight": 0.0, "boltzmann": [0.0, 0.0], "advantage_learning": 0.0}
    description["config"] |= {"novelty": 0.0, "neutral_pull": 0.0, "noise_weighting": 0.0}
    description["config"] |= {"optimizer": "adam", "recent_steps": 0}
    if counters := description.get("counters"):  # its best policy stays the one that is exported
        counters |= {"compared_step": counters["step"], "evaluation_seconds": 0.0}
    if old := parts.get("statistics"):
        steps, squares, zero = old["steps"], old.pop("reward_squares"), np.zeros(1)
        typical = np.sqrt(squares / max(steps, 1)).reshape(1)  # their range was not kept
        moments = {
            "observations": [
                old.pop(name) for name in ("mean", "deviation_squares", "low", "high")
            ],
            "rewards": [zero, squares.reshape(1), -typical, typical],
        }
        for part, arrays in moments.items():
            state = RobustMoments.of_totals(float(steps), *arrays).state()
            old |= {f"{part}.{name}": array for name, array in state.items()}


# Entry i changes a checkpoint of version i + 1, in place, into one of the next version. It gets
# only the parts that are being read. It gives each new setting the value that keeps the old
# behaviour, as a literal, because the setting's default may change later.
UPGRADES: list[Callable[[Description, Parts], None]] = [_from_version_1]
CHECKPOINT_VERSION = len(UPGRADES) + 1


def write_checkpoint(path: Path, description: Mapping[str, Any], parts: Parts) -> None:
    write_archive(path, {"checkpoint_version": CHECKPOINT_VERSION, **description}, parts)


def read_checkpoint(path: Path, *wanted: str) -> tuple[Description, Parts]:
    """The description and the `wanted` parts, in today's format. The file is not changed."""
    description, parts = read_archive(path, *wanted)
    version = description.pop("checkpoint_version", 1)  # version 1 did not write it
    if version > CHECKPOINT_VERSION:
        raise ModelError(
            f"{path} has checkpoint version {version}, and this bdq reads up to version "
            f"{CHECKPOINT_VERSION}: upgrade bdq"
        )
    for upgrade in UPGRADES[version - 1 :]:
        upgrade(description, parts)
    if missing := Config.model_fields.keys() - description["config"].keys():
        raise ModelError(f"{path} lacks the settings {sorted(missing)}")  # never take a default
    return description, parts
