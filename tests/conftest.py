import functools
import gc
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from torch.onnx._internal.exporter._registration import ONNXRegistry

import bdq
from bdq.export import export
from bdq.serve.process import ServerProcess
from helpers import quick_train
from toys import Copy, Masked

os.environ["PYTHONPATH"] = str(Path(__file__).parent / "support")  # for `toys:Copy-v0`
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
gc.set_threshold(100_000)  # as the command does
# torch would list its ONNX operators again for each of a hundred exports, in 40% of their time.
ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("shared é")


@pytest.fixture(scope="session")
def copy_run(folder):
    return quick_train("toys:Copy-v0", folder / "copy", steps=4000)


@pytest.fixture(scope="session")
def copy_file(copy_run, folder):
    return export(copy_run, folder / "copy.onnx")


@pytest.fixture(scope="session")
def contrary_file(folder):
    """The contract of `copy_file`, and the opposite actions."""
    run = quick_train(lambda: Copy(pay=-1), folder / "contrary", steps=4000)
    return export(run, folder / "contrary.onnx")


@pytest.fixture(scope="session")
def masked_file(folder):
    return export(quick_train(Masked, folder / "masked", steps=8000), folder / "masked.onnx")


@pytest.fixture(scope="session")
def local(copy_file):
    return bdq.load(copy_file)


@pytest.fixture
def observations():
    """Some that `Copy` could give."""
    rng = np.random.default_rng(0)
    rows = rng.choice([-1.0, 1.0], (300, 3)) + rng.uniform(-0.2, 0.2, (300, 3))
    rows[:, 2] = 7
    return rows.astype(np.float32)


@pytest.fixture
def socket_address():
    with tempfile.TemporaryDirectory(prefix="é %41 ") as short:  # a socket's path has a limit
        yield f"unix:{short}/s"


@pytest.fixture(scope="session")
def server(copy_file):
    with ServerProcess(copy_file, "--max-batch", "300") as running:
        yield running
