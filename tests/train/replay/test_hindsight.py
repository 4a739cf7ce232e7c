import numpy as np
import pytest
import torch
from gymnasium import spaces

import bdq
from bdq.export import export
from bdq.train import resume
from bdq.train.agents.base import UpdateContext
from helpers import actor_score, needs_a_gpu, quick_train, score
from toys import UNIT, Copy, Toy


class Reach(Toy):
    """A point moves by its action, and earns -1 until it is near its goal. Moving has a cost."""

    def __init__(self, ends=False, near=0.15, goal=None):
        place = spaces.Box(-9, 9, (2,), np.float32)
        super().__init__(spaces.Dict(achieved_goal=place, desired_goal=place), UNIT, length=20)
        self.ends, self.near, self.fixed_goal = ends, near, goal

    def compute_reward(self, achieved, desired, info):
        return -np.float32(np.linalg.norm(achieved - desired, axis=-1) > self.near)

    def observe(self):
        if self.time == 0:
            self.place = np.zeros(2, np.float32)
            self.goal = np.float32(self.fixed_goal or self.np_random.uniform(-2, 2, 2))
        return {"achieved_goal": self.place, "desired_goal": self.goal}

    def reward(self, action):
        self.place = self.place + np.float32(0.3) * action
        return float(self.compute_reward(self.place, self.goal, {}) - 0.01 * abs(action[0]))

    def terminated(self):
        return self.ends and self.compute_reward(self.place, self.goal, {}) == 0


class OneAtATime(Reach):
    def compute_reward(self, achieved, desired, info):
        return -float(np.linalg.norm(achieved - desired) > self.near)


@pytest.mark.parametrize("history", [1, 3])
@pytest.mark.parametrize("ends", [False, True])
@pytest.mark.parametrize("kind", [Reach, OneAtATime])
def test_every_relabelled_step_is_one_that_the_environment_could_have_made(
    tmp_path, kind, ends, history
):
    env, learners = kind(ends, near=0.5), []
    settings = {"warmup": 9999, "steps": 2000, "replay_size": 900, "eval_episodes": 0, "rollout": 8}
    quick_train(
        lambda: kind(ends, 0.5), tmp_path, history=history, callback=learners.append, **settings
    )
    (learner, *_), rng = learners, np.random.default_rng(0)
    stored = learner.replay.sample(400, 8, rng)
    windows = learner.agent.hindsight.relabel(learner.replay, stored, rng)
    rows, steps = windows.observations.numpy(), windows.is_step[:-1]
    now, after = rows[:-1][steps], rows[1:][steps]
    assert np.array_equal(now[:, 2:4], after[:, 2:4])  # one goal for an episode
    assert history == 1 or not now[:, -3:-1].any()  # and the policy's memory shows no change of it
    earned = np.array([env.compute_reward(a[:2], a[2:4], {}) for a in after])
    cost = 0.01 * np.abs(after[:, 0] - now[:, 0]) / 0.3
    assert windows.rewards[:-1][steps] == pytest.approx(earned - cost, abs=1e-5)
    assert np.array_equal(windows.terminated[:-1][steps], (earned == 0) & ends)
    changed = (rows[0, :, 2:4] != stored.observations[0, :, 2:4].numpy()).any(1)
    assert changed.mean() == pytest.approx(0.8, abs=0.07)

    ahead = learner.replay.windows(stored.rows[0], 20)
    same_episode = np.cumprod(ahead.is_step[:-1], 0) > 0
    reached = (ahead.observations[1:, :, :2].numpy() == rows[0, :, 2:4]).all(2) & same_episode
    assert reached.any(0)[changed].all()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_a_gpu)])
@pytest.mark.parametrize("goal", [None, (2.5, -2.5)])
def test_hindsight_is_the_default_and_learns_a_sparse_goal(tmp_path, goal, device):
    settings = {
        "device": device,
        "steps": 12_000,
        "gamma": 0.9,
        "hidden": [64, 64],
        "eval_episodes": 0,
        "target_rate": 0.1,
    }
    run = quick_train(lambda: Reach(goal=goal, near=0.25), tmp_path, steps_per_update=4, **settings)
    assert score(run, Reach(goal=goal, near=0.25)) > -12  # never reaching it earns -20


class Stuck(Reach):
    """In nine episodes of ten, nothing moves."""

    def reward(self, action):
        if self.time <= 1:
            self.free = self.np_random.random() < 0.1
        return super().reward(action * self.free)


def filled_learner(kind, folder, **settings):
    learners = []
    settings |= {"warmup": 9999, "steps": 4000, "eval_episodes": 0}
    quick_train(kind, folder, callback=learners.append, **settings)
    return learners[0]


def test_most_replayed_steps_are_of_the_few_episodes_that_moved(tmp_path):
    learner, rng = filled_learner(Stuck, tmp_path), np.random.default_rng(0)

    def moving_share(windows):
        now, after = windows.observations[:, :, :2].numpy()
        return (now != after).any(1).mean()

    assert moving_share(learner.replay.sample(1000, 1, rng)) < 0.15
    assert 0.5 < moving_share(learner.agent.hindsight.sample(learner.replay, 1000, 1, rng)) < 0.9


@pytest.mark.parametrize(("error", "bound"), [(1e4, 0), (-1e4, -10.1)])
def test_no_target_is_beyond_what_the_rewards_can_add_up_to(tmp_path, monkeypatch, error, bound):
    """Rewards are from -1.01 to 0, so with a discount of 0.9 values are from -10.1 to 0."""
    learner = filled_learner(Reach, tmp_path, gamma=0.9)
    agent = learner.agent
    monkeypatch.setattr(agent, "_state_values", lambda x, _: torch.full((len(x), 1), error))
    windows = agent._sample_windows(learner.replay, 8, learner.rng)
    batch = agent._with_targets(windows, UpdateContext(0, 0, 0, reward_scale=1))
    expected = windows.rewards.ravel()[batch.steps] + 0.9 * bound
    assert batch.targets.numpy()[batch.steps, 0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "relative"),
    [({}, True), ({"history": 2}, True), ({"hindsight": 0}, False)],
)
def test_the_network_sees_the_way_to_the_goal(tmp_path, settings, relative):
    run = quick_train(Reach, tmp_path / "run", eval_episodes=0, **settings)
    features = run.snapshot().policy.features
    rows = torch.zeros(2, features.shape[0])
    rows[:, :4] = torch.tensor([[0, 0, 1, -1], [0.5, 0.25, 1.5, -0.75]])
    here, shifted = features(rows)[:, 2:4]
    assert here.all()
    assert torch.equal(here, shifted) == relative
    exported = bdq.load(export(run, tmp_path / "policy.onnx"))
    assert score(run, Reach()) == actor_score(exported, Reach())


def test_hindsight_is_refused_where_there_are_no_goals(tmp_path):
    with pytest.raises(bdq.ConfigError, match="hindsight needs"):
        quick_train(Copy, tmp_path, hindsight=0.5)


def test_a_resumed_run_goes_on_relabelling(tmp_path):
    learners = []
    quick_train(Reach, tmp_path, steps=900, eval_episodes=0, callback=lambda _: True)
    resume(tmp_path, Reach, progress=False, callback=learners.append)
    assert learners[0].agent.hindsight
