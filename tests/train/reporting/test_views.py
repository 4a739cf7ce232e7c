"""Plots, TensorBoard events and videos."""

import ctypes.util
import struct

import imageio.v3 as imageio
import numpy as np
import pytest
from matplotlib.figure import Figure
from tensorboardX.proto.event_pb2 import Event

from bdq.train.reporting.plot import draw_curves, plot
from helpers import bdq_command, quick_train


def test_seeds_share_a_line_and_settings_get_their_own(tmp_path):
    variants = [{"seed": 0}, {"seed": 1}, {"bins": 3}]
    runs = [quick_train("toys:Copy-v0", tmp_path / f"${i}$", **v) for i, v in enumerate(variants)]
    plot(runs, tmp_path / "curves.svg", x="seconds")
    text = (tmp_path / "curves.svg").read_text()
    assert "bins=5 (n=2)" in text
    assert "bins=3 (n=1)" in text


def test_a_line_is_the_mean_of_the_curves_that_reach_each_point():
    axes = Figure().subplots()
    draw_curves(axes, {"a": [([0, 2], [0, 4]), ([0, 1, 2, 3], [2, 2, 2, 8])]})
    assert axes.lines[0].get_xydata().tolist() == [[0, 1], [1, 2], [2, 3], [3, 8]]


def test_events_hold_the_metrics(copy_run):
    (file,) = (copy_run.path / "tensorboard").iterdir()
    data, scalars = file.read_bytes(), []
    while data:  # a record is its length, a checksum, the event and a checksum
        (size,) = struct.unpack_from("<Q", data)
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        scalars += [(event.step, v.simple_value) for v in event.summary.value if v.tag == "return"]
    rows = [(row["step"], row["return"]) for row in copy_run.metrics()]
    assert np.array(scalars) == pytest.approx(np.array(rows))


@pytest.mark.skipif(not ctypes.util.find_library("EGL"), reason="needs EGL")
@pytest.mark.parametrize("name", ["a é.mp4", "a.gif"])
def test_a_video_with_no_screen(tmp_path, monkeypatch, name):
    monkeypatch.delenv("DISPLAY", raising=False)
    run = quick_train("bdq/Reacher3DOF-v0", tmp_path / "run", max_episode_steps=8)
    flags = "--config", run.config_file, "--episodes", "1", "--video", tmp_path / name
    result = bdq_command("eval", run.path, *flags)
    assert (result.returncode, result.stderr) == (0, "")
    frames = list(imageio.imiter(tmp_path / name))
    assert len(frames) == 8
    assert not np.array_equal(frames[0], frames[-1])
