"""The MuJoCo logs of the offline benchmark, and the policies that drive them."""

import tempfile
from pathlib import Path

import gymnasium
import minari
import numpy as np

from bdq.actor import Actor
from bdq.train import train
from bdq.train.checkpoint.snapshot import Snapshot
from bdq.train.envs.recording import DatasetRecorder
from bdq.train.learner import Learner

TASKS = {"hopper": "Hopper-v5", "walker": "Walker2d-v5", "cheetah": "HalfCheetah-v5"}
TRAINING_STEPS = 400_000
STAGES = {"early": 0.15, "medium": 0.4, "expert": 1.0}  # shares of that training
# For each kind of log: the policies that take turns by episode, and the noise on their actions.
KINDS = {
    "expert": [("expert", 0.05)],
    "medium": [("medium", 0.05)],
    "noisy": [("medium", 0.3)],
    "mixed": [("early", 0.2), ("medium", 0.2), ("expert", 0.05)],
}
LOGGED_STEPS = 100_000
# The policies are kept in the repository, so that the logs do not change with the trainer.
POLICIES = Path(__file__).parent / "behaviour_policies"
# bdq 0.1.0 did far worse than cloning on this policy's noisy log, so it stays in the benchmark.
HOPPER_MIDDLING = POLICIES / "hopper-middling.npz"


def stage_policy(task: str, stage: str) -> Actor:
    files = {name: POLICIES / f"{task}-{name}.npz" for name in STAGES}

    def keep_stages(learner: Learner) -> None:
        for name, share in STAGES.items():
            if learner.progress >= share and not files[name].exists():
                learner.snapshot().save(files[name])

    if not files[stage].exists():
        settings = {"steps": TRAINING_STEPS, "threads": 1, "eval_episodes": 0}
        with tempfile.TemporaryDirectory() as folder:
            train(TASKS[task], folder, progress=False, callback=keep_stages, **settings)
    return Snapshot.load(files[stage]).actor()


def mujoco_log(task: str, kind: str) -> str:
    """The id of the Minari dataset, which is made if it does not exist."""
    name = f"{task}-{kind}-v0"
    if name in minari.list_local_datasets():
        return name
    if (task, kind) == ("hopper", "noisy"):
        drivers, steps = [(Snapshot.load(HOPPER_MIDDLING).actor(), 0.3)], 200_000
    else:
        drivers = [(stage_policy(task, stage), noise) for stage, noise in KINDS[kind]]
        steps = LOGGED_STEPS
    env = DatasetRecorder(gymnasium.make(TASKS[task]), name, drivers[0][0].spec)
    rng, step, episode = np.random.default_rng(0), 0, 0
    while step < steps:
        actor, noise = drivers[episode % len(drivers)]
        observation, _ = env.reset(seed=step)
        done, episode = False, episode + 1
        while not done:
            action = actor.act(observation)
            action = np.float32(action + rng.normal(0, noise, action.shape)).clip(-1, 1)
            observation, _, terminated, truncated, _ = env.step(action)
            done, step = terminated or truncated, step + 1
    env.save()
    return name
