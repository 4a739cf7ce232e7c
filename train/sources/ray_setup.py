"""Keeping Ray from reporting on its users."""

import os
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def private_ray(local: bool) -> Iterator[None]:
    """Enter before importing Ray: no usage reports, no probes and, if `local`, only loopback."""
    switches = {"RAY_USAGE_STATS_ENABLED": "0", "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1"}
    switches["RAY_USAGE_STATS_REPORT_URL"] = ""  # a head can report even that reports are off
    with tempfile.TemporaryDirectory() as home:
        if local:
            # Even with reports off, a new head asks three clouds' metadata services where it is,
            # unless its home folder describes the cluster.
            Path(home, "ray_bootstrap_config.yaml").write_text("{}")
            switches |= {"HOME": home, "PYTHONUSERBASE": site.getuserbase()}
            switches |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # on any system: loopback only
        before = dict(os.environ)
        os.environ.update(switches)
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)
