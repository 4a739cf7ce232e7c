"""A queue of training runs for idle cores. Each job runs from a frozen copy of the code.

Jobs are files, so any number of processes can add to the queue or work on it, and a stopped worker
loses only the job that it was running.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from filelock import FileLock, Timeout

from .results import Results

FOLDER = Path(".queue").absolute()
POLL_SECONDS = 2.0


def freeze(checkout: Path, script: Path) -> Path:
    """Copy a checkout's `bdq` package with `script` beside it, and return the script's copy."""
    draft = FOLDER / "code" / f"draft-{os.getpid()}"
    shutil.copytree(checkout / "bdq", draft / "bdq", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(script, draft)
    digest = hashlib.sha256()
    for file in sorted(draft.rglob("*.py")):
        digest.update(file.read_bytes())
    frozen = draft.with_name(digest.hexdigest()[:12])
    if frozen.exists():
        shutil.rmtree(draft)
    else:
        draft.rename(frozen)
    return frozen / script.name  # Python looks for `bdq` in a script's own folder first


def add(results: Results, key: str, arguments: list) -> None:
    """Queue a Python script that prints its result as JSON on its last line, unless it waits."""
    job = {"results": str(results.path.absolute()), "key": key, "arguments": arguments}
    name = hashlib.sha256(f"{job['results']} {key}".encode()).hexdigest()[:12]
    if any(FOLDER.glob(f"jobs/*-{name}.json")):
        return
    (FOLDER / "jobs").mkdir(parents=True, exist_ok=True)
    draft = FOLDER / "jobs" / f"{time.time_ns()}-{name}.draft"
    draft.write_text(json.dumps(job, default=str))
    draft.rename(draft.with_suffix(".json"))


def waiting() -> list[Path]:
    return sorted(FOLDER.glob("jobs/*.json"))


def work(stay: bool) -> None:
    """Run jobs one at a time, oldest first. With `stay`, wait for more when there are none."""
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    while True:
        if not any(map(_run_unless_taken, waiting())):
            if not stay:
                return
            time.sleep(POLL_SECONDS)


def _run_unless_taken(file: Path) -> bool:
    lock_file = file.with_suffix(".lock")
    try:
        with FileLock(lock_file, blocking=False):
            if file.exists():
                _run(file)
    except Timeout:
        return False
    lock_file.unlink(missing_ok=True)
    return True


def _run(file: Path) -> None:
    job = json.loads(file.read_text())
    print("running", job["key"], file=sys.stderr)

    def measure() -> object:
        output = subprocess.check_output([sys.executable, *map(str, job["arguments"])])
        return json.loads(output.splitlines()[-1])

    try:
        Results(Path(job["results"])).get(job["key"], measure)
    except subprocess.CalledProcessError:
        file.rename(file.with_suffix(".failed"))
    else:
        file.unlink(missing_ok=True)  # it may have been taken off the queue meanwhile
