import json

import pytest

import bdq
from bdq.train.checkpoint.run_dir import Run
from bdq.train.sweep.plan import read_trials
from helpers import bdq_command

SHARED = 'env = "toys:Copy-v0"\nsteps = 300\nseeds = [4, 5]\n'


def plan(tmp_path, text):
    path = tmp_path / "balayage é.toml"
    path.write_text(text, "utf-8-sig", newline="\r\n")
    return path


def test_a_search_gives_every_seed_the_same_points_every_time(tmp_path):
    text = "samples = 3\n[grid]\nbins = [2, 3]\n[search]\n"
    text += "learning_rate = {low=1e-4, high=1e-2, log=true}"
    trials = read_trials(plan(tmp_path, SHARED + text))
    assert trials == read_trials(plan(tmp_path, SHARED + text))
    assert [t.varied for t in trials[::2]] == [t.varied for t in trials[1::2]]
    rates = {trial.settings["learning_rate"] for trial in trials}
    assert (len(trials), len(rates)) == (12, 3)
    assert 1e-4 <= min(rates) < max(rates) <= 1e-2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[grid]\ngama = [0.5]", "did you mean 'gamma'"),
        ("[gird]\ngamma = [0.5]", "did you mean 'grid'"),
        ("[grid]\ngamma = [0.5, 2]", "gamma = 2"),
        ("[grid]\ngamma = []", "0 trials"),
        ("[search]\ngamma = {low = 0.1, hihg = 0.9}", "did you mean 'high'"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(tmp_path, text, cause):
    with pytest.raises(bdq.ConfigError, match=cause):
        read_trials(plan(tmp_path, SHARED + text))


def test_a_local_sweep_ranks_by_the_mean_over_seeds_and_resumes(tmp_path):
    file, out = plan(tmp_path, SHARED + "[grid]\nsteps = [16, 1500]\ngamma = [0]"), tmp_path / "out"
    result = bdq_command("sweep", file, "--out", out)
    assert result.returncode == 0, result.stderr
    best, worst = json.loads((out / "ranking.json").read_text())
    assert [best["settings"]["steps"], worst["settings"]["steps"]] == [1500, 16]
    assert best["mean_return"] == sum(run["return"] for run in best["runs"].values()) / 2
    assert Run(out / "001-seed5").snapshot().config.seed == 5

    before = (out / "001-seed4/latest.npz").stat()
    assert bdq_command("sweep", file, "--out", out).stdout == result.stdout
    assert (out / "001-seed4/latest.npz").stat().st_mtime_ns == before.st_mtime_ns
    assert "other settings" in bdq_command("sweep", plan(tmp_path, SHARED), "--out", out).stderr
