"""Learning from a noisy, middling log of Hopper, beside cloning it."""

import os
import tempfile
from pathlib import Path

import gymnasium
import minari
import numpy as np
import torch
from torch import nn

from bdq.actor import Actor
from bdq.train import train
from bdq.train.config import Config, resolve
from bdq.train.envs.recording import DatasetRecorder
from bdq.train.evaluate import evaluate_on
from bdq.train.learner import Learner
from bdq.train.networks.policy import TorchActor
from bdq.train.sources.offline import OfflineSource

from .policies import WORK
from .results import Results

ENV, LOG = "Hopper-v5", "hopper-noisy-v0"
LOGGED_STEPS, NOISE = 200_000, 0.3
MIDDLING = 1_500  # a return that takes hopping: standing still pays 1,000
os.environ["MINARI_DATASETS_PATH"] = str(WORK.absolute() / "minari")


def score(actor: Actor) -> int:
    return round(evaluate_on(actor, Config.parse({"env": ENV}), 10, seed=9_000).mean_return)


def make_log() -> None:
    """A policy stopped once it scores under half of a good one, with noise on its actions."""

    def middling(learner: Learner) -> bool:
        due = learner.counters.step % 5_120 == 0
        return due and score(TorchActor(learner.policy, learner.spec)) > MIDDLING

    with tempfile.TemporaryDirectory() as folder:
        run = train(ENV, folder, threads=1, progress=False, callback=middling, eval_episodes=0)
        actor = run.snapshot().actor()
    env, rng, done = DatasetRecorder(gymnasium.make(ENV), LOG), np.random.default_rng(0), True
    step = 0
    while step < LOGGED_STEPS or not done:
        if done:
            observation, _ = env.reset(seed=step)
        action = np.float32(actor.act(observation) + rng.normal(0, NOISE, 3)).clip(-1, 1)
        observation, _, terminated, truncated, _ = env.step(action)
        done, step = terminated or truncated, step + 1
    env.save()


def the_log() -> dict:
    returns = [episode.rewards.sum() for episode in minari.load_dataset(LOG)]
    return {"return": round(np.mean(returns)), "episodes": len(returns)}


def offline(seed: int, settings: dict) -> int:
    with tempfile.TemporaryDirectory() as folder:
        run = train(out=folder, dataset=LOG, seed=seed, progress=False, **settings)
        return score(run.snapshot().actor())


def regression(seed: int) -> int:
    """Cloning with no bins: least squares on the logged actions, with the default's sizes."""
    torch.manual_seed(seed)
    episodes = list(minari.load_dataset(LOG))
    states = torch.tensor(np.concatenate([e.observations[:-1] for e in episodes])).float()
    actions = torch.tensor(np.concatenate([e.actions for e in episodes]))
    mean, std = states.mean(0), states.std(0)
    network = nn.Sequential(
        nn.Linear(11, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 3)
    )
    optimizer, updates = torch.optim.Adam(network.parameters(), fused=True), 30_000
    for update, rows in enumerate(torch.randint(len(states), (updates, 256))):
        optimizer.param_groups[0]["lr"] = 1e-3 * (1 - update / updates)
        optimizer.zero_grad()
        nn.functional.mse_loss(network((states[rows] - mean) / std), actions[rows]).backward()
        optimizer.step()

    class Clone(Actor):
        spec = OfflineSource(resolve({"dataset": LOG})).spec

        def act_rows(self, observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
            return network((torch.tensor(observations) - mean) / std).clip(-1, 1).detach().numpy()

    return score(Clone())


if __name__ == "__main__":
    torch.set_num_threads(1)
    if LOG not in minari.list_local_datasets():
        make_log()
    jobs: dict[str, tuple] = {"the log": (the_log,)}
    for seed in range(3):
        jobs[f"offline, seed {seed}"] = offline, seed, {}
        # So much conservatism leaves only the cross-entropy of the logged bins.
        jobs[f"cloning the bins, seed {seed}"] = offline, seed, {"conservatism": 1e6}
        jobs[f"cloning by regression, seed {seed}"] = regression, seed
    results = Results(Path("benchmarks/results/offline.json"))
    for key, job in jobs.items():
        print(key, results.get(key, *job), flush=True)
