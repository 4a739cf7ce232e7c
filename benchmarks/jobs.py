"""Running a resumable list of jobs, one on each core."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from .results import Results


def run_jobs(results: Results, commands: dict[str, list], cores: list[int] | None = None) -> None:
    """Each command is pinned to one core, and prints its result as JSON on its last line."""
    free: SimpleQueue[int] = SimpleQueue()
    for core in cores or os.sched_getaffinity(0):
        free.put(core)

    def measure(key: str) -> Any:
        core = free.get()
        try:
            print("running", key, file=sys.stderr)
            command = ["taskset", "--cpu-list", str(core), *map(str, commands[key])]
            return json.loads(subprocess.check_output(command).splitlines()[-1])
        finally:
            free.put(core)

    with ThreadPoolExecutor(free.qsize()) as pool:
        list(pool.map(lambda key: results.get(key, measure, key), commands))
