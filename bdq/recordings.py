"""Reading what `bdq serve --record` wrote, as episodes to train on."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from io import BytesIO
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from mcap.records import Channel, McapRecord, Message
from mcap.stream_reader import StreamReader

from .errors import ConfigError, ContractError
from .protos.recording_pb2 import StepColumns
from .spec import Spec

FILE_PATTERN = "bdq-*.mcap"
TOPIC = "/bdq/steps"
SPEC_KEY = "spec"  # in a channel's metadata
# A client has paused if it took this many seconds for a step, and this many times its median.
PAUSE_SECONDS, PAUSE_FACTOR = 1.0, 5
Columns = dict[str, np.ndarray]  # each has an item for each row of each step


class Episode(NamedTuple):
    """T actions that one robot applied in a row, and what it saw before and after each."""

    observations: np.ndarray  # [T + 1, *row_shape]
    actions: np.ndarray  # [T, branches] float32
    rewards: np.ndarray  # [T] float64; NaN where the client gave none
    masks: np.ndarray | None  # [T + 1, mask_size] bool
    states: np.ndarray | None  # [T + 1, state_size] float32
    terminated: bool  # whether the last action ended it for good


class Recording(NamedTuple):
    spec: Spec  # of the policy that answered last
    episodes: list[Episode]  # in the order in which they began


def is_recording(path: str | os.PathLike[str]) -> bool:
    return bool(_files(Path(path)))


def read_recording(folder: str | os.PathLike[str]) -> Recording:
    """The steps whose actions their clients applied. `folder` can also be one of the files.

    An episode ends where it terminated, and at a reset, a miss, a pause or an unrecorded step.
    """
    clients = {"": 0}  # requests that name no client cannot be put in order
    parts: list[tuple[Spec, Columns]] = []
    specs: dict[str, Spec] = {}
    for file in _files(Path(folder)):
        for text, (times, messages) in _messages_by_spec(file).items():
            if text not in specs:
                specs[text] = Spec.from_dict(json.loads(text))
            parts.append((specs[text], _columns(specs[text], times, messages, clients)))
    if not parts:
        raise ConfigError(f"{folder} holds no steps from `bdq serve --record`")
    for one, other in combinations(specs.values(), 2):
        if terms := one.conflicts(other):
            raise ContractError(
                f"{folder} mixes the steps of policies with different contracts "
                f"({', '.join(terms)}): give a folder that holds the files of one"
            )
    spec = max(parts, key=lambda part: part[1]["time"].max())[0]
    names = list(parts[0][1])
    columns = {name: np.concatenate([part.pop(name) for _, part in parts]) for name in names}
    return Recording(spec, _episodes(columns))


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if path.suffix == ".mcap" else []
    return sorted(path.rglob(FILE_PATTERN))


def _messages_by_spec(file: Path) -> dict[str, tuple[list[int], list[bytes]]]:
    """Their times and their data. To keep the records would make the garbage collector slow."""
    channels: dict[int, str] = {}
    messages: dict[str, tuple[list[int], list[bytes]]] = defaultdict(lambda: ([], []))
    for record in _records(file):
        if isinstance(record, Message):
            if text := channels.get(record.channel_id):
                times, data = messages[text]
                times.append(record.log_time)
                data.append(record.data)
        elif isinstance(record, Channel) and record.topic == TOPIC:
            channels[record.id] = record.metadata[SPEC_KEY]
    return messages


def _records(file: Path) -> Iterator[McapRecord]:
    """Those of a file that may be cut off, because its server was killed or is still writing."""
    try:
        stream = BytesIO(file.read_bytes())
    except FileNotFoundError:
        return  # the server has just removed it to make room
    try:
        yield from StreamReader(stream, validate_crcs=True).records
    except Exception as error:  # a cut can fail in mcap, in struct or in the decompressor
        if stream.read(1):
            raise ConfigError(f"{file} is damaged ({error}): move it out of the folder") from None


def _columns(
    spec: Spec, times: list[int], messages: list[bytes], clients: dict[str, int]
) -> Columns:
    steps = StepColumns.FromString(b"".join(messages))
    rows, layout = np.array(steps.rows[:]), spec.observation
    numbers = [clients.setdefault(name, len(clients)) for name in steps.client]

    def joined(field: str, dtype: str | np.dtype, *shape: int) -> np.ndarray:
        return np.frombuffer(b"".join(getattr(steps, field)), dtype).reshape(rows.sum(), *shape)

    return {
        "time": np.repeat(times, rows) / 1e9,
        "client": np.repeat(numbers, rows),
        "step": np.array(steps.step[:], np.uint64).repeat(rows),
        "row": np.arange(rows.sum()) - np.repeat(rows.cumsum() - rows, rows),
        "continues": joined("continues", "?"),
        "reward": joined("reward", "<f8"),
        "terminated": joined("terminated", "?"),
        "observation": joined(
            "image" if layout.is_image else "observation", layout.row_dtype, *layout.row_shape
        ),
        "mask": joined("mask", "?", spec.mask_size),
        "state": joined("state", "<f4", spec.state_size),
        "action": joined("action", "<f4", spec.action.size),
    }


def _episodes(columns: Columns) -> list[Episode]:
    # Each row of each client is one robot. Sorting puts its steps in order, whoever served them.
    robots = columns["client"] * (columns["row"].max() + 1) + columns["row"]
    order = np.lexsort((columns["step"], robots))
    clients: np.ndarray = columns["client"][order]
    order = order[clients > 0]
    order, certain = _without_retries(order, robots, columns)
    robots = robots[order]
    columns = {name: columns.pop(name)[order] for name in list(columns)}
    linked = (np.diff(robots) == 0) & (np.diff(columns["step"]) == 1)
    linked &= certain[:-1] & columns["continues"][1:]
    # A flag counts only after an applied action: at an episode's start it is left from the last.
    terminated = np.append(False, linked) & columns["terminated"]
    linked &= ~terminated[:-1]
    linked &= ~_pauses(np.diff(columns["time"]), robots[1:], linked)
    spans = np.flatnonzero(np.diff(linked, prepend=False, append=False)).reshape(-1, 2)
    rewards = np.where(np.isfinite(columns["reward"]), columns["reward"], np.nan)
    masks, states = columns["mask"], columns["state"]
    return [
        Episode(
            columns["observation"][first : last + 1],
            columns["action"][first:last],
            rewards[first + 1 : last + 1],  # each came with the step after its action
            masks[first : last + 1] if masks.size else None,
            states[first : last + 1] if states.size else None,
            bool(terminated[last]),
        )
        for first, last in spans[np.argsort(columns["time"][spans[:, 0]], kind="stable")]
    ]


def _without_retries(
    order: np.ndarray, robots: np.ndarray, columns: Columns
) -> tuple[np.ndarray, np.ndarray]:
    """`order` with one copy of each step, and whether all copies of it had the same action.

    If two models answered one step differently, nothing says which action the client got.
    """
    same = (np.diff(robots[order]) == 0) & (np.diff(columns["step"][order]) == 0)
    retries, actions = np.flatnonzero(same) + 1, columns["action"]
    again, before = order[retries], order[retries - 1]
    changed: np.ndarray = actions[again] != actions[before]
    differing = retries[changed.any(axis=1)]
    first = np.ones(len(order), bool)
    first[retries] = False
    certain = np.ones(first.sum(), bool)
    certain[first.cumsum()[differing] - 1] = False
    return order[first], certain


def _pauses(seconds: np.ndarray, robots: np.ndarray, linked: np.ndarray) -> np.ndarray:
    """Which of the times between steps are pauses. `robots` is sorted."""
    pauses = linked & (seconds > PAUSE_SECONDS)
    for robot in np.unique(robots[pauses]):
        own = slice(*np.searchsorted(robots, [robot, robot + 1]))
        steps: np.ndarray = seconds[own][linked[own]]
        usual = float(np.median(steps))
        pauses[own] &= seconds[own] > PAUSE_FACTOR * usual
    return pauses
