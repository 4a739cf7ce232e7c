"""The checkpoint's format version, and the upgrade of older checkpoints as they are read."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from bdq.errors import ModelError
from bdq.train.config import Config

from .archive import Parts, read_archive, write_archive

Description = dict[str, Any]


def _from_version_1(description: Description, parts: Parts) -> None:
    description["config"]["constants"] = {
        "observation_clip": 10.0,
        "bin_detail": 0.3,
        "wire_smoothing": 0.1,
        "wire_epsilon": 1e-3,
        "child_hidden": 64,
    }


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
