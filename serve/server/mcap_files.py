"""The files of a recording: MCAP, rotated and removed so that they stay within a disk budget."""

import fcntl
import json
import secrets
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from mcap.well_known import MessageEncoding, SchemaEncoding
from mcap.writer import Writer

from bdq.protos import recording_pb2
from bdq.recordings import FILE_PATTERN, SPEC_KEY, TOPIC
from bdq.serve.model import Model

MAX_FILE_SECONDS = 600.0  # a file gets its index when it is finished, and tools need that to seek
# Upper bounds on what MCAP adds, in records and their index entries.
FILE_OVERHEAD, CHUNK_OVERHEAD, MESSAGE_OVERHEAD = 4096, 512, 64


class McapFile:
    """One file. It is locked while it is open, so that no other worker removes it."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}-{secrets.token_hex(4)}"
        self._path = folder / FILE_PATTERN.replace("*", name)
        self._file = self._path.open("xb")
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self._writer = Writer(self._file)
        self._writer.start()
        descriptors = FileDescriptorSet()
        descriptors.file.add().ParseFromString(recording_pb2.DESCRIPTOR.serialized_pb)
        self._schema = self._writer.register_schema(
            recording_pb2.Step.DESCRIPTOR.full_name,
            SchemaEncoding.Protobuf,
            descriptors.SerializeToString(),
        )
        self._channels: dict[str, int] = {}  # by digest
        self._room = max_bytes - FILE_OVERHEAD  # counted before compression
        self._opened = monotonic()
        self._has_steps = False
        self.unflushed_rows = 0

    @property
    def is_old(self) -> bool:
        return monotonic() - self._opened > MAX_FILE_SECONDS

    def add(self, name: str, model: Model, time: int, rows: int, message: bytes) -> bool:
        """Add a message, or return False if it does not fit."""
        size = len(message) + MESSAGE_OVERHEAD + (0 if self.unflushed_rows else CHUNK_OVERHEAD)
        if (channel := self._channels.get(model.digest)) is None:
            metadata = {"model": name, SPEC_KEY: json.dumps(model.spec.to_dict())}
            size += 2 * len(json.dumps(metadata)) + CHUNK_OVERHEAD  # the summary repeats it
        if size > self._room:
            return False
        self._room -= size
        self.unflushed_rows += rows
        if channel is None:
            channel = self._channels[model.digest] = self._writer.register_channel(
                TOPIC, MessageEncoding.Protobuf, self._schema, metadata
            )
        self._writer.add_message(channel, time, message, time)
        return True

    def flush(self) -> None:
        """Hand what was added to the kernel, where it outlives this process."""
        if self.unflushed_rows:
            self._writer.flush()
            self.unflushed_rows, self._has_steps = 0, True

    def finish(self) -> None:
        self.flush()
        self._writer.finish()
        self.close()

    def close(self) -> None:
        """Without `finish`, the file stays as a kill would leave it."""
        with suppress(OSError):  # it tries a failed write again
            self._file.close()
        if not self._has_steps:
            with suppress(OSError):
                self._path.unlink()


def remove_oldest(folders: Iterable[Path], keep_bytes: int) -> None:
    """Remove finished files, oldest first, until the folders' files take `keep_bytes` at most."""
    sizes = {}
    paths = [path for folder in folders for path in folder.glob(FILE_PATTERN)]
    for path in sorted(paths, key=lambda path: path.name):
        with suppress(FileNotFoundError):  # another worker has removed it
            sizes[path] = path.stat().st_size
    excess = sum(sizes.values()) - keep_bytes
    for path, size in sizes.items():
        if excess <= 0:
            break
        try:
            with path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                path.unlink()
        except BlockingIOError:
            continue  # it is being written
        except FileNotFoundError:
            pass
        excess -= size
