import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import FrameStackObservation

from helpers import quick_train
from toys import Spot


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric)")
@pytest.mark.parametrize("name", ["LQR", *(f"Reacher{n}DOF" for n in range(3, 7))])
def test_gymnasium_accepts_it(name):
    check_env(gymnasium.make(f"bdq/{name}-v0").unwrapped, skip_render_check=True)


def test_the_reacher_is_as_the_paper_describes_it():
    env = gymnasium.make("bdq/Reacher4DOF-v0")
    starts = np.array([env.reset(seed=seed)[0] for seed in range(200)])
    radii = np.linalg.norm(starts[:, 8:10], axis=1)
    assert (starts.shape[1], env.spec.max_episode_steps) == (17, 60)
    assert 0.04 <= radii.min() < radii.max() <= 0.4
    start = starts[-1]
    turns = np.arctan2(start[4:8], start[:4]).cumsum()
    tip = np.array([np.cos(turns), np.sin(turns)]) @ [0.1, 0.1, 0.1, 0.11]
    assert start[-3:] == pytest.approx([*(tip - start[8:10]), 0])
    _, reward, *_ = env.step(np.float32([0.5, 0, 0, -0.5]))
    assert reward == pytest.approx(-np.linalg.norm(start[-3:]) - 0.5)
    assert env.unwrapped.data.time == pytest.approx(0.02)
    assert env.unwrapped.model.jnt_range[1:, 1].tolist() == [1.1, 1.7, 1.4]


@pytest.mark.parametrize("dimensions", [1, 2, 4, 16])
def test_the_riccati_cost_is_the_least_squares_optimum_and_far_below_doing_nothing(dimensions):
    env, steps = gymnasium.make("bdq/LQR-v0", dimensions=dimensions).unwrapped, 50
    start = env.reset(seed=0)[0]
    # Every state is linear in all the controls, so the best ones solve a least-squares problem.
    powers = [np.linalg.matrix_power(env.A, t) for t in range(steps)]
    effect = np.block(
        [[powers[t - 1 - k] @ env.B * (k < t) for k in range(steps)] for t in range(steps)]
    )
    drift = np.concatenate([power @ start for power in powers])
    controls = -np.linalg.solve(effect.T @ effect + np.eye(len(drift)), effect.T @ drift)
    cost = -sum(env.step(control)[1] for control in controls.reshape(steps, -1))
    assert cost == pytest.approx(env.optimal_cost(start, steps))
    assert np.abs(controls).max() < 1
    assert drift @ drift > 3 * cost


def test_factored_asteroids_reaches_all_18_joint_actions():
    joint, factored = (gymnasium.make(f"bdq/Asteroids{form}-v0") for form in ("", "Factored"))
    convert, names = factored.get_wrapper_attr("func"), joint.unwrapped.get_action_meanings()
    assert sorted(convert(action) for action in np.ndindex(3, 3, 2)) == list(range(18))
    assert names[convert((1, 2, 1))] == "DOWNLEFTFIRE"
    assert factored.reset(seed=0)[0].shape == (4, 84, 84)


def test_stacked_frames_are_stored_once_and_come_back_exactly(tmp_path):
    seen, learners = {}, []

    class Recorded(Spot):
        def observe(self):
            image = super().observe()
            self.frames = [image] * 3 if self.time == 0 else [*self.frames[1:], image]
            seen[image.tobytes()] = np.array(self.frames)
            return image

    settings = {"replay_size": 50, "envs": 2, "rollout": 3, "warmup": 999, "eval_episodes": 0}

    def check(learner):
        learners.append(learner)
        windows = learner.replay.sample(40, 1, np.random.default_rng(0))
        for stack in windows.observations.numpy().reshape(-1, 3, 36, 40, 3):
            assert np.array_equal(stack, seen[stack[-1].tobytes()])

    quick_train(lambda: FrameStackObservation(Recorded(), 3), tmp_path, callback=check, **settings)
    stored = learners[0].replay.frames.numpy()
    assert (stored.shape, stored.dtype) == ((50, 36, 40, 3), np.uint8)
