"""Default settings on a simulator that waits: on this machine, beside peers, and on a cluster."""

import argparse
import copy
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from bdq.train import train
from bdq.train.learner import Learner
from bdq.train.networks.policy import TorchActor
from bdq.train.sources.ray_setup import private_ray

from .peer_environments import FOLDER, peer_environment
from .peers import slow_task
from .results import Results

ENVS, WAIT, SECONDS = 16, 0.005, 20
CLUSTER_ENVS, CLUSTER_WAIT, CLUSTER_SECONDS = 64, 0.02, 60
MOST_PEER_SECONDS = 90
# RL Baselines3 Zoo's settings for Pendulum. PPO's rollout and SAC's updates for each step of the
# 16 environments are also tried at other values, since the Zoo's are for 4 environments and for 1.
PPO = {"algo": "ppo", "gamma": 0.9, "learning_rate": 1e-3, "use_sde": True, "sde_sample_freq": 4}
SAC = {"algo": "sac", "learning_rate": 1e-3}
PEERS = {
    "ppo, 256 steps": PPO | {"n_steps": 256},
    "ppo, 64 steps": PPO | {"n_steps": 64},
    "sac, 1 update": SAC | {"gradient_steps": 1},
    "sac, 4 updates": SAC | {"gradient_steps": 4},
}


def ours(seed: int, wait: float, during: Any = None, **settings: Any) -> dict[str, Any]:
    """The policy is copied each second, and scored after the run."""
    kept: list[tuple[float, int, TorchActor]] = []

    def keep(learner: Learner) -> None:
        counters = learner.counters
        if counters.seconds >= len(kept) + 1:
            actor = TorchActor(copy.deepcopy(learner.policy), learner.spec)
            kept.append((counters.seconds, counters.step, actor))
        if during:
            during(learner)

    with tempfile.TemporaryDirectory() as folder:
        task = "benchmarks.peers.slow_task:SlowPendulum-v0"
        settings |= {"env_args": {"wait": wait}, "seed": seed}
        run = train(task, folder, progress=False, callback=keep, **settings)
        last, snapshot = run.metrics()[-1], run.snapshot()
    reached = (at for at, _, actor in kept if slow_task.score(actor.act_batch) >= slow_task.GOAL)
    return {
        "share of the limit": round(
            last["step"] / last["seconds"] * wait / snapshot.config.envs, 3
        ),
        "seconds to the goal": round(next(reached, float("nan")), 1),
        "return": slow_task.score(snapshot.actor().act_batch),
        "steps": last["step"],
        "restarts": last.get("restarts", 0),
    }


def peer(settings: dict[str, Any], seed: int) -> dict[str, Any]:
    arguments = map(json.dumps, (settings, WAIT, ENVS, seed, MOST_PEER_SECONDS))
    command = [peer_environment("ppo") / "bin/python", FOLDER / "slow_sb3.py", *arguments]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


def on_a_cluster(lose_a_node: bool) -> dict[str, Any]:
    with private_ray(local=True):
        from ray.cluster_utils import Cluster

        os.environ["PYTHONPATH"] = os.getcwd()
        node = {"num_cpus": 1, "resources": {"TPU": 0}, "object_store_memory": 10**8}
        cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
        try:
            doomed = [cluster.add_node(**node)]

            def kill_midway(learner: Learner) -> None:
                if lose_a_node and doomed and learner.progress > 0.5:
                    cluster.remove_node(doomed.pop(), allow_graceful=False)

            settings = {
                "envs": CLUSTER_ENVS,
                "seconds": CLUSTER_SECONDS,
                "address": cluster.address,
            }
            return ours(0, CLUSTER_WAIT, kill_midway, **settings)
        finally:
            cluster.shutdown()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run only the jobs whose names begin like this")
    parser.add_argument("--results", type=Path, default="benchmarks/results/slow_simulators.json")
    given = parser.parse_args()
    jobs: dict[str, Any] = {
        "cluster": (on_a_cluster, False),
        "cluster, node lost": (on_a_cluster, True),
    }
    for seed in range(3):
        jobs[f"bdq, seed {seed}"] = (lambda seed=seed: ours(seed, WAIT, seconds=SECONDS),)
        jobs |= {f"{name}, seed {seed}": (peer, values, seed) for name, values in PEERS.items()}
    for key, job in jobs.items():
        if key.startswith(tuple(given.only or [""])):
            print(key, Results(given.results).get(key, *job), flush=True)
