"""The robot benchmark's tasks and its scoring, for bdq and the peers alike."""

import sys
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation

sys.path.append(str(Path(__file__).parents[2] / "examples/quadruped"))

QUADRUPED, GO1 = "quadruped:Quadruped-v0", "Go1JoystickFlatTerrain-v1"
# The example's cost of moving when told to stand also falls on PPO's noise, so this one has none.
RESTLESS = "RestlessQuadruped-v0"
gymnasium.register(RESTLESS, "quadruped:Quadruped", max_episode_steps=500, kwargs={"stillness": 0})
QUADRUPEDS = QUADRUPED, RESTLESS
PRIVILEGED = {task: ["velocity", "foot_heights", "dynamics"] for task in QUADRUPEDS}
PRIVILEGED[GO1] = ["privileged_state"]
# The example is also scored outside what it was trained on, and when it is told to stand.
CONDITIONS = {
    "heavy": {"payload": 5},
    "slippery": {"friction": 0.25},
    "late": {"delay": 2},
    "stand": {"command": [0, 0, 0]},
}
SCORING_SEED = 9_000  # used by neither training nor the choice of a checkpoint
CHATTER_ABOVE = 0.2  # of the control rate, as in `bdq eval`


def make(task, hide_velocities=False, **env_args):
    env = gymnasium.make(task, disable_env_checker=True, **env_args)
    if not hide_velocities:
        return env
    size = env.unwrapped.observation_structure["qpos"]  # the positions come first
    return TransformObservation(env, lambda full: full[:size], Box(-np.inf, np.inf, (size,), "f8"))


def go1_pool(count, seed):
    import envpool

    return envpool.make_gymnasium(GO1, num_envs=count, num_threads=1, seed=seed)


def velocity_errors(task, observations):
    """The distance in m/s between the commanded and the true velocity over the ground."""
    if task == GO1:
        command, true = observations["state"][:, 45:], observations["privileged_state"][:, 57:]
    else:
        command, true = observations["command"], observations["velocity"]
    return np.linalg.norm(command[:, :2] - true[:, :2], axis=1)


def smoothness(episodes):
    """Of actions `[steps, joints]` as shares of their range, by `bdq eval`'s definitions."""
    steps = np.concatenate([np.abs(np.diff(actions, axis=0)) for actions in episodes])
    high = total = 0.0
    for actions in episodes:
        power = (np.abs(np.fft.fft(actions - actions[0], axis=0)) ** 2).sum(1) / len(actions)
        high += power[np.abs(np.fft.fftfreq(len(actions))) > CHATTER_ABOVE].sum()
        total += power[1:].sum()
    return {"p99_step": np.percentile(steps, 99), "chatter": high / total if total else 0.0}


def play(task, new_policy, episodes, **env_args):
    """One episode in each of a batch of environments.

    `new_policy()` begins them, and returns a function from stacked observations to actions.
    """
    if task == GO1:
        envs = go1_pool(episodes, SCORING_SEED)
        observations, _ = envs.reset()
    else:
        envs = gymnasium.vector.SyncVectorEnv([lambda: make(task, **env_args)] * episodes)
        observations, _ = envs.reset(seed=SCORING_SEED)
    act, space = new_policy(), envs.single_action_space
    returns, lengths, falls, successes, errors = np.zeros((5, episodes))
    running, actions = np.ones(episodes, bool), []
    while running.any():
        actions.append(act(observations))
        observations, rewards, terminated, truncated, info = envs.step(actions[-1])
        returns += rewards * running
        lengths += running
        falls += terminated & running
        successes = np.where(running, info.get("is_success", 0), successes)
        if task in PRIVILEGED:
            errors += velocity_errors(task, observations) * running
        running &= ~(terminated | truncated)
    envs.close()
    figures = {"return": returns.mean()}
    if task in PRIVILEGED:
        shares = np.array(actions) / (space.high - space.low)
        figures |= smoothness([shares[: int(length), i] for i, length in enumerate(lengths)])
        figures |= {"falls": falls.mean(), "velocity_error": errors.sum() / lengths.sum()}
    if "is_success" in info:
        figures["success"] = successes.mean()
    return {name: round(float(value), 3) for name, value in figures.items()}


def score(task, new_policy, final=True, **env_args):
    episodes = 50 if task in QUADRUPEDS or "Fetch" in task else 16
    figures = play(task, new_policy, episodes, **env_args)
    if task in QUADRUPEDS and final:
        for name, changes in CONDITIONS.items():
            figures[name] = play(task, new_policy, episodes, **changes)
    return figures
