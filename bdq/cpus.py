"""How many cores this process can keep busy."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """The cores in the process's affinity mask, or fewer under a container's CPU quota.

    A quota is rounded down, because more busy threads than it pays for are all throttled.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, math.floor(min([cores or 1, *_quotas()])))


def _quotas() -> Iterator[float]:
    """The CPU quota, in cores, of the process's cgroup and of each cgroup above it."""
    lines = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers:  # cgroup v2
            mount, files = CGROUP_ROOT, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = CGROUP_ROOT / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            # A container sees only part of the tree, and "max" or -1 means that there is no quota.
            with suppress(OSError, ValueError):
                text = " ".join((mount / folder / file).read_text() for file in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield quota / period
