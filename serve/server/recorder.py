"""The flight recorder. A step only joins a queue, and a thread of its own writes that to disk."""

import asyncio
import logging
import math
import tempfile
import threading
from collections import deque
from collections.abc import Callable
from time import monotonic, sleep, time_ns

import numpy as np

from bdq.errors import ConfigError
from bdq.protos.policy_pb2 import ActRequest
from bdq.protos.recording_pb2 import StepColumns
from bdq.serve.model import Inputs, Model

from .mcap_files import McapFile, remove_oldest
from .settings import ServerSettings
from .tally import POLL_SECONDS, Tally

FLUSH_SECONDS = 0.2
CLOSE_SECONDS = 2.0  # for the disk to take the last steps
MAX_QUEUE_BYTES = 2**25
STEP_BYTES = 2048  # about what a queued step's Python objects take
MAX_FILE_BYTES = 2**26
FILES_IN_BUDGET = 8  # at least, for each open one, so that removing a file loses little
# The thread pauses between steps, since a request needs the GIL a dozen times and would wait for it
# each time. A long queue has at most this many pauses, so that the thread keeps up.
MOST_PAUSES, PAUSE_SECONDS = 400, 1e-5
NO_REWARD = np.array(math.nan, "<f8").tobytes()
Queued = tuple[int, int, str, Model, ActRequest, Inputs, np.ndarray]  # its size and time come first


class Recorder:
    """Each counter is written by one thread only, so none needs a lock."""

    def __init__(self, settings: ServerSettings, on_dropped: Callable[[int], None]) -> None:
        assert settings.record
        root = settings.record
        names = [path.stem for path in settings.models]
        self._folders = {name: root / name if names[1:] else root for name in names}
        try:
            for folder in self._folders.values():
                folder.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise ConfigError(f"cannot record into {root}: {error.strerror}") from None
        budget, open_files = settings.record_max_bytes, settings.workers * len(names)
        self._file_bytes = min(budget // (FILES_IN_BUDGET * open_files), MAX_FILE_BYTES)
        self._keep_bytes = budget - open_files * self._file_bytes  # each open file may yet fill
        self._files: dict[str, McapFile] = {}
        self._queue: deque[Queued] = deque()
        self._bytes_in = self._bytes_out = 0
        self._on_dropped = on_dropped
        self._not_queued = self._not_written = self._counted = 0  # in rows
        self._cause = ""
        self._drops = Tally(logging.WARNING, "%d steps were not recorded: %s")
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._write_all, name="bdq-recorder", daemon=True)
        self._thread.start()

    def add(
        self, name: str, model: Model, request: ActRequest, inputs: Inputs, actions: np.ndarray
    ) -> None:
        if self._bytes_in - self._bytes_out > MAX_QUEUE_BYTES:
            self._not_queued += len(actions)
            self._cause = "the disk is too slow"
            return
        observations, masks, state = inputs
        size = STEP_BYTES + actions.nbytes + 2 * observations.nbytes  # the request has a copy
        if masks is not None:
            size += 2 * masks.nbytes
        if state is not None:
            size += 2 * state.nbytes
        self._bytes_in += size
        self._queue.append((size, time_ns(), name, model, request, inputs, actions))

    async def report_drops(self) -> None:
        """Until cancelled. The writing thread cannot do this, because a disk can block it."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            self._report()

    def close(self) -> None:
        self._closing.set()
        self._thread.join(CLOSE_SECONDS)
        if waiting := self._queue.copy():
            self._not_queued += sum(len(step[-1]) for step in waiting)
            self._cause = "the disk is too slow"
        self._report(final=True)

    def _report(self, final: bool = False) -> None:
        dropped = self._not_queued + self._not_written
        self._on_dropped(dropped - self._counted)
        self._drops.add(dropped - self._counted, self._cause)
        self._drops.report(final)
        self._counted = dropped

    def _write_all(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(0 if self._queue else FLUSH_SECONDS)
            self._write_queue(math.inf if closing else monotonic() + FLUSH_SECONDS)
            for name, file in list(self._files.items()):
                try:
                    if closing or file.is_old:
                        self._finish(name)
                    else:
                        file.flush()
                except OSError as error:
                    self._abandon(name, error)

    def _write_queue(self, until: float) -> None:
        """Write the steps that are queued now, but stop in time for the next flush."""
        steps_per_turn = 1 + len(self._queue) // MOST_PAUSES
        for count in range(len(self._queue)):
            size, time, name, model, request, inputs, actions = self._queue.popleft()
            try:
                message = encode_step(model, request, inputs, actions)
                self._write(name, model, time, len(actions), message)
            except OSError as error:
                self._abandon(name, error, len(actions))
            self._bytes_out += size
            if not count % steps_per_turn:
                sleep(PAUSE_SECONDS)
                if monotonic() > until:
                    return

    def _write(self, name: str, model: Model, time: int, rows: int, message: bytes) -> None:
        if file := self._files.get(name):
            if file.add(name, model, time, rows, message):
                return
            self._finish(name)
        remove_oldest(self._folders.values(), self._keep_bytes)
        file = self._files[name] = McapFile(self._folders[name], self._file_bytes)
        if not file.add(name, model, time, rows, message):
            self._not_written += rows
            self._cause = f"a request does not fit a file of {self._file_bytes} bytes"

    def _finish(self, name: str) -> None:
        self._files[name].finish()
        del self._files[name]

    def _abandon(self, name: str, error: OSError, rows: int = 0) -> None:
        """Give up a file after a failed write. The next step tries a new one."""
        if file := self._files.pop(name, None):
            rows += file.unflushed_rows
            file.close()
        self._not_written += rows
        self._cause = f"cannot write to {self._folders[name]}: {error.strerror}"


def encode_step(model: Model, request: ActRequest, inputs: Inputs, actions: np.ndarray) -> bytes:
    """A Step of recording.proto."""
    (observations, masks, state), rows = inputs, len(actions)
    step = StepColumns()
    step.client.append(request.client)
    step.step.append(request.sequence)
    step.rows.append(rows)
    step.digest.append(model.digest)
    step.episode_start.append(request.episode_start)
    step.continues.append(bytes(request.continues[:]) or bytes(rows))
    step.reward.append(np.array(request.reward[:], "<f8").tobytes() or NO_REWARD * rows)
    step.terminated.append(bytes(request.terminated[:]) or bytes(rows))
    seen = step.image if model.spec.observation.is_image else step.observation
    seen.append(observations.tobytes())
    if masks is not None:
        step.mask.append(masks.tobytes())
    if state is not None:
        step.state.append(state.tobytes())
    step.action.append(actions.tobytes())
    return step.SerializeToString()
