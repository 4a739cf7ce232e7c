"""The models that a server has, by name, and their reloading."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from bdq.errors import ContractError, Error
from bdq.serve.model import Model, load
from bdq.serve.wire import UnknownModelError

log = logging.getLogger(__name__)
WATCH_SECONDS = 0.5


class ModelRepository:
    def __init__(self, paths: list[Path], on_reload: Callable[[str, str], None]) -> None:
        self._paths = {path.stem: path for path in paths}
        self._file_versions = {name: _file_version(path) for name, path in self._paths.items()}
        self.models = {name: load(path) for name, path in self._paths.items()}
        self._on_reload = on_reload
        self._reloading = asyncio.Lock()

    def find(self, name: str) -> tuple[str, Model]:
        """A model and its name. The only model also answers to the empty name."""
        if model := self.models.get(name):
            return name, model
        if not name and len(self.models) == 1:
            return next(iter(self.models.items()))
        fault = f"no model is named {name[:100]!r}" if name else "the request names no model"
        raise UnknownModelError(f"{fault}; the server has {list(self.models)}")

    async def reload_all(self) -> None:
        for name in self.models:
            await self._reload(name)

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            for name, path in self._paths.items():
                if _file_version(path) != self._file_versions[name]:
                    await self._reload(name)

    async def _reload(self, name: str) -> None:
        async with self._reloading:
            path, old = self._paths[name], self.models[name]
            self._file_versions[name] = _file_version(path)
            try:
                new = await asyncio.to_thread(load, path)
                _check_same_contract(new, old)
            except Error as error:
                log.error("%r stays at %.12s: %s", name, old.digest, error)
                self._on_reload(name, "refused")
            else:
                self.models[name] = new  # a step holds one model throughout, so this is between two
                log.info("%r is now %.12s", name, new.digest)
                self._on_reload(name, "loaded")


def _check_same_contract(new: Model, old: Model) -> None:
    before = old.spec.contract_terms()
    if changed := [term for term, now in new.spec.contract_terms().items() if now != before[term]]:
        raise ContractError(f"the new file changes the contract ({', '.join(changed)})")


def _file_version(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size
