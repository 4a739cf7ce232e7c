"""A TensorBoard event file, written in step with metrics.jsonl."""

import os
import time
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter


class EventFile:
    """Not a SummaryWriter: its thread would hang the run on a full disk, and it names the host."""

    def __init__(self, folder: Path, step: int) -> None:
        folder.mkdir(exist_ok=True)
        name = f"events.out.tfevents.{int(time.time())}.{os.getpid()}"
        self._records = RecordWriter(str(folder.absolute() / name))
        self._write(file_version="brain.Event:2")
        # TensorBoard drops earlier files' events from this step on.
        self._write(step=step + 1, session_log=SessionLog(status=SessionLog.START))

    def add(self, row: dict) -> None:
        values = [
            {"tag": tag, "simple_value": value} for tag, value in row.items() if tag != "step"
        ]
        self._write(step=row["step"], summary=Summary(value=values))

    def close(self) -> None:
        self._records.close()

    def _write(self, **fields: object) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._records.flush()
