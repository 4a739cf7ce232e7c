import json
import socket
import tempfile
from dataclasses import replace

import numpy as np
import onnx
import pytest
from gymnasium import spaces

import bdq
from bdq.export import export
from bdq.export.graph import seal
from bdq.serve.model import SELF_TEST_KEY
from bdq.serve.process import ServerProcess
from helpers import quick_train
from toys import Toy

# "state" is also the name of an input of the graph.
SENSORS = spaces.Dict(
    arm=spaces.Dict(angles=spaces.Box(-1, 1, (2,)), gear=spaces.Discrete(3)),
    mass=spaces.Box(1, 2, (1,)),
    state=spaces.Box(20, 60, (1,)),
)
JOINTS = spaces.Box(np.float32([-1, 100]), np.float32([1, 103]))


@pytest.fixture
def free_address():
    """A function that gives a loopback address on which nothing listens."""

    def find():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return f"127.0.0.1:{probe.getsockname()[1]}"

    return find


@pytest.fixture(scope="session")
def unix_server(copy_file):
    with (
        tempfile.TemporaryDirectory() as folder,
        ServerProcess(copy_file, listen=f"unix:{folder}/s") as running,
    ):
        yield running


@pytest.fixture(scope="session")
def stateful_runs(folder):
    """Runs and their files, by the length of their history."""
    settings = {"smoothing": 0.3, "max_change": [0.1, 0.7], "privileged": ["mass"]}
    settings["observation_names"] = ["hip", "knee", "gear", "tank °C"]
    runs = {
        n: quick_train(lambda: Toy(SENSORS, JOINTS), folder / f"history{n}", history=n, **settings)
        for n in (1, 3)
    }
    return {n: (run, export(run, run.path.with_suffix(".onnx"))) for n, run in runs.items()}


@pytest.fixture(scope="session")
def stateful_file(stateful_runs):
    return stateful_runs[3][1]


@pytest.fixture(scope="session")
def stateful_server(stateful_file):
    with ServerProcess(stateful_file) as running:
        yield running


@pytest.fixture
def sense():
    """A function that gives an observation of the policies with state."""
    SENSORS.seed(0)
    return SENSORS.sample


@pytest.fixture(scope="session")
def with_spec():
    """A function that gives the bytes of a file with some terms of its spec changed."""

    def reseal(file, **terms):
        model = onnx.load(file)
        cases = next(entry.value for entry in model.metadata_props if entry.key == SELF_TEST_KEY)
        return seal(model, replace(bdq.load(file).spec, **terms), json.loads(cases))

    return reseal
