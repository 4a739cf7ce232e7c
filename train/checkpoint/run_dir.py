"""A run's folder: its settings, metrics and checkpoints."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from filelock import FileLock, Timeout

from bdq.errors import ConfigError
from bdq.files import replacing
from bdq.spec import Spec

from .versions import read_checkpoint

if TYPE_CHECKING:
    from .snapshot import Snapshot

Which = Literal["best", "latest"]


class Run:
    """A run folder. It is path-like, so any function that takes a path takes it too."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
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
        """Until a run has been evaluated, its best policy is its latest."""
        if which not in ("best", "latest"):
            raise ConfigError(f"the checkpoint is 'best' or 'latest', not {which!r}")
        if which == "best" and self.best_file.exists():
            return self.best_file
        return self._require(self.latest_file)

    def spec(self, which: Which = "best") -> Spec:
        return Spec.from_dict(read_checkpoint(self.policy_file(which))[0]["spec"])

    def snapshot(self, which: Which = "best") -> "Snapshot":
        from .snapshot import Snapshot  # torch, which the other methods do not need

        return Snapshot.load(self.policy_file(which))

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
            lock.acquire(timeout=2)  # a killed run's simulators take a moment to let go
        except Timeout:
            raise ConfigError(f"another process is training in {self.path}") from None
        try:
            for partial in self._leftovers():
                partial.unlink()
            yield
        finally:
            lock.release()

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
