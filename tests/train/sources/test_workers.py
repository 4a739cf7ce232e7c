import json
import subprocess
import sys
import textwrap
import threading

import psutil
import pytest

from bdq.train.checkpoint.run_dir import Run
from bdq.train.envs.trial import Timing
from bdq.train.hardware import usable_cores
from bdq.train.sources.balance import learners_share, worker_count
from helpers import arrays_of, config_of, eventually, quick_train, same_arrays
from toys import Masked

SCRIPT = """
import json, os, random, subprocess, sys, threading
from concurrent.futures import ThreadPoolExecutor
import gymnasium, numpy as np, torch
import toys
from bdq.train import train

def note(name, value):
    with open(name, "a") as file:
        print(json.dumps(value), file=file)

def run(env, **settings):
    settings = {"steps": 600, "workers": 2, "eval_episodes": 0, **settings}
    return train(env, "run", progress=False, **settings)

note("starts", 1)
"""


def run_script(folder, body, code=0):
    """As users write them: with no guard for `__main__`. Returns its stderr."""
    (folder / "script.py").write_text(SCRIPT + textwrap.dedent(body))
    result = subprocess.run(
        [sys.executable, "script.py"], cwd=folder, capture_output=True, text=True, timeout=200
    )
    assert result.returncode == code, result.stderr
    assert notes(folder, "starts") == [1]
    return result.stderr


def notes(folder, name):
    return [json.loads(line) for line in (folder / name).read_text().splitlines()]


@pytest.mark.parametrize("algo", ["bdq", "factored-pg"])
def test_a_run_is_the_same_however_its_environments_are_shared(tmp_path, monkeypatch, algo):
    def arrays(workers, share):
        monkeypatch.setattr("bdq.train.sources.online.learners_envs", lambda *_: share)
        settings = {"algo": algo, "steps": 1500, "rollout": 16, "eval_episodes": 0}
        return arrays_of(quick_train(Masked, tmp_path / str(workers), workers=workers, **settings))

    assert same_arrays(arrays(0, 0), arrays(3, 5))


@pytest.mark.parametrize(
    ("workers", "load", "share"), [(1, 0, 8), (1, 0.5, 4), (1, 0.8, 0), (1, 9, 0), (3, 1 / 6, 2)]
)
def test_the_learner_steps_what_lets_it_end_with_the_workers(workers, load, share):
    """With a load of 0.5, learning takes as long as 8 of the 16: 8 + 4 against the worker's 12."""
    assert learners_share(16, workers, load) == share


QUICK, SLOW = Timing(1e-4, 1e-4, 1e-4), Timing(5e-3, 5e-3, 5e-3, slow=True)


@pytest.mark.parametrize(
    ("timing", "cores", "settings", "workers"),
    [
        (QUICK, 1, {}, 0),
        (QUICK, 2, {}, 1),
        (QUICK, 8, {}, 4),
        (QUICK, 1, {"workers": 3}, 3),
        (SLOW, 8, {}, 8),
        (SLOW, 2, {"steps_per_update": 1}, 2),
        (SLOW._replace(waits=True), 1, {"envs": 40}, 40),
    ],
)
def test_workers_follow_the_simulator_and_then_the_cores(timing, cores, settings, workers):
    assert worker_count(config_of(**settings), timing, cores) == workers


@pytest.mark.parametrize(("cores", "threads", "usable"), [(2, None, 2), (2, 1, 1), (64, None, 8)])
def test_a_run_keeps_to_the_cores_that_it_was_given(monkeypatch, cores, threads, usable):
    monkeypatch.setattr("bdq.cpus.usable_cores", lambda: cores)
    assert usable_cores(config_of(threads=threads)) == usable


@pytest.mark.parametrize("warm", [False, True])
def test_a_simulator_with_threads_trains_in_workers_that_all_draw_their_own_numbers(tmp_path, warm):
    """With a thread running before training, the workers' host is a fresh interpreter."""
    (tmp_path / "physics.py").write_text(
        "import numpy as np\nfrom concurrent.futures import ThreadPoolExecutor\n"
        "pool, rng = ThreadPoolExecutor(1), np.random.default_rng(0)\n"
    )
    body = f"""
    import physics
    own = np.random.default_rng(0)

    class Threaded(toys.Copy):
        def reset(self, *, seed=None, options=None):
            if seed and seed > 1000:  # training's own first reset
                draws = [np.random.rand(), random.random(), torch.rand(1).item()]
                note("draws", [os.getpid(), *draws, own.random(), physics.rng.random()])
            return super().reset(seed=seed)

        def step(self, action):
            return physics.pool.submit(super().step, action).result()

    if {warm}:
        physics.pool.submit(int).result()
    gymnasium.register("Threaded-v0", "__main__:Threaded")
    pay = 2
    run(lambda: gymnasium.make("Threaded-v0", pay=pay))
    """
    run_script(tmp_path, body)
    pids, *draws = zip(*notes(tmp_path, "draws"), strict=True)
    assert len(set(pids)) == 2
    assert [len(set(stream)) for stream in draws] == [16] * 5


def test_what_a_fresh_interpreter_would_get_wrong_is_simulated_by_the_learner(tmp_path, caplog):
    lock, busy = threading.Lock(), threading.Event()

    def unpicklable():
        with lock:
            return Masked()

    threading.Thread(target=busy.wait).start()
    try:
        quick_train(unpicklable, tmp_path / "a", workers=1)
        assert "cannot be sent to a worker" in caplog.text
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Masked, "reward", lambda *_: 3.0)
            assert quick_train(Masked, tmp_path / "b", workers=1).metrics()[-1]["return"] == 15
        assert "acts differently" in caplog.text
    finally:
        busy.set()


@pytest.mark.parametrize(("ending", "code"), [("None", 0), ("os.kill(os.getpid(), 9)", -9)])
def test_no_simulators_program_outlives_the_run(tmp_path, ending, code):
    body = f"""
    learner = os.getpid()

    class External(toys.Copy):
        def __init__(self):
            super().__init__()
            quiet = dict(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            self.program = subprocess.Popen(["sleep", "100"], **quiet)
            note("pids", self.program.pid)
            if os.getpid() != learner:  # and one that it forgets
                note("pids", subprocess.Popen(["sleep", "100"], **quiet).pid)

        def close(self):
            self.program.terminate()
            note("codes", self.program.wait())

    run(External, envs=4, callback=lambda _: {ending})
    """
    run_script(tmp_path, body, code=code)
    assert notes(tmp_path, "codes") == [-15] * 5  # the trial's, and training's four

    def running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    eventually(lambda: not any(map(running, notes(tmp_path, "pids"))), 20)


def test_sigterm_saves_and_ends_a_run_whose_worker_hangs(tmp_path):
    body = """
    import time
    from bdq.train.sources import pool
    pool.SECONDS_TO_STOP = 0.1
    learner = os.getpid()

    class Hangs(toys.Copy):
        steps = 0

        def step(self, action):
            self.steps += 1
            if os.getpid() != learner and self.steps > 100:
                os.kill(learner, 15)
                time.sleep(1000)
            return super().step(action)

    run(Hangs, steps=10**6, workers=1)
    """
    run_script(tmp_path, body, code=143)
    assert Run(tmp_path / "run").spec().provenance["step"] == 1536
