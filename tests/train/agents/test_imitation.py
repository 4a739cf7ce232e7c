"""awr and clone: worked examples, and what they learn from small tables."""

import json

import numpy as np
import pytest
import torch

import bdq
from bdq.cli import main
from bdq.export import export
from bdq.train import resume, train
from bdq.train.agents.returns import advantage_weights, imitation_loss
from bdq.train.networks.grid import Grid
from bdq.train.networks.imitation import mode_weights

SMALL = {"hidden": [32], "batch_size": 128, "learning_rate": (1e-2, 1e-4), "progress": False}
STATES = np.linspace(-0.9, 0.9, 19)[:, None]


def table(path, act, reward=lambda x, u: 1000 - np.abs(u[:, 0] - 3.1), rows=2000):
    """A state x that no action changes, and the actions u that `act` gives for it."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, rows)
    u = np.column_stack(act(x, rng))
    actions = [f"u{branch}" for branch in range(u.shape[1])]
    header = ",".join(["x", *actions, "r", "luck"])
    luck = rng.normal(size=rows)
    values = np.column_stack([x, u, reward(x, u), luck])
    np.savetxt(path / "log.csv", values, "%.6f", ",", header=header, comments="")
    return {"dataset": path / "log.csv", "observations": "x", "actions": actions, "reward": "r"}


def test_two_hot_weights_have_the_action_as_their_mean():
    weights = Grid([[0, 1, 3], [5, 6]]).two_hot(torch.tensor([[1.5, 9.0], [0.0, 5.5]]))
    assert weights.tolist() == [[[0, 0.75, 0.25], [0, 1, 0]], [[1, 0, 0], [0.5, 0.5, 0]]]


def test_the_imitation_loss_leaves_out_forbidden_bins():
    logits, targets = torch.tensor([[[1.0, 3, 0]]]).log(), torch.tensor([[[0.5, 0.5, 0]]])
    assert imitation_loss(logits, targets).item() == pytest.approx(-np.log(1 / 4 * 3 / 4) / 2)


def test_advantage_weights_are_milder_where_the_state_explains_the_returns():
    advantages, values = torch.tensor([-1.0, 0, 1]), torch.tensor([-1.0, 0, 1])
    explained = advantage_weights(advantages + values, values, 2)  # 3/4 of the returns' variance
    expected = np.exp(np.array([-1, 0, 1]) / (2 * 0.75 * 1.4826))
    assert explained.tolist() == pytest.approx(expected / expected.mean())
    _, typical, best = advantage_weights(100 * advantages, 0 * values, 2)
    assert (best / typical).item() == pytest.approx(np.exp(1 / (2 * 0.15 * 1.4826)))
    _, typical, best = advantage_weights(torch.tensor([-1.0, 0, 50]), 0 * values, 2)
    assert (best / typical).item() == pytest.approx(20)


def test_a_mode_ends_at_its_valley():
    logits = torch.tensor([[[4.0, 10, 5, 2, 9, 0.5]]]).log()
    weights = mode_weights(logits, torch.tensor([[1]]), floor=0.1)
    assert weights[0, 0].tolist() == pytest.approx(np.array([3, 9, 4, 1, 1, 0]) / 18)


def test_a_clone_is_precise_keeps_levels_and_never_averages_two_modes(tmp_path):
    def act(x, rng):
        either = rng.choice([1, 9], len(x)) + rng.normal(0, 0.2, len(x))
        return 3.1 + 0.05 * x, np.where(x > 0.05, 7.3, 0.5), either

    log = table(tmp_path, act) | {"action_bounds": (0, 10), "algo": "clone", "steps": 600}
    run = train(out=tmp_path / "run", callback=lambda x: x.counters.step > 200, **log, **SMALL)
    last = resume(run, progress=False).metrics()[-1]
    assert last["updates"] == 600
    assert 0.1 < last["held_out_action_error"] < 0.17  # half of the third branch's are 8 away
    fine, level, either = bdq.load(export(run, tmp_path / "p.onnx")).act_batch(STATES).T
    assert fine == pytest.approx(3.1 + 0.05 * STATES[:, 0], abs=0.002)
    assert np.array_equal(level, np.where(STATES[:, 0] > 0.05, np.float32(7.3), 0.5))
    assert np.abs(either - 5) == pytest.approx(4, abs=0.2)


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """A log of 2.6 +- 0.5, where 3.1 is best and the second action does not matter; and a run."""
    folder = tmp_path_factory.mktemp("noisy")
    log = table(folder, lambda x, rng: rng.normal(2.6, 0.5, (2, len(x))), rows=3000)
    settings = {"steps": 400, "gamma": 0, "privileged": "luck", "action_bounds": (0, 10)}
    return log, train(out=folder / "run", **log, **settings, **SMALL)


def test_the_default_improves_what_matters_and_leaves_the_rest(noisy):
    matters, other = noisy[1].snapshot().actor().act_batch(STATES).T
    assert matters == pytest.approx(3.05, abs=0.12)
    assert other == pytest.approx(2.6, abs=0.15)


def evidence(capsys, run, log, *flags):
    assert main(["eval", str(run.path), "--dataset", str(log["dataset"]), *flags]) == 0
    return capsys.readouterr().out


def test_the_estimate_finds_the_true_return(noisy, capsys):
    log, run = noisy
    found = json.loads(evidence(capsys, run, log, "--json"))
    logged = np.loadtxt(log["dataset"], delimiter=",", skiprows=1)
    actions = run.snapshot().actor().act_batch(logged[:, :1])
    true = (1000 - np.abs(actions[:, 0] - 3.1)).sum()
    assert found["action_error"] == pytest.approx(np.abs(actions - logged[:, 1:3]).mean() / 10)
    assert found["logged_return"] == pytest.approx(logged[:, 3].sum())
    gain = found["estimated_return"] - found["logged_return"]
    assert gain == pytest.approx(true - found["logged_return"], rel=0.5)
    assert found["logged_return"] < found["estimated_return_interval"][0]


def test_a_log_that_never_tries_the_policys_actions_gives_no_estimate(noisy, tmp_path, capsys):
    log = table(tmp_path, lambda x, rng: rng.normal([[1], [2.6]], 0.2, (2, len(x))), rows=600)
    assert "none: in 100% of the steps the policy's u0" in evidence(capsys, noisy[1], log)
    log = table(tmp_path, lambda x, rng: (x + 3, x + 3), rows=20)
    assert "none: the log has 19 steps" in evidence(capsys, noisy[1], log)
    assert main(["eval", str(noisy[1].path), "--dataset", "log.csv", "--delay", "1"]) == 1
    assert "--delay would be ignored" in capsys.readouterr().err


def test_a_policy_between_the_logs_two_habits_gives_no_estimate(noisy, tmp_path, capsys):
    """Its actions are the log's mean, so only their likelihood can show that they are untried."""

    def either_side(x, rng):
        return rng.normal([[3.05], [2.6]], 0.1, (2, len(x))) + rng.choice([-1, 1], (2, len(x)))

    assert "as often as its own" in evidence(capsys, noisy[1], table(tmp_path, either_side))


def test_a_smoothed_and_limited_policy_still_gives_the_logged_actions(tmp_path):
    def filtered(x, rng):
        commands = [0.0]
        for target in x:
            commands.append(0.6 * commands[-1] + 0.4 * target)
        return [commands[1:]]

    log = table(tmp_path, filtered) | {"smoothing": 0.6, "max_change": 0.3, "history": 2}
    run = train(
        out=tmp_path / "run", algo="clone", steps=400, action_bounds=(-1, 1), **log, **SMALL
    )
    policy = run.snapshot().actor()
    commands = [policy.act([x])[0] for x in (0.5, 0.5, -0.9)]
    assert commands == pytest.approx([0.2, 0.32, 0.02], abs=0.02)
