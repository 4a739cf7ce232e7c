import itertools

import numpy as np
import pytest
import torch
from gymnasium.vector import SyncVectorEnv

import bdq
from bdq.train import resume
from bdq.train.envs.trial import PLAIN_STEPS
from helpers import quick_train, score
from toys import Copy, Masked, Steady


@pytest.mark.parametrize(
    "scales", [{}, {"offset": 1000}, {"scale": 1e-9, "pay": 1e-6}, {"scale": 1e20, "pay": 1e6}]
)
def test_the_default_learns_at_any_scale(tmp_path, scales):
    run = quick_train(lambda: Copy(**scales), tmp_path, steps=4000)
    assert score(run, Copy(**scales)) / scales.get("pay", 1) > 4.5


@pytest.mark.parametrize(("part", "value"), [(0, 65535.0), (0, -9999.0), (1, -1e6), (1, 1e30)])
@pytest.mark.parametrize("when", [2, 700])
def test_one_outlier_does_not_end_learning(tmp_path, part, value, when):
    steps = itertools.count()

    class Glitch(Copy):
        def step(self, action):
            result = list(super().step(action))
            if next(steps) == when + PLAIN_STEPS:
                result[part] = np.array([value, 0, 7]) if part == 0 else value
            return tuple(result)

    run = quick_train(Glitch, tmp_path, steps=4000)
    assert score(run, Copy()) > 4.5
    assert max(map(abs, run.spec().seen_low[:2] + run.spec().seen_high[:2])) <= 1.3


def test_a_rare_bonus_outweighs_its_everyday_cost(tmp_path):
    class Lottery(Steady):
        def reward(self, action):
            return action * (5000.0 * (self.np_random.random() < 0.005) - 1)

    run = quick_train(Lottery, tmp_path, steps=12_000, eval_episodes=0)
    assert run.snapshot().actor().act([0]) == 1


def test_the_paper_preset_learns(tmp_path):
    small = {"head_hidden": 16, "bins": 3, "learning_rate": 3e-3, "noise": 0.6}
    run = quick_train(Copy, tmp_path, preset="paper", steps=1500, steps_per_update=1, **small)
    assert score(run, Copy()) > 4.5


@pytest.mark.parametrize("ready_made", [True, False])
def test_it_learns_from_a_vector_environment(tmp_path, ready_made):
    def make():
        return SyncVectorEnv([Copy] * 6)

    run = quick_train(make() if ready_made else make, tmp_path, steps=4000)
    assert score(run, Copy()) > 4.5
    assert run.best_file.exists() != ready_made


@pytest.mark.parametrize(("terminates", "length", "value"), [(False, 5, 10), (True, 1, 1)])
def test_values_bootstrap_past_a_time_limit_and_not_past_an_end(
    tmp_path, terminates, length, value
):
    settings = {"gamma": 0.9, "value_scale": 0, "learning_rate": (2e-2, 1e-4), "target_rate": 0.2}
    run = quick_train(lambda: Steady(length, terminates), tmp_path, steps=10_000, **settings)
    q = run.snapshot("latest").policy.network(torch.zeros(1, 1))
    assert q.flatten().tolist() == pytest.approx([value, value], rel=0.05)


def test_a_masked_task_takes_no_forbidden_action_and_learns_the_best_allowed(masked_file):
    policy, env, hits = bdq.load(masked_file), Masked(), []
    for seed in range(100):
        observation, info = env.reset(seed=seed)
        env.step(policy.act(observation, mask=info["action_mask"]))
        hits.append(env.was_best)
    assert np.mean(hits) > 0.95


def test_masks_reach_training_through_a_vector_environment(tmp_path):
    run = quick_train(lambda: SyncVectorEnv([Masked] * 4, autoreset_mode="SameStep"), tmp_path)
    assert run.snapshot().spec.masked


@pytest.mark.parametrize(
    ("offset", "normalize", "needed"), [(1000, False, True), (1000, True, False), (0, False, False)]
)
def test_raw_observations_far_from_zero_are_learned_in_float32(
    tmp_path, monkeypatch, offset, normalize, needed
):
    monkeypatch.setattr("bdq.train.agents.base.learning_dtype", lambda *_: torch.bfloat16)
    dtypes = set()

    def watch(learner):
        learner.agent.target.register_forward_pre_hook(lambda _, x: dtypes.add(x[0].dtype))

    quick_train(
        lambda: Copy(offset=offset), tmp_path, steps=1000, normalize=normalize, callback=watch
    )
    assert dtypes == {torch.float32 if needed else torch.bfloat16}


def test_the_saved_policy_is_a_running_average_that_survives_a_resume(tmp_path):
    history = []

    def note(learner):
        networks = learner.policy.network, learner.agent.policy.network
        biases = [network.heads.outputs.bias.detach().clone() for network in networks]
        history.append((learner.counters.updates, *biases))
        return learner.counters.step > 2000

    run = quick_train(Copy, tmp_path, steps=8000, averaged_updates=20, callback=note)
    assert torch.equal(run.snapshot("latest").policy.network.heads.outputs.bias, history[-1][1])
    resume(run, Copy, progress=False, callback=note)  # one more round
    (before, average, _), (after, next_average, newest) = history[-2:]
    kept = np.exp(-(after - before) / 20)
    assert 0.1 < kept < 0.9
    assert torch.allclose(next_average, kept * average + (1 - kept) * newest)


def test_a_vector_environment_may_have_a_spec_of_its_own_as_envpool_does(tmp_path):
    def make():
        env = SyncVectorEnv([Copy] * 4)
        env.spec = object()
        return env

    assert "eval_return" in quick_train(make, tmp_path).metrics()[-1]
