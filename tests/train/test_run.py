import resource
import signal
import subprocess
import tomllib

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import bdq
from bdq.train import loop, resume, train
from bdq.train.checkpoint.archive import read_archive
from bdq.train.checkpoint.run_dir import Run
from bdq.train.sources.balance import learners_share
from bdq.train.sources.online import worker_count
from helpers import COMMAND, bdq_command, config_of, eventually, quick_train
from toys import UNIT, Copy, Masked, Spoiled, Toy

PARTS = "agent", "replay", "statistics"


def arrays_of(run):
    _, parts = read_archive(run.latest_file, *PARTS)
    return {(part, name): array for part in parts for name, array in parts[part].items()}


def same_arrays(one, other):
    return one.keys() == other.keys() and all(np.array_equal(one[k], other[k]) for k in one)


def saved_step(run):
    return read_archive(run.latest_file)[0]["counters"]["step"]


def test_a_seed_gives_the_same_run_on_one_core_or_two(tmp_path):
    def outcome(name, **settings):
        run = quick_train("Hopper-v5", tmp_path / name, steps=2001, eval_episodes=1, **settings)
        return arrays_of(run), [{**row, "seconds": 0} for row in run.metrics()]

    one, two, other = outcome("a"), outcome("b", threads=2), outcome("c", seed=1)
    assert same_arrays(one[0], two[0])
    assert one[1] == two[1]
    assert one[1][-1]["step"] == 2001
    assert not same_arrays(one[0], other[0])


@pytest.mark.parametrize("algo", ["bdq", "factored-pg"])
def test_a_run_is_the_same_however_its_environments_are_shared(tmp_path, monkeypatch, algo):
    def arrays(threads, share):
        monkeypatch.setattr("bdq.train.sources.online.learners_share", lambda *_: share)
        settings = {"algo": algo, "steps": 1500, "rollout": 16, "eval_episodes": 0}
        folder = tmp_path / f"{threads} {share}"
        return arrays_of(quick_train(Masked, folder, threads=threads, **settings))

    alone = arrays(1, 0)
    assert same_arrays(alone, arrays(4, 0))
    assert same_arrays(alone, arrays(2, 5))


@pytest.mark.parametrize(
    ("workers", "load", "share"), [(1, 0, 8), (1, 0.5, 4), (1, 0.8, 0), (1, 9, 0), (3, 1 / 6, 2)]
)
def test_the_learner_steps_what_lets_it_end_with_the_workers(workers, load, share):
    """With a load of 0.5, learning takes as long as 8 of the 16: 8 + 4 against the worker's 12."""
    assert learners_share(16, workers, load) == share


@pytest.mark.parametrize(
    ("cores", "threads", "workers"), [(1, None, 0), (2, None, 1), (2, 1, 0), (8, 2, 1), (8, 8, 4)]
)
def test_workers_keep_to_the_cores_that_a_run_was_given(monkeypatch, cores, threads, workers):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(cores))
    assert worker_count(config_of(threads=threads)) == workers


def test_a_runs_config_repeats_it(tmp_path, copy_run):
    again = train(out=tmp_path, config=copy_run.config_file, progress=False)
    assert same_arrays(arrays_of(again), arrays_of(copy_run))
    assert None not in tomllib.loads(again.config_file.read_text()).values()


def test_the_best_policy_is_the_one_that_evaluated_best(tmp_path):
    run = quick_train(Toy, tmp_path, steps=12_000, steps_per_update=64, eval_episodes=1)
    scores = [row["eval_return"] for row in run.metrics() if "eval_return" in row]
    assert len(scores) > 2
    assert run.snapshot().spec.provenance["eval_return"] == max(scores)


def test_training_never_overwrites(copy_run):
    before = copy_run.latest_file.read_bytes()
    with pytest.raises(bdq.ConfigError, match="already exists"):
        quick_train(Copy, copy_run)
    assert copy_run.latest_file.read_bytes() == before


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_resuming_restores_everything(tmp_path, monkeypatch, preset):
    def stop(learner):
        return learner.counters.updates > 20

    run = quick_train(Copy, tmp_path, steps=1000, preset=preset, callback=stop)
    description, before = read_archive(run.latest_file)[0], arrays_of(run)
    assert any(name.startswith("optimizer") for _, name in before)

    with monkeypatch.context() as patch:  # restore and save again, with nothing in between
        patch.setattr(loop.Loop, "train", lambda self, _: self._learner.save(run.latest_file))
        resume(run, Copy)
    after = arrays_of(run)
    assert (after.pop(("replay", "written")) - before.pop(("replay", "written")) <= 1).all()
    for key, array in before.items():
        assert np.array_equal(array, after[key][: len(array)] if array.ndim else after[key]), key
    assert read_archive(run.latest_file)[0] == description

    assert resume(run, Copy, progress=False).metrics()[-1]["step"] == 1000


def test_resume_takes_a_larger_budget_and_refuses_other_edits(tmp_path):
    run = quick_train("toys:Copy-v0", tmp_path)
    text = run.config_file.read_text()
    run.config_file.write_text(text.replace("gamma = 0.0", "gamma = 0.5"))
    with pytest.raises(bdq.ConfigError, match="gamma"):
        resume(run)
    run.config_file.write_text(text.replace("steps = 400", "steps = 700"))
    assert resume(run, progress=False).metrics()[-1]["step"] == 700


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signalled_run_resumes(tmp_path, number):
    run = Run(tmp_path)
    command = [*COMMAND, "train", "toys:Copy-v0", "--out", run, "--steps", "99999999"]
    with subprocess.Popen([*command, "--threads", "2"], stderr=subprocess.PIPE) as process:
        try:
            eventually(lambda: run.metrics_file.exists() and len(run.metrics()) > 1)
            if number == signal.SIGKILL:
                with pytest.raises(bdq.ConfigError, match="another process"):
                    resume(run)
                eventually(lambda: saved_step(run) and run.metrics()[-1]["step"] > saved_step(run))
        finally:
            process.send_signal(number)
        assert b"Traceback" not in process.communicate()[1]  # which waits for the workers too
    step = saved_step(run)
    assert process.returncode == (-9 if number == signal.SIGKILL else 128 + number)
    assert (step == run.metrics()[-1]["step"]) == (number != signal.SIGKILL)

    resume(run, progress=False, callback=lambda learner: learner.counters.step > step + 1000)
    steps = [row["step"] for row in run.metrics()]
    assert steps == sorted(set(steps))
    assert step < steps[-1] < step + 2000


def test_a_full_disk_leaves_the_last_checkpoint_to_resume_from(tmp_path):
    run = quick_train("toys:Copy-v0", tmp_path, steps=9000, callback=lambda _: True)
    before = run.latest_file.read_bytes()

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 20_000,) * 2)

    result = bdq_command("resume", run.path, preexec_fn=little_room)
    assert result.returncode == 1
    assert "cannot write" in result.stderr
    assert run.latest_file.read_bytes() == before
    assert not list(tmp_path.glob(".*partial"))
    assert resume(run, progress=False).metrics()[-1]["step"] == 9000


def test_a_flipped_bit_in_a_checkpoint_never_changes_the_policy_silently(tmp_path, copy_run):
    data, good = copy_run.best_file.read_bytes(), copy_run.snapshot().policy.state_dict()
    run, refused = Run(tmp_path), 0
    for place in np.random.default_rng(0).integers(len(data), size=200):
        run.best_file.write_bytes(data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :])
        try:
            weights = run.snapshot().policy.state_dict()
        except bdq.ModelError:
            refused += 1
        else:
            assert same_arrays(weights, good)
    assert refused > 150


def test_a_pickle_in_a_checkpoint_is_refused(tmp_path):
    np.savez(tmp_path / "latest.npz", description=np.array([{}], object))
    with pytest.raises(bdq.ModelError, match="allow_pickle"):
        Run(tmp_path).snapshot()


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("part", "cause"),
    [
        ("reward", "reward is not finite"),
        ("observation", r"observation\[1\] is not finite"),
        ("crash", r"the motor fell off \(.*toys.py"),
    ],
)
def test_a_failing_environment_stops_the_run_with_the_step_and_cause(
    tmp_path, part, cause, threads
):
    with pytest.raises(bdq.TrainingError, match=f"step 1,536: .*{cause}"):
        quick_train(
            lambda: Spoiled(part, 100), tmp_path, steps=9000, threads=threads, eval_episodes=0
        )
    Run(tmp_path).snapshot().check_finite()


def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    settings = {"learning_rate": 1e30, "layer_norm": False, "steps": 4000}
    with pytest.raises(bdq.TrainingError, match=r"step \d+.*not finite"):
        quick_train(Copy, tmp_path, **settings)
    Run(tmp_path).snapshot("latest").check_finite()


class Misshapen(Toy):
    def observe(self):
        return np.zeros(3)


class NoWayOut(Masked):
    def info(self):
        info = super().info()
        info["action_mask"][:4] *= self.time < 2
        return info


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Toy(UNIT, spaces.Box(-np.inf, np.inf, (1,))), "unbounded"),
        (Misshapen, r"observation has shape \(3,\), expected \(2,\)"),
        (lambda: Spoiled("observation", 1), "not finite"),
        (lambda: Spoiled("reward", 1), "not finite"),
        (lambda: Toy(length=np.inf), "no time limit"),
        (NoWayOut, r"forbids every bin of action\[0\]"),
        ("Hoper-v5", "Hopper"),
        (Toy(), "function that makes it"),
    ],
)
def test_the_check_names_what_is_wrong_before_a_folder_is_made(tmp_path, make, message):
    with pytest.raises(bdq.ConfigError, match=message):
        quick_train(make, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_names_follow_ctrl_and_the_period_follows_the_wrappers(tmp_path):
    class Twice(gymnasium.Wrapper):
        def step(self, action):
            self.env.step(action)
            return self.env.step(action)

    run = quick_train(lambda: Twice(gymnasium.make("Ant-v5")), tmp_path, steps=16, eval_episodes=0)
    spec = run.snapshot().spec
    assert spec.joint_names[:3] == ("hip_4", "ankle_4", "hip_1")  # the joints begin with hip_1
    assert spec.control_period == 0.1
