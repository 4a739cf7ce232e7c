"""`bdq serve` as a child process, for the demo, the benchmarks and the tests."""

import os
import subprocess
import sys
from typing import Any, Self

from bdq.errors import Error


class ServerProcess:
    """Returns once the server is ready. `options` go to `subprocess.Popen`."""

    def __init__(
        self, *arguments: str | os.PathLike[str], listen: str = "127.0.0.1:0", **options: Any
    ) -> None:
        command = [sys.executable, "-m", "bdq", "serve", *arguments, "--listen", listen]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
        assert self.process.stdout
        with self.process.stdout:
            self.address = self.process.stdout.readline().strip()
        if not self.address:
            raise Error(f"the server did not start (exit code {self.process.wait()})")

    def stop(self) -> int:
        self.process.terminate()
        return self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
