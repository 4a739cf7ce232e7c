"""Simulators that wait, that allow one instance, that crash or hang, or that run on a cluster."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

import bdq
from bdq.train import resume, train
from bdq.train.checkpoint.run_dir import Run
from bdq.train.config import Traits, resolve
from bdq.train.networks.numpy_greedy import numpy_greedy
from helpers import arrays_of, needs_a_gpu, quick_train, same_arrays, score
from toys import Copy, Counter


@pytest.fixture(autouse=True)
def _workers_for_short_runs_too(monkeypatch):
    monkeypatch.setattr("bdq.train.sources.workers.SECONDS_WORTH_AN_INTERPRETER", 0)


@pytest.mark.parametrize(
    ("seconds", "at_once", "envs", "steps_per_update"),
    [(0.0051, None, 16, 8), (0.0201, None, 16, 2), (0.0201, None, 64, 8), (0.0051, 2, 16, 1)],
)
def test_the_dearer_a_step_the_more_is_learned_from_it(seconds, at_once, envs, steps_per_update):
    config = resolve({"envs": envs}, Traits(step_seconds=seconds, at_once=at_once))
    assert config.steps_per_update == steps_per_update
    assert 0.25 <= config.rollout * seconds < 0.5


@pytest.mark.parametrize("settings", [{}, {"bins": [3, 9], "layer_norm": False, "history": 2}])
def test_acting_in_numpy_makes_the_policys_own_choices(tmp_path, settings):
    learners = []
    quick_train(Copy, tmp_path, hidden=[16, 8], callback=learners.append, **settings)
    policy = learners[0].policy
    rows = np.float32(np.random.default_rng(0).normal(0, 5, (500, *policy.features.shape)))
    quick = numpy_greedy(policy)
    assert np.array_equal(quick.choices(rows), policy.choose(torch.tensor(rows))[1])
    rows[3, 0] = np.inf
    assert quick.choices(rows) is None


def test_a_waiting_simulator_gets_a_process_for_each_instance_and_the_same_run(tmp_path):
    class Waiting(Copy):
        def step(self, action):
            time.sleep(0.002)
            *result, _ = super().step(action)
            (tmp_path / f"pid {os.getpid()}").touch()
            return *result, {}

    settings = {"envs": 20, "rollout": 5, "steps": 300, "eval_episodes": 3}
    run = quick_train(Waiting, tmp_path / "a", **settings)
    assert len(list(tmp_path.glob("pid *"))) >= 1 + 20 + 3  # the trial, training and evaluation
    assert "eval_return" in run.metrics()[-1]
    alone = quick_train(Waiting, tmp_path / "b", workers=0, **settings)
    assert same_arrays(arrays_of(run), arrays_of(alone))


def test_one_environment_is_opened_once_and_evaluation_never_joins_an_episode(tmp_path):
    events, learners = [], []

    class Rig(Counter):
        def __init__(self):
            super().__init__(length=7)
            events.append("open")

        def close(self):
            events.append("close")

    run = quick_train(Rig, tmp_path, envs=1, rollout=10, eval_episodes=2, callback=learners.append)
    assert events == ["open", "close"]
    assert [row["eval_return"] for row in run.metrics() if "eval_return" in row] == [7, 7]
    assert {row["return"] for row in run.metrics()} == {7}
    times = learners[0].replay.sample(2000, 1, np.random.default_rng(0)).observations[..., 0]
    assert (times[1] == times[0] + 1).all()


class Fragile(Counter):
    """The first instance in a worker that is far enough into an episode fails, `times` times."""

    def __init__(self, folder, how, learner, times=1):
        super().__init__(length=30)
        self.folder, self.how, self.learner, self.times = folder, how, learner, times

    def reset(self, *, seed=None, options=None):
        self.doomed = False
        if seed is not None:  # training's seeds are large, and those of its checks are small
            self.training = seed > 1000 and os.getpid() != self.learner
        for number in range(self.times * self.training):
            with suppress(FileExistsError):
                (self.folder / f"failure {number}").touch(exist_ok=False)
                self.doomed = True
                break
        return super().reset(seed=seed)

    def reward(self, action):
        if self.doomed and self.time == 20:
            {
                "raises": lambda: 1 / 0,
                "dies": lambda: os._exit(1),
                "hangs": lambda: time.sleep(999),
            }[self.how]()
        return -1.0 if self.doomed else 1.0


@pytest.mark.parametrize("how", ["raises", "dies", "hangs"])
def test_a_failed_simulator_is_restarted_and_its_episode_is_forgotten(tmp_path, how):
    learner_pid, learners = os.getpid(), []
    settings = {"envs": 2, "workers": 2, "rollout": 8, "eval_episodes": 0, "steps": 10**7}
    settings["step_timeout"] = 2 if how == "hangs" else None

    def until_both_step_again(learner):
        learners.append(learner)
        return learner.replay.written.min() > 100

    run = quick_train(
        lambda: Fragile(tmp_path, how, learner_pid),
        tmp_path / "run",
        callback=until_both_step_again,
        **settings,
    )
    assert run.metrics()[-1]["restarts"] >= 1
    assert {row["return"] for row in run.metrics() if "return" in row} == {30}
    arrays = learners[0].replay.arrays
    assert -1 in arrays["rewards"]
    assert (arrays["rewards"][arrays["is_step"]] == 1).all()
    times = learners[0].replay.sample(2000, 1, np.random.default_rng(0)).observations[..., 0]
    assert (times[1] == times[0] + 1).all()


def test_a_simulator_that_keeps_failing_stops_the_run_which_saves_and_names_the_cause(tmp_path):
    learner_pid = os.getpid()
    settings = {"envs": 1, "workers": 1, "rollout": 8, "steps": 10**6}
    with pytest.raises(bdq.TrainingError, match=r"ZeroDivisionError.*restarting it 5 times"):
        quick_train(
            lambda: Fragile(tmp_path, "raises", learner_pid, 9), tmp_path / "run", **settings
        )
    assert Run(tmp_path / "run").spec().provenance["step"] == 6 * 16
    assert resume(tmp_path / "run", lambda: Counter(30), progress=False, callback=lambda _: True)


class OnTensors(VectorWrapper):
    def __init__(self, env, device):
        super().__init__(env)
        self.device, self.tensor = device, partial(torch.tensor, device=device)

    def array(self, tensor):
        assert tensor.device.type == self.device
        return tensor.cpu().numpy()

    def reset(self, *, seed=None, options=None):
        options = options and {"reset_mask": self.array(options["reset_mask"])}
        observations, info = self.env.reset(seed=seed, options=options)
        return self.tensor(observations, requires_grad=True), info

    def step(self, actions):
        *arrays, info = self.env.step(self.array(actions))
        return self.tensor(arrays[0], requires_grad=True), *map(self.tensor, arrays[1:]), info


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_a_gpu)])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environment_may_give_and_take_tensors(tmp_path, mode, device):
    def make():
        return OnTensors(SyncVectorEnv([Copy] * 8, autoreset_mode=mode), device)

    run = quick_train(make, tmp_path, steps=3000)
    assert score(run, Copy()) > 4.5
    assert run.spec().wrappers == ()


CLUSTER = """
import json, os, sys
import numpy as np
from bdq.train.sources.ray_setup import private_ray

with private_ray(local=True):
    from ray.cluster_utils import Cluster
    from bdq.train import resume
    from helpers import quick_train
    from toys import Copy

    def make(niceness=os.nice(0)):
        assert os.nice(0) == niceness, "a simulator has a lower priority than the learner"
        return Copy(pay=2)

    node = {"num_cpus": 1, "resources": {"TPU": 0}, "object_store_memory": 10**8}
    cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    try:
        doomed, written = [cluster.add_node(**node)], []

        def lose_a_node(learner):
            if doomed and learner.counters.step > 1000:
                cluster.remove_node(doomed.pop(), allow_graceful=False)
            written.append(learner.replay.written)
            # A killed node's workers can answer for some rounds more, so wait for them to miss one.
            all_stepped = np.diff(written, axis=0).all(1)
            return not all_stepped.all() and all_stepped[-5:].all()

        settings = {"address": cluster.address, "steps": 10**8, "eval_episodes": 0}
        run = quick_train(make, sys.argv[1], callback=lose_a_node, **settings)
        last = run.metrics()[-1]
        text = run.config_file.read_text()
        run.config_file.write_text(text.replace(str(10**8), str(last["step"] + 1000)))
        resume(run.path, make, progress=False)  # on the one node that is left
        print(json.dumps(last))
    finally:
        cluster.shutdown()
"""


def test_a_run_on_a_cluster_survives_the_loss_of_a_node_and_resumes_without_it(tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", CLUSTER, tmp_path], capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    stopped = json.loads(result.stdout.splitlines()[-1])
    assert stopped["restarts"] == 1
    assert Run(tmp_path).metrics()[-1]["step"] == stopped["step"] + 1000
    assert score(Run(tmp_path), Copy()) > 4


def test_a_vector_environment_takes_no_workers(tmp_path):
    with pytest.raises(bdq.ConfigError, match="steps itself"):
        train(SyncVectorEnv([Copy]), tmp_path, workers=2)
