"""The models that a server has, by name, and their reloading."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from bdq.errors import ContractError, Error
from bdq.serve.model import Model, load
from bdq.serve.wire import UnknownModelError

from .lineage import Lineage

log = logging.getLogger(__name__)
WATCH_SECONDS = 0.5
MAX_RETRY_SECONDS = 4.0


@dataclass
class Retry:
    """When to try again a file that could not be loaded. The delay doubles each time."""

    delay: float
    due: float


class ModelRepository:
    def __init__(self, paths: list[Path], on_reload: Callable[[str, str], None]) -> None:
        self._paths = {path.stem: path for path in paths}
        self._versions = {name: _file_version(path) for name, path in self._paths.items()}
        self.models = {name: _load_and_time(path) for name, path in self._paths.items()}
        self.lineages = {name: Lineage(model.spec) for name, model in self.models.items()}
        self._retries: dict[str, Retry] = {}
        self._on_reload = on_reload
        self._reloading = asyncio.Lock()

    def find(self, name: str) -> tuple[str, Model]:
        """A model and its name. If there is only one model, the empty name finds it too."""
        if model := self.models.get(name):
            return name, model
        if not name and len(self.models) == 1:
            return next(iter(self.models.items()))
        fault = f"no model is named {name[:100]!r}" if name else "the request names no model"
        raise UnknownModelError(f"{fault}; the server has {list(self.models)}")

    def require(self, contract: str) -> None:
        """Stand in for a reload's check, where a new server replaces one that has live clients."""
        for name, model in self.models.items():
            if not model.spec.accepts(contract):
                raise ContractError(
                    f"{name!r} has the contract {model.spec.contract}, which does not fit the "
                    f"required {contract!r}"
                )

    async def reload_all(self) -> None:
        for name in self.models:
            await self._reload(name)

    async def watch(self) -> None:
        """Reload each file that changes, and retry each that failed to load, until cancelled."""
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            for name, path in self._paths.items():
                if _file_version(path) != self._versions[name]:
                    await self._reload(name)
                elif (retry := self._retries.get(name)) and monotonic() >= retry.due:
                    await self._reload(name, retry)

    async def _reload(self, name: str, retry: Retry | None = None) -> None:
        async with self._reloading:
            path, old = self._paths[name], self.models[name]
            self._versions[name] = _file_version(path)
            self._retries.pop(name, None)
            try:
                new = await asyncio.to_thread(_load_and_time, path)
                self.lineages[name].add(new.spec)
            except Exception as error:  # whatever it is, the old model goes on serving
                # Only another contract is sure to last. A lack of file descriptors or of memory
                # passes, and so can a bad read from a network disk.
                if not isinstance(error, ContractError):
                    delay = min(2 * retry.delay, MAX_RETRY_SECONDS) if retry else WATCH_SECONDS
                    self._retries[name] = Retry(delay, monotonic() + delay)
                if not retry or isinstance(error, ContractError):
                    cause = error if isinstance(error, Error) else repr(error)
                    log.error("%r keeps its model %s: %s", name, old.digest, cause)
                    self._on_reload(name, "refused")
            else:
                self.models[name] = new  # a step that has begun keeps the model that it found
                log.info("%r is now the model %s", name, new.digest)
                self._on_reload(name, "loaded")


def _load_and_time(path: Path) -> Model:
    model = load(path)
    # This also measures the cost now, so that no request waits for that.
    log.debug("%s takes %.1f us a row", path, model.seconds_per_row * 1e6)
    return model


def _file_version(path: Path) -> tuple[int, int, int] | None:
    """A value that changes when the file is written or replaced, or None if it is missing."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size
