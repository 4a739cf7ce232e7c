import logging
import os
import re
import signal
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

import bdq
from bdq.protos.policy_pb2 import ActRequest
from bdq.protos.policy_pb2_grpc import PolicyStub
from bdq.serve.process import ServerProcess
from bdq.serve.server import log_writer, tally
from bdq.serve.server.incidents import Incidents
from bdq.serve.server.log_writer import LogWriter
from helpers import eventually, open_channel

UP = [1, 1, 7]
LINE = r"(\S+Z) (INFO|WARNING|ERROR) \[\d+\] (.*)"
FORGED = "x\n2030-01-01T00:00:00.000Z ERROR [1] forged\r\x1b[2J\u2028%s"


@pytest.fixture
def full_pipe():
    """The ends of a pipe on which the next write blocks."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with suppress(BlockingIOError):
        while True:
            os.write(writer, b"\n" * 4096)
    os.set_blocking(writer, True)
    with open(reader) as reading, open(writer, "w") as writing:
        yield reading, writing


def test_a_flood_becomes_a_few_timed_lines_that_count_all_of_it(copy_file, local, tmp_path):
    path, start = tmp_path / "log", datetime.now(UTC) - timedelta(seconds=1)
    with (
        path.open("w") as log,
        ServerProcess(copy_file, stderr=log, env=os.environ | {"TZ": "EST5"}) as server,
        open_channel(server.address) as channel,
    ):
        requests = [ActRequest(model=FORGED), ActRequest(observation=[99, 1, 7] * 2, batch=2)]
        list(PolicyStub(channel).ActStream(iter(requests)))
        eventually(lambda: path.read_text().count("WARNING") == 2)  # before the server stops
        list(PolicyStub(channel).ActStream(iter(requests * 99)))
    lines = [re.fullmatch(LINE, line).groups() for line in path.read_text().splitlines()]
    assert all(start <= datetime.fromisoformat(time) <= datetime.now(UTC) for time, *_ in lines)
    assert lines[0][1:] == ("INFO", f"'copy' is the model {local.digest}")
    assert {level for _, level, _ in lines} == {"INFO", "WARNING"}
    for total, text in [
        (100, "requests were refused with NOT_FOUND via stream; the latest: no model is named"),
        (200, "observations were unfamiliar to 'copy'; the latest in ['observation[0]']"),
    ]:
        counts = [int(message.split()[0]) for *_, message in lines if text in message]
        assert sum(counts) == total
        assert len(counts) < 20


def test_each_kind_is_logged_at_once_and_then_once_a_period(monkeypatch, caplog):
    incidents = Incidents(["100%"])
    monkeypatch.setattr(logging.getLogger("bdq"), "propagate", True)
    for second in range(12):
        monkeypatch.setattr(tally, "monotonic", lambda now=second: now)
        incidents.unfamiliar("100%", 2, [second])
        if second == 5:
            incidents.failed(KeyError("bug"))
        incidents.report()
    incidents.report(final=True)
    assert caplog.messages == [
        "2 observations were unfamiliar to '100%'; the latest in [0]",
        "1 requests failed; the latest: KeyError: 'bug'",
        "20 observations were unfamiliar to '100%'; the latest in [10]",
        "2 observations were unfamiliar to '100%'; the latest in [11]",
    ]


def test_a_blocked_stderr_stops_no_step_reload_or_exit(
    copy_file, contrary_file, tmp_path, full_pipe
):
    path = tmp_path / "policy.onnx"
    path.write_bytes(copy_file.read_bytes())
    with (
        ServerProcess(path, stderr=full_pipe[1]) as server,
        bdq.connect(server.address, 10) as policy,
    ):
        path.write_bytes(contrary_file.read_bytes())
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: policy.act(UP).tolist() == [-1, -1])
        assert server.stop() == 0


def test_each_record_is_one_line_or_is_counted_as_dropped(full_pipe, monkeypatch):
    monkeypatch.setattr(log_writer, "MAX_WAITING_LINES", 3)
    monkeypatch.setattr(log_writer, "CLOSE_SECONDS", 0)
    writer = LogWriter(full_pipe[1].fileno())
    for _ in range(10):
        writer.handle(logging.makeLogRecord({"levelname": "INFO", "msg": f"é {FORGED}"}))
    writer.finish()
    kept = dropped = 0
    for line in filter(str.strip, full_pipe[0]):
        message = re.fullmatch(LINE, line[:-1])[3]
        if count := re.fullmatch(r"(\d+) log lines were dropped: stderr was blocked", message):
            dropped += int(count[1])
        else:
            kept += 1
            assert message == "é " + ascii(FORGED)[1:-1]
        if kept + dropped == 10:
            break
    assert kept in (3, 4)  # the thread may have taken one from the queue
