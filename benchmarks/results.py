"""A file of results that a stopped benchmark resumes from. Delete it to measure afresh."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from bdq.files import replacing


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path

    def all(self) -> dict[str, Any]:
        return json.loads(self.path.read_text()) if self.path.exists() else {}

    def get(self, key: str, measure: Callable[..., Any], *arguments: Any) -> Any:
        """The stored result, measured first if there is none. Processes can share the file."""
        if key not in self.all():
            result = measure(*arguments)
            with FileLock(f"{self.path}.lock"), replacing(self.path) as file:
                entries = sorted({**self.all(), key: result}.items())
                lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries)
                file.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())
        return self.all()[key]
