"""From a server that records, through its files, to episodes."""

import asyncio
import logging
import resource
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import grpc
import numpy as np
import psutil
import pytest
from google.protobuf import descriptor_pb2, message_factory
from mcap.reader import make_reader

import bdq
from bdq.protos.policy_pb2 import ActRequest
from bdq.protos.policy_pb2_grpc import PolicyStub
from bdq.recordings import is_recording, read_recording
from bdq.serve.model import Model
from bdq.serve.process import ServerProcess
from bdq.serve.server import recorder as recorder_module
from bdq.serve.server.mcap_files import McapFile
from bdq.serve.server.recorder import Recorder
from bdq.serve.server.settings import ServerSettings
from helpers import eventually, open_channel


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """A stall of a loaded machine is neither a client's pause nor a hung disk."""
    monkeypatch.setattr("bdq.recordings.PAUSE_SECONDS", 600)
    monkeypatch.setattr(recorder_module, "CLOSE_SECONDS", 600)


def recorder_of(folder, dropped=None, models=("policy.onnx",), **settings):
    settings = ServerSettings(models=models, record=folder, **settings)
    return Recorder(settings, ([] if dropped is None else dropped).append)


def add(recorder, model, step, *, action=0.0, rows=1, name="policy", **fields):
    """A step whose observation is its number."""
    fields = {"client": "robot", "continues": [True] * rows} | fields
    inputs = np.full((rows, 3), step, np.float32), None, None
    actions = np.full((rows, 2), action, np.float32)
    recorder.add(name, model, ActRequest(sequence=step, **fields), inputs, actions)


def steps_in(folder):
    return [episode.observations[:, 0].tolist() for episode in read_recording(folder).episodes]


def eventually_recorded(folder, *outcomes):
    def recorded():
        with suppress(bdq.ConfigError):
            return steps_in(folder) in outcomes

    eventually(recorded)


def test_episodes_hold_what_the_client_applied_and_nothing_else(
    copy_file, local, tmp_path, socket_address
):
    assert not is_recording(tmp_path)
    with (
        ServerProcess(copy_file, "--record", tmp_path, listen=socket_address) as server,
        bdq.connect(server.address, 30, fallback=[0, 0]) as policy,
    ):

        def play(*steps):
            for step in steps:
                policy.act([step, (-1) ** step, 7], reward=None if step == 3 else step / 10)

        play(1, 2, 3)
        policy.reset()
        play(4, 5)
        server.process.send_signal(signal.SIGSTOP)
        eventually(lambda: psutil.Process(server.process.pid).status() == psutil.STATUS_STOPPED)
        policy.timeout = 0.02
        play(6)  # the server answers this one late, if there was time to send it
        server.process.send_signal(signal.SIGCONT)
        policy.timeout = 30
        play(7, 8)
        with pytest.raises(bdq.InputError):
            policy.act([np.nan, 0, 7])
        play(9, 10)
        with ThreadPoolExecutor(1) as other_robot:
            other_robot.submit(play, 50).result()
        play(11, 12)
        rest = [7, 8], [9, 10], [11, 12]
        eventually_recorded(tmp_path, [[1, 2, 3], [4, 5, 6], *rest], [[1, 2, 3], [4, 5], *rest])
        server.process.kill()
    spec, episodes = read_recording(tmp_path)
    assert is_recording(tmp_path)
    assert spec == local.spec
    assert episodes[0].rewards.tolist() == pytest.approx([0.2, np.nan], nan_ok=True)
    for observations, actions, _, masks, states, _ in episodes:
        assert np.array_equal(actions, local.act_batch(observations[:-1]))
        assert masks is states is None


def test_each_row_of_a_batch_is_a_robot_and_each_model_has_a_folder(
    stateful_file, masked_file, sense, tmp_path
):
    with ServerProcess(stateful_file, masked_file, "--record", tmp_path, "--workers=2") as server:
        with bdq.connect(server.address, 30, model=stateful_file.stem) as policy:
            for step in range(5):
                policy.reset(rows=[False, step == 3])
                policy.act_batch([sense(), sense()], reward=[step, -step])
        with bdq.connect(server.address, 30, model="masked") as policy:
            for allowed in range(3):
                policy.act([0, 0], mask=[*(np.arange(4) == allowed), *[True] * 5])
        request = ActRequest(model="masked", observation=[0, 0], mask=[True] * 9, reward=[1, 2])
        with (
            open_channel(server.address) as channel,
            pytest.raises(grpc.RpcError, match="one value for each of 1 rows"),
        ):
            PolicyStub(channel).Act(request)
    episodes = read_recording(tmp_path / stateful_file.stem).episodes
    assert [episode.rewards.tolist() for episode in episodes] == [[1, 2, 3, 4], [-1, -2], [-4]]
    for observations, actions, _, _, states, _ in episodes:
        outputs = bdq.load(stateful_file).infer(observations[:-1], None, states[:-1])[0]
        assert outputs[0] == pytest.approx(actions, abs=1e-4)
        assert outputs[1] == pytest.approx(states[1:], abs=1e-4)
        assert not states[0].any()
    (episode,) = read_recording(tmp_path / "masked").episodes
    assert (episode.masks.argmax(1).tolist(), episode.actions[:, 0].tolist()) == ([0, 1, 2], [1, 2])
    with pytest.raises(bdq.ContractError, match="mixes the steps of policies"):
        read_recording(tmp_path)


def test_a_termination_ends_its_episode_with_or_without_a_reset(copy_file, tmp_path):
    with (
        ServerProcess(copy_file, "--record", tmp_path) as server,
        bdq.connect(server.address, 30) as policy,
    ):
        for step in range(9):
            if step == 6:  # with the flag that the last episode left behind
                policy.reset()
            policy.act([step, 1, 7], reward=1, terminated=step in (2, 5, 6))
    assert steps_in(tmp_path) == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]
    assert [x.terminated for x in read_recording(tmp_path).episodes] == [True, True, False]


def test_a_tool_that_knows_only_mcap_and_protobuf_reads_a_step(local, tmp_path):
    recorder = recorder_of(tmp_path)
    add(recorder, local, 7, action=0.5, reward=[2.5], episode_start=True)
    recorder.close()
    (file,) = tmp_path.iterdir()
    with file.open("rb") as stream:
        ((schema, channel, message),) = make_reader(stream, validate_crcs=True).iter_messages()
    files = descriptor_pb2.FileDescriptorSet.FromString(schema.data).file
    kind = message_factory.GetMessages(files)[schema.name]
    assert (schema.encoding, channel.message_encoding) == ("protobuf", "protobuf")
    assert kind.FromString(message.data) == kind(
        client="robot",
        step=7,
        rows=1,
        digest=local.digest,
        episode_start=True,
        continues=[True],
        reward=[2.5],
        terminated=[False],
        observation=[7, 7, 7],
        action=[0.5, 0.5],
    )


def test_retries_count_once_and_gaps_cut_whichever_worker_wrote_them(local, tmp_path, monkeypatch):
    monkeypatch.setattr("bdq.recordings.PAUSE_SECONDS", 1)
    seconds = iter([*range(10), *range(100, 200)])  # a slow plant, which pauses after step 8
    monkeypatch.setattr(recorder_module, "time_ns", lambda: next(seconds) * 2 * 10**9)
    one, other = recorder_of(tmp_path), recorder_of(tmp_path)
    for recorder, step, action in [
        *[(one, 1, 0), (other, 2, 0), (one, 2, 0), (one, 3, 0)],
        *[(one, 4, 0), (other, 4, 1)],  # another model's answer to the same step
        *[(other, step, 0) for step in (5, 6, 7, 8, 9, 10, 12, 13)],
    ]:
        add(recorder, local, step, action=action)
    for step in 14, 15:
        add(one, local, step, client="")
    one.close()
    other.close()
    assert steps_in(tmp_path) == [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10], [12, 13]]


def test_a_replacement_with_the_same_contract_goes_on_with_the_episode(
    copy_file, local, with_spec, tmp_path
):
    named = Model(with_spec(copy_file, joint_names=("hip", "knee")))
    recorder = recorder_of(tmp_path)
    for step, model in enumerate([local, local, named]):
        add(recorder, model, step)
    recorder.close()
    assert (read_recording(tmp_path).spec, steps_in(tmp_path)) == (named.spec, [[0, 1, 2]])


def test_a_file_cut_anywhere_gives_its_whole_chunks_and_damage_is_named(
    local, tmp_path, monkeypatch
):
    monkeypatch.setattr(recorder_module, "FLUSH_SECONDS", 0.001)
    recorder = recorder_of(tmp_path)
    for step in range(1, 5):
        add(recorder, local, step)
        eventually_recorded(tmp_path, [list(range(1, step + 1))] if step > 1 else [])
    recorder.close()
    (file,) = tmp_path.iterdir()
    data, lengths = file.read_bytes(), []
    with file.open("rb") as stream:
        chunks = make_reader(stream).get_summary().chunk_indexes
    start, end = chunks[2].chunk_start_offset, chunks[3].chunk_start_offset + chunks[3].chunk_length
    for size in [*range(start, end + 20), len(data) - 3]:
        file.write_bytes(data[:size])
        lengths += map(len, steps_in(tmp_path))
    assert (sorted(lengths), set(lengths)) == (lengths, {2, 3, 4})
    file.write_bytes(data[: start + 70] + b"\xff" * 8 + data[start + 78 :])
    with pytest.raises(bdq.ConfigError, match=f"{file.name} is damaged"):
        read_recording(tmp_path)
    file.write_bytes(data[:100])
    with pytest.raises(bdq.ConfigError, match="holds no steps"):
        read_recording(tmp_path)


def test_the_oldest_files_make_room_but_never_an_open_one_or_a_strangers(local, tmp_path):
    (tmp_path / "incident").mkdir()
    kept = [tmp_path / "notes.mcap", tmp_path / "incident" / "bdq-0.mcap"]
    for file in kept:
        file.write_bytes(b"mine")
    idle, busy = (recorder_of(tmp_path, workers=2, record_max_bytes=2**20) for _ in range(2))
    add(idle, local, 1, client="idle")
    eventually(lambda: any(tmp_path.glob("bdq-*")))
    rng = np.random.default_rng(0)
    for step in range(100):  # 2 MB that do not compress
        request = ActRequest(client="busy", sequence=step, continues=[True] * 1000)
        observations, actions = (rng.random((1000, n), np.float32) for n in (3, 2))
        observations[0] = step
        busy.add("policy", local, request, (observations, None, None), actions)
    busy.close()
    add(idle, local, 2, client="idle")
    idle.close()
    assert 2**19 < sum(file.stat().st_size for file in tmp_path.iterdir()) <= 2**20
    oldest, newest, *_ = steps_in(tmp_path)
    assert (oldest, newest) == ([1, 2], list(range(int(newest[0]), 100)))
    assert [file.read_bytes() for file in kept] == [b"mine"] * 2


def test_a_disk_that_hangs_drops_steps_and_counts_each(local, tmp_path, monkeypatch, caplog):
    hanging, go, flush = threading.Event(), threading.Event(), McapFile.flush
    monkeypatch.setattr(McapFile, "flush", lambda f: (hanging.set(), go.wait(60), flush(f)))
    monkeypatch.setattr(recorder_module, "MAX_QUEUE_BYTES", 20_000)
    monkeypatch.setattr(logging.getLogger("bdq"), "propagate", True)
    recorder = recorder_of(tmp_path, dropped := [])
    add(recorder, local, 0)
    assert hanging.wait(60)
    for step in range(1, 100):
        add(recorder, local, step)
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(recorder.report_drops(), 0.5))
    go.set()
    recorder.close()
    (recorded,) = steps_in(tmp_path)
    assert 0 < sum(dropped) == 100 - len(recorded)
    assert caplog.messages == [f"{sum(dropped)} steps were not recorded: the disk is too slow"]


def test_a_full_disk_costs_no_step_and_recording_goes_on_after_it(
    copy_file, tmp_path, free_address
):
    metrics = free_address()

    def dropped():
        with build_opener(ProxyHandler({})).open(f"http://{metrics}") as page:
            lines = page.read().decode().splitlines()
        return next(float(x.split()[1]) for x in lines if x.startswith("bdq_recorder_dropped_t"))

    with (
        ServerProcess(copy_file, "--record", tmp_path, "--metrics", metrics) as server,
        bdq.connect(server.address, 30) as policy,
    ):
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (100, limits[1]))
        for step in range(20):
            policy.act([step, 1, 7])
        eventually(lambda: dropped() == 20)
        assert not list(tmp_path.iterdir())
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
        for step in 20, 21:
            policy.act([step, 1, 7])
    assert (steps_in(tmp_path), policy.misses) == ([[20, 21]], 0)


def test_a_folder_that_cannot_be_made_and_a_bad_reward_are_named(local):
    with pytest.raises(bdq.ConfigError, match="cannot record into"):
        recorder_of(Path(__file__) / "below a file")
    assert local.act([1, 1, 7], reward=3).tolist() == [1, 1]
    with pytest.raises(bdq.InputError, match="`reward` has 2 values for 1 observations"):
        local.act([1, 1, 7], reward=[1, 2])
    with pytest.raises(bdq.InputError, match="`reward` must be a number"):
        local.act([1, 1, 7], reward="good")
