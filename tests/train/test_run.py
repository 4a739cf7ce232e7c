import os
import signal
import subprocess
import tomllib

import numpy as np
import pytest

import bdq
from bdq.train import loop, resume, train
from bdq.train.checkpoint.archive import read_archive
from bdq.train.checkpoint.run_dir import Run
from helpers import COMMAND, arrays_of, bdq_command, eventually, quick_train, same_arrays
from toys import Copy, Spoiled


def saved_step(run):
    return read_archive(run.latest_file)[0]["counters"]["step"]


@pytest.mark.parametrize("optimizer", ["adam", "soap"])
def test_a_seed_gives_the_same_run_on_one_core_or_two(tmp_path, monkeypatch, optimizer):
    monkeypatch.setattr("bdq.train.sources.workers.SECONDS_WORTH_AN_INTERPRETER", 0)

    def outcome(name, **settings):
        settings |= {"steps": 2001, "eval_episodes": 1, "optimizer": optimizer}
        run = quick_train("Hopper-v5", tmp_path / name, **settings)
        return arrays_of(run), [{**row, "seconds": 0} for row in run.metrics()]

    one, two, other = outcome("a"), outcome("b", threads=2), outcome("c", seed=1)
    assert same_arrays(one[0], two[0])
    assert one[1] == two[1]
    assert one[1][-1]["step"] == 2001
    assert not same_arrays(one[0], other[0])


def test_a_runs_config_repeats_it(tmp_path, copy_run):
    again = train(out=tmp_path, config=copy_run.config_file, progress=False)
    assert same_arrays(arrays_of(again), arrays_of(copy_run))
    assert None not in tomllib.loads(again.config_file.read_text()).values()


def test_training_never_overwrites(copy_run):
    before = copy_run.latest_file.read_bytes()
    with pytest.raises(bdq.ConfigError, match="already exists"):
        quick_train(Copy, copy_run)
    assert copy_run.latest_file.read_bytes() == before


@pytest.mark.parametrize("settings", [{}, {"optimizer": "soap"}, {"preset": "paper"}])
def test_resuming_restores_everything(tmp_path, monkeypatch, settings):
    def stop(learner):
        return learner.counters.updates > 20

    run = quick_train(Copy, tmp_path, steps=1000, callback=stop, **settings)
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
    result = bdq_command("resume", run.path, ulimit=f"-f {(len(before) + 20_000) // 512}")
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


@pytest.mark.parametrize(
    ("part", "cause", "workers"),
    [
        ("reward", "reward is not finite", 0),
        ("observation", r"observation\[1\] is not finite", 0),
        ("observation", r"observation\[1\] is not finite", 1),
        ("crash", r"the motor fell off \(.*toys.py", 0),
    ],
)
def test_a_failing_environment_stops_the_run_with_the_step_and_cause(
    tmp_path, part, cause, workers
):
    with pytest.raises(bdq.TrainingError, match=f"step 1,536: .*{cause}"):
        quick_train(
            lambda: Spoiled(part, 100), tmp_path, steps=9000, workers=workers, eval_episodes=0
        )
    assert saved_step(Run(tmp_path)) == 1536


@pytest.mark.parametrize("optimizer", ["adam", "soap"])
def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, optimizer):
    settings = {"learning_rate": 1e30, "layer_norm": False, "steps": 4000, "optimizer": optimizer}
    with pytest.raises(bdq.TrainingError, match=r"step \d+.*not finite"):
        quick_train(Copy, tmp_path, **settings)
    Run(tmp_path).snapshot("latest").check_finite()


def test_a_run_whose_folder_is_renamed_never_writes_into_its_successor(tmp_path):
    def replace_the_folder(_):
        if not (tmp_path / "old").exists():
            (tmp_path / "run").rename(tmp_path / "old")
            bdq_command(
                "train", "toys:Copy-v0", "--out", tmp_path / "run", "--steps", 16, "--seed", 7
            )

    with pytest.raises(bdq.TrainingError, match="moved or removed"):
        quick_train(Copy, tmp_path / "run", callback=replace_the_folder)
    assert [Run(tmp_path / "run").spec(x).provenance["seed"] for x in ("best", "latest")] == [7, 7]
    assert resume(tmp_path / "old", Copy, progress=False).metrics()[-1]["step"] == 400


def test_paths_are_fixed_before_an_environment_can_change_the_folder(
    tmp_path, monkeypatch, copy_run
):
    def make():
        os.chdir(tmp_path / "scratch")
        return Copy()

    (tmp_path / "scratch").mkdir()
    monkeypatch.chdir(tmp_path)
    quick_train(make, "run", init=os.path.relpath(copy_run))
    assert (tmp_path / "run" / "latest.npz").exists()
    assert not list((tmp_path / "scratch").iterdir())


def test_running_out_of_memory_is_named(tmp_path):
    flags = "--hidden", 8192, 8192, 8192, "--threads", 1
    result = bdq_command("train", "toys:Copy-v0", "--out", tmp_path, *flags, ulimit=f"-d {2**20}")
    assert "does not fit in memory" in result.stderr
