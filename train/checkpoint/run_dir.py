"""A run's folder: its settings, metrics and checkpoints."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from filelock import FileLock, Timeout

from bdq.errors import ConfigError, TrainingError
from bdq.files import replacing
from bdq.spec import Spec

from .versions import read_checkpoint

if TYPE_CHECKING:
    from .snapshot import Snapshot

Which = Literal["best", "latest"]


class Run:
    """A run folder. It is path-like, so any function that takes a path takes it too."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()  # an environment may change the working directory
        self.config_file = self.path / "config.toml"
        self.metrics_file = self.path / "metrics.jsonl"
        self.latest_file = self.path / "latest.npz"  # the policy, and all that resuming needs
        self.best_file = self.path / "best.npz"  # the policy that evaluated best
        self._lock_file = self.path / ".lock"

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def metrics(self) -> list[dict[str, Any]]:
        self._require(self.metrics_file)
        lines = self.metrics_file.read_bytes().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.endswith(b"\n")]  # the last may be cut

    def policy_file(self, which: Which = "best") -> Path:
        """The best policy counts only if it has been compared with the latest, or is no older."""
        if which not in ("best", "latest"):
            raise ConfigError(f"the checkpoint is 'best' or 'latest', not {which!r}")
        if which == "best" and self.best_file.exists() and not self._best_is_stale():
            return self.best_file
        return self._require(self.latest_file)

    def spec(self, which: Which = "best") -> Spec:
        return Spec.from_dict(read_checkpoint(self.policy_file(which))[0]["spec"])

    def snapshot(self, which: Which = "best") -> Snapshot:
        return self.snapshot_of(self.policy_file(which))

    @staticmethod
    def snapshot_of(file: Path) -> Snapshot:
        from .snapshot import Snapshot  # torch, which the other methods do not need

        return Snapshot.load(file)

    def save(self, write: Callable[[Path], None], file: Path) -> None:
        """Write a checkpoint, if the folder at our path is still the one that we locked."""
        if not (
            self._lock_file.exists() and os.path.samestat(self._locked, self._lock_file.stat())
        ):
            raise TrainingError(
                f"{self.path} was moved or removed while the run was training, so it has stopped. "
                "`bdq resume` continues it from its folder's new place"
            )
        write(file)

    def refuse_if_taken(self) -> None:
        if self.path.is_file() or {*self.path.glob("*")} - {*self._leftovers(), self._lock_file}:
            raise ConfigError(
                f"{self.path} already exists, and training never overwrites: choose another "
                "folder, or continue a run with `bdq resume`"
            )

    def write_config(self, text: str) -> None:
        with replacing(self.config_file) as file:
            file.write(text.encode())

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._lock_file)
        try:
            lock.acquire(timeout=2)  # a killed run's simulators take a moment to exit
        except Timeout:
            raise ConfigError(f"another process is training in {self.path}") from None
        try:
            for partial in self._leftovers():
                partial.unlink()
            self._locked = self._lock_file.stat()  # the lock keeps it open, so it stays unique
            yield
        finally:
            lock.release()

    def _best_is_stale(self) -> bool:
        if not self.latest_file.exists():
            return False
        counters = read_checkpoint(self.latest_file)[0]["counters"]
        best_step = read_checkpoint(self.best_file)[0]["spec"]["provenance"]["step"]
        return max(best_step, counters["compared_step"]) < counters["step"]

    def _leftovers(self) -> Iterator[Path]:
        """What a kill during a save leaves behind."""
        return self.path.glob(".*.npz.*.partial")

    def _require(self, file: Path) -> Path:
        if not file.is_file():
            raise ConfigError(
                f"{self.path} is not a run folder with a {file.name}: give a folder that "
                "`bdq train --out` made"
            )
        return file
