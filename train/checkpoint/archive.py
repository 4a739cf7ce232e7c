"""A checkpoint file: arrays in named parts, and a JSON description. It holds no pickles.

It is a NumPy .npz, that is a zip file, so every array's checksum is verified when it is read.
"""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bdq.errors import ModelError
from bdq.files import replacing

Parts = dict[str, dict[str, np.ndarray]]


def write_archive(path: Path, description: Mapping[str, Any], parts: Parts) -> None:
    arrays: dict[str, Any] = {
        f"{part}/{name}": array for part, named in parts.items() for name, array in named.items()
    }
    with replacing(path) as file:
        np.savez(file, description=np.frombuffer(json.dumps(description).encode(), "u1"), **arrays)


def read_archive(path: Path, *wanted: str) -> tuple[dict[str, Any], Parts]:
    """The description and the `wanted` parts. The rest of the file is not read."""
    parts: Parts = {part: {} for part in wanted}
    try:
        with zipfile.ZipFile(path) as archive:
            description = json.loads(_read(archive, "description.npy").tobytes())
            for member in archive.namelist():
                part, _, name = member.removesuffix(".npy").partition("/")
                if part in parts:
                    parts[part][name] = _read(archive, member)
    except Exception as error:  # zipfile and numpy raise a dozen kinds for a damaged file
        raise ModelError(f"{path} is damaged: {error}") from None
    return description, parts


def _read(archive: zipfile.ZipFile, member: str) -> np.ndarray:
    with archive.open(member) as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
        if file.read(1):  # the checksum is verified only at the member's end
            raise ValueError(f"{member} is longer than its header says")
    return array
