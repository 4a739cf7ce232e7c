"""Logs: reading them from any of their forms, and judging a policy on them."""

from pathlib import Path

from bdq.errors import ConfigError, InputError, needs_extra
from bdq.recordings import is_recording
from bdq.spec import Spec
from bdq.train.config import Config
from bdq.train.config.defaults import TABLE

from .log import Log
from .recording import read_recorded


def read_log(config: Config, policy: Spec | None = None) -> Log:
    """The log that `config.dataset` names, laid out for `policy` or else for a new one."""
    assert config.dataset
    path = Path(config.dataset)
    try:
        recorded = is_recording(path)
        if path.is_file() and not recorded:
            with needs_extra("offline"):
                from .table import read_table
            return read_table(path, config, policy)
        if not path.exists() and path.suffix:  # a Minari id has no dot
            raise InputError("there is no such file")
        if given := [name for name in sorted(TABLE) if getattr(config, name)]:
            raise InputError(f"it is not a table, so {', '.join(given)} would be ignored")
        if recorded:
            return read_recorded(path, config, policy)
        if path.is_absolute():
            raise InputError("it is not a folder that `bdq serve --record` wrote into")
        with needs_extra("offline"):
            from .minari_dataset import read_minari
        return read_minari(config.dataset, config, policy)
    except InputError as error:
        raise ConfigError(f"cannot use the log {config.dataset!r}: {error}") from None
