import asyncio

import pytest

import bdq
from bdq.serve.server import models
from bdq.serve.server.models import ModelRepository
from bdq.serve.wire import INTERNAL, code_of


@pytest.mark.parametrize("fault", [bdq.ModelError("Too many open files"), MemoryError()])
def test_a_watched_file_is_retried_after_a_passing_error(
    tmp_path, copy_file, contrary_file, monkeypatch, fault
):
    path, results, faults = tmp_path / "policy.onnx", [], [fault] * 3
    path.write_bytes(copy_file.read_bytes())
    repository = ModelRepository([path], lambda _, result: results.append(result))

    def load(path):
        if faults:
            raise faults.pop()
        return bdq.load(path)

    async def watch():
        watching = asyncio.create_task(repository.watch())
        while "loaded" not in results and not watching.done():
            await asyncio.sleep(0.01)

    monkeypatch.setattr(models, "load", load)
    monkeypatch.setattr(models, "WATCH_SECONDS", 0.005)
    path.write_bytes(contrary_file.read_bytes())
    asyncio.run(asyncio.wait_for(watch(), 20))
    assert results == ["refused", "loaded"]  # the retries are not counted or logged again
    assert repository.find("")[1].digest == bdq.load(contrary_file).digest


def test_only_an_unknown_model_is_not_found(copy_file):
    with pytest.raises(bdq.ConfigError) as unknown:
        ModelRepository([copy_file], print).find("other")
    assert (code_of(unknown.value), code_of(bdq.ConfigError("a setting"))) == (5, INTERNAL)
