from itertools import groupby

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from bdq.train import train
from bdq.train.reporting.plot import plot
from helpers import QUICK, quick_train
from toys import Copy, Counter


class Informative(Counter):
    def info(self):
        numbers = {"time": self.time, "is_success": self.time == 5, "broken": np.nan, "step": -1}
        return {**numbers, "name": "text", "vector": np.zeros(2)}


def test_the_schedules_follow_the_budget(tmp_path):
    settings = {"epsilon": (0.9, 0.1), "learning_rate": (0.01, 0.002), "envs": 4, "rollout": 5}
    rows = quick_train(Copy, tmp_path, steps=1000, **settings).metrics()
    for row in rows:  # a row is one round, of 20 steps
        progress = (row["step"] - 20) / 1000
        assert row["epsilon"] == pytest.approx(1 if progress < 0.1 else 0.9 - 0.8 * progress)
        if row["updates"]:
            assert row["learning_rate"] == pytest.approx(0.01 - 0.008 * progress)
    assert rows[-1]["updates"] == (980 - 100) // 8


@pytest.mark.parametrize(
    ("algo", "own"),
    [("bdq", {"epsilon"}), ("ddpg", {"noise", "actor_loss"}), ("factored-pg", {"actor_loss"})],
)
def test_every_agent_names_its_figures(tmp_path, algo, own):
    row = quick_train(Copy, tmp_path, algo=algo, rollout=4).metrics()[-1]
    assert row.keys() >= {"loss", "td_loss", "td_error", "q_value", "learning_rate", *own}


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_info_is_averaged_over_steps_and_success_over_episodes(tmp_path, mode):
    def make():
        return SyncVectorEnv([Informative] * 2, autoreset_mode=mode) if mode else Informative()

    run = quick_train(make, tmp_path / "run", envs=2, rollout=30, steps=300, eval_episodes=0)
    row = run.metrics()[0]
    figures = {key: value for key, value in row.items() if key.startswith("info/")}
    assert figures == {"info/time": 3, "info/is_success": 1, "info/step": -1}
    plot([run], tmp_path / "success.svg", y="is_success")
    assert "info/is_success" in (tmp_path / "success.svg").read_text()


def test_the_return_is_that_of_whole_episodes_across_rounds(tmp_path):
    def make():
        return gymnasium.wrappers.TransformReward(Counter(7), lambda reward: 2 * reward)

    rows = quick_train(make, tmp_path, envs=2, rollout=3).metrics()
    assert {row["return"] for row in rows if "return" in row} == {14}


def test_the_progress_line_drops_a_greedy_return_that_has_grown_old(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("bdq.train.reporting.report.LOG_SECONDS", 0)
    with caplog.at_level("INFO", "bdq"):
        run = train(Copy, tmp_path, **QUICK, steps=4000, eval_episodes=200)
    lines = [line for line in caplog.messages if " steps " in line]
    assert sum("eval_return" in row for row in run.metrics()) == 2  # early, and at the end
    assert [shown for shown, _ in groupby("greedy" in line for line in lines)][-3:] == [1, 0, 1]
