import socket
import tempfile

import pytest

from bdq.serve.process import ServerProcess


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
