"""Which policy a run hands on, however it ends, and the time that choosing may take."""

import multiprocessing
import os
import signal
import time

import numpy as np
import pytest

from bdq.train import train
from bdq.train.checkpoint.run_dir import Run
from bdq.train.evaluate import Evaluation
from bdq.train.learner import Learner
from bdq.train.selection import challenge
from helpers import config_of, eventually, quick_train, spec_of, train_and_save_often
from toys import UNIT, Copy, Counter


@pytest.mark.parametrize(
    ("final", "earlier", "later", "winner"),
    [
        (False, [[1, 2, 3]], [[4, 5, 6]], 200),  # the earlier score of 100 was luck
        (False, [[7, 8, 9]], [[4, 5, 6]], 100),
        (True, [[7, 8, 9]], [[4, 5, 6]], 100),
        (True, [[9, 0, 7]] * 3, [[4, 5, 6]] * 3, 200),  # too close to call
        (True, [[9, 0, 7], [9, 9, 9], [9, 9, 9]], [[4, 5, 6]] * 3, 100),
    ],
)
def test_the_best_must_win_on_fresh_episodes(tmp_path, final, earlier, later, winner):
    run, learner = Run(tmp_path), Learner(spec_of(UNIT, UNIT), config_of(hidden=[4]))

    def play(actor, match):
        returns = later if actor.policy is learner.policy else earlier
        return Evaluation(returns[match] if learner.counters.step == 200 else [100])

    with run.locked():
        for learner.counters.step in (100, 200):
            challenge(run, learner, play, final)
        learner.save(run.latest_file)
        assert run.spec().provenance["step"] == winner
        learner.counters.step = 300  # and then it is killed
        learner.save(run.latest_file)
    assert run.spec().provenance["step"] == 300


def test_a_run_stopped_at_any_moment_never_hands_on_a_stale_policy(tmp_path):
    context, rng = multiprocessing.get_context("forkserver"), np.random.default_rng(0)
    context.set_forkserver_preload(["helpers", "bdq.train.launch"])
    for number, stop in enumerate([signal.SIGINT, signal.SIGTERM, signal.SIGKILL] * 3):
        run = Run(tmp_path / str(number))
        process = context.Process(target=train_and_save_often, args=(Copy, run))
        process.start()
        try:
            eventually(run.best_file.exists)
            time.sleep(rng.uniform(0, 0.8))
        finally:
            os.kill(process.pid, stop)
            process.join()
        latest = run.spec("latest").provenance["step"]
        compared = max(
            row["step"]
            for row in [{"step": 0, "eval_return": 0}, *run.metrics()]
            if "eval_return" in row
        )
        assert max(run.spec().provenance["step"], compared) >= latest
        assert stop == signal.SIGKILL or latest == run.metrics()[-1]["step"]


def test_a_time_budget_holds_with_a_slow_simulator(tmp_path, monkeypatch):
    """The clock is the simulator's: 20 ms for each step, and no time for anything else."""
    now = [0.0]

    class Slow(Counter):
        def step(self, action):
            now[0] += 0.02
            return super().step(action)

    monkeypatch.setattr("bdq.train.loop.monotonic", lambda: now[0])
    monkeypatch.setattr("bdq.train.envs.trial.perf_counter", lambda: now[0])
    settings = {"workers": 0, "steps_per_update": 64, "progress": False}
    for seconds in (5, 300):
        now[0] = 0
        run = train(lambda: Slow(200), tmp_path / str(seconds), seconds=seconds, **settings)
        assert now[0] == pytest.approx(seconds, rel=0.2 if seconds == 5 else 0.1)
    assert "eval_return" in run.metrics()[-1]


def test_a_policy_that_never_ends_an_episode_is_not_evaluated_for_ever(tmp_path):
    class Stalling(Counter):
        def __init__(self):
            super().__init__(length=np.inf)

        def observe(self):
            return np.zeros(1, np.float32)

        def reward(self, action):
            self.quit = action == 1
            return 1.0 - 9 * self.quit

        def terminated(self):
            return self.quit

    assert quick_train(Stalling, tmp_path, steps=2000).metrics()[-1]["eval_return"] == 1000
