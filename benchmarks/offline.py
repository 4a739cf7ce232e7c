"""Learning from logs, beside the log itself, cloning and d3rlpy. It resumes where it stopped.

python -m benchmarks.offline [--logs hopper-noisy ...] [--methods default ...] [--seeds 0 ...]
python -m benchmarks.offline --report     # only what has been measured
python -m benchmarks.offline --loading    # the time to load tables
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections import defaultdict
from itertools import product
from pathlib import Path

import duckdb
import gymnasium
import numpy as np
import torch
from torch import nn

from bdq.actor import Actor
from bdq.train import train
from bdq.train.checkpoint.run_dir import Run
from bdq.train.config import Config, resolve
from bdq.train.envs.vector import EnvGroup
from bdq.train.evaluate import evaluate
from bdq.train.learner import Learner
from bdq.train.sources.logs import Log, read_log
from bdq.train.sources.logs.evidence import evaluate_on_log
from bdq.train.sources.offline import OfflineSource
from examples.plant.plant import FourTanks, write_log

from .behaviour import KINDS, TASKS, mujoco_log
from .peer_environments import FOLDER, peer_environment
from .policies import WORK
from .results import Results

# Defaults may be chosen on the first half only.
TUNING = ["hopper-expert", "hopper-noisy", "walker-medium", "walker-noisy"]
TUNING += ["cheetah-medium", "cheetah-mixed", "plant-expert", "plant-noisy"]
LOGS = [f"{task}-{kind}" for task in (*TASKS, "plant") for kind in KINDS]
HELD_APART = [name for name in LOGS if name not in TUNING]
PLANT_TUNINGS = {  # the PI controller's gain, and the noise on its pumps
    "expert": [(3.0, 0.0)],
    "medium": [(0.7, 0.05)],
    "noisy": [(1.5, 0.5)],
    "mixed": [(0.2, 0.3), (0.7, 0.3), (3.0, 0.05)],
}
PLANT_COLUMNS = {"observations": FourTanks.observation_names, "actions": FourTanks.joint_names}
PLANT_COLUMNS |= {"reward": "score", "time": "stamp", "episode": "batch"}
NEAR = {"gamma": 0.99}
VARIANTS = {  # of the default. They run only when --methods names them
    "near": NEAR,
    "nearer": {"gamma": 0.97},
    "cooler": NEAR | {"temperature": 1.5},
    "warmer": NEAR | {"temperature": 10},
    "shorter": NEAR | {"trace_decay": 0.8},
    "longer": NEAR | {"trace_decay": 1},
}
OURS = {"default": {}, "clone": {"algo": "clone"}, **VARIANTS}
CLONES, PEERS = ["clone", "regression"], ["iql", "td3+bc"]
# A peer gets this many times the default's CPU time on a log, and at least this many updates.
PEER_TIME_FACTOR, FEWEST_PEER_UPDATES = 5, 10_000
REGRESSION_UPDATES = 30_000
RESULTS = Results(Path("benchmarks/results/offline.json"))
EPISODES = 48  # a robot that sometimes falls has returns that vary by a third


def settings_of(name: str) -> dict:
    """What reads the log, which is made if it does not exist."""
    task, kind = name.split("-")
    if task != "plant":
        return {"dataset": mujoco_log(task, kind)}
    if not (path := WORK / f"{name}.csv").exists():
        write_log(path, tunings=PLANT_TUNINGS[kind])
    return {"dataset": str(path), "action_bounds": (0, 10), **PLANT_COLUMNS}


def the_log(name: str) -> dict:
    log = read_log(resolve(settings_of(name)))
    return {"return": round(log.mean_return, 2), "episodes": log.episode_count}


class TorchFunction(Actor):
    def __init__(self, function, log: Log) -> None:
        self.function, self.spec = function, log.spec

    def act_rows(self, observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        actions = self.function(torch.tensor(observations)).detach().numpy()
        return actions.clip(*self.spec.action_bounds).astype(np.float32)


def regression(log: Log, seed: int, file: Path) -> None:
    """Cloning that shares no code with ours: least squares on the logged actions."""
    torch.manual_seed(seed)
    states, actions = (torch.tensor(x[log.acted]) for x in (log.observations, log.actions))
    (std, mean), (scale, centre) = torch.std_mean(states, 0), torch.std_mean(actions, 0)
    states, actions = (states - mean) / std, (actions - centre) / scale
    network = nn.Sequential(
        *(nn.Linear(len(mean), 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()),
        nn.Linear(128, len(centre)),
    )
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    for update, rows in enumerate(torch.randint(len(states), (REGRESSION_UPDATES, 256))):
        optimizer.param_groups[0]["lr"] = 1e-3 * (1 - update / REGRESSION_UPDATES)
        optimizer.zero_grad()
        nn.functional.mse_loss(network(states[rows]), actions[rows]).backward()
        optimizer.step()

    class InUnits(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, observations: torch.Tensor) -> torch.Tensor:
            return self.network((observations - mean) / std) * scale + centre

    rows = ({0: torch.export.Dim.DYNAMIC},)
    torch.export.save(
        torch.export.export(InUnits(), (states[:8].clone(),), dynamic_shapes=rows), file
    )


def peer(log: Log, method: str, seed: int, seconds: float, file: Path) -> dict:
    """Returns the cost of learning, which leaves out starting the peer."""
    rows = log.acted
    last = ~(log.leads_on & np.append(rows[1:], False))
    np.savez(
        arrays := file.with_name("log.npz"),
        observations=log.observations[rows],
        actions=log.actions[rows],
        rewards=log.rewards[rows],
        terminals=log.terminated[rows],
        timeouts=(last & ~log.terminated)[rows],
        bounds=log.spec.action_bounds,
    )
    command = [peer_environment("d3rlpy") / "bin/python", FOLDER / "learn_d3rlpy.py"]
    command += [arrays, method, seed, FEWEST_PEER_UPDATES, seconds, file]
    updates, spent = subprocess.check_output(list(map(str, command))).split()[-2:]
    arrays.unlink()
    return {"updates": int(updates), "cpu_seconds": round(float(spent), 1)}


def learned(name: str, method: str, seed: int) -> tuple[Actor, dict]:
    """A policy and what it cost. Both are kept, so that a policy can be judged again."""
    settings, folder = settings_of(name), WORK / "offline" / f"{name} {method} {seed}"
    run, program, cost_file = folder / "run", folder / "policy.pt2", folder / "cost.json"
    if not cost_file.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        start, cost = time.process_time(), {}
        if method in OURS:
            train(out=run, seed=seed, threads=1, progress=False, **settings, **OURS[method])
        elif method == "regression":
            regression(read_log(resolve(settings)), seed, program)
        else:
            seconds = PEER_TIME_FACTOR * result(name, "default", seed)["cpu_seconds"]
            cost = peer(read_log(resolve(settings)), method, seed, seconds, program)
        cost = cost or {"cpu_seconds": round(time.process_time() - start, 1)}
        cost_file.write_text(json.dumps(cost))
    if method in OURS:
        actor: Actor = Run(run).snapshot().actor()
    else:
        actor = TorchFunction(torch.export.load(program).module(), read_log(resolve(settings)))
    return actor, json.loads(cost_file.read_text())


def result(name: str, method: str, seed: int) -> dict:
    RESULTS.get(f"{name}, the log", the_log, name)
    return RESULTS.get(f"{name}, {method}, seed {seed}", measure, name, method, seed)


def measure(name: str, method: str, seed: int) -> dict:
    settings, task = settings_of(name), name.split("-")[0]
    actor, cost = learned(name, method, seed)
    envs = [
        FourTanks() if task == "plant" else gymnasium.make(TASKS[task]) for _ in range(EPISODES)
    ]
    score = evaluate(actor, EnvGroup(envs, actor.spec), EPISODES, seed=9_000).mean_return
    evidence = evaluate_on_log(actor, Config.parse(settings | {"threads": 1}))
    interval = evidence.estimated_return_interval
    return {
        "return": round(score, 2),
        **cost,
        "likelihood": round(evidence.relative_likelihood, 2),
        "estimate": interval and [round(x, 2) for x in (evidence.estimated_return, *interval)],
    }


def loading(rows: int, suffix: str) -> dict:
    """From a table of 11 columns to a full replay, on one thread."""
    names = [*FourTanks.observation_names, *FourTanks.joint_names, "score"]
    cells = ", ".join(f"round(10 * random(), 4) AS {name}" for name in names)
    stamp = "TIMESTAMP '2025-01-01' + to_seconds(5 * range) AS stamp, range // 1000 AS batch"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"log.{suffix}")
        duckdb.sql(f"COPY (SELECT {stamp}, {cells} FROM range({rows})) TO '{path}'")
        chosen = {"dataset": str(path), "threads": 1, **PLANT_COLUMNS}
        start = time.process_time()
        source = OfflineSource(resolve(chosen))
        with source.open(Learner(source.spec, resolve(chosen, source.traits))):
            return {"cpu_seconds": round(time.process_time() - start, 2)}


def report(results: dict) -> None:
    runs: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for key, run in results.items():
        name, method, *_ = key.split(", ")
        runs[name][method].append(run)
    for title, names in ("tuning", TUNING), ("held apart", HELD_APART):
        print(f"\n{title}")
        leads = [_report_log(name, runs[name]) for name in names if "default" in runs[name]]
        if leads := [lead for lead in leads if lead is not None]:
            print(f"  ahead of cloning on {len(leads)} noisy and mixed logs: {np.mean(leads):+.0%}")
    print("\nthe estimate")
    for task in (*TASKS, "plant"):
        _report_estimates(task, [runs[name] for name in LOGS if name.startswith(task)])


def _report_log(name: str, runs: dict[str, list]) -> float | None:
    """Returns the lead over cloning, for a noisy or mixed log."""

    def mean(method: str, figure: str = "return") -> float:
        return float(np.mean([run[figure] for run in runs[method]]))

    def lead(methods: list[str]) -> float | None:
        best = max((mean(method) for method in methods if method in runs), default=None)
        return best and (mean("default") - best) / abs(best)

    print(f"  {name}: {lead(['the log', *CLONES]):+.0%} on the better of the log and cloning")
    for method, results in runs.items():
        seconds = f"{mean(method, 'cpu_seconds'):.0f} CPU seconds" if method != "the log" else ""
        print(f"    {method:<12}{mean(method):<10.5g}{[r['return'] for r in results]} {seconds}")
    if peers := [method for method in PEERS if method in runs]:
        share = mean("default", "cpu_seconds") / mean(max(peers, key=mean), "cpu_seconds")
        print(f"    {lead(peers):+.0%} on d3rlpy's better, in {share:.0%} of its CPU time")
    return lead(CLONES) if name.endswith(("noisy", "mixed")) else None


def _report_estimates(task: str, logs: list[dict[str, list]]) -> None:
    """Returns are compared within a task, where they have one scale."""
    policies = [
        (run["return"], runs["the log"][0]["return"], run["estimate"])
        for runs in logs
        for method in runs.keys() - {"the log"}
        for run in runs[method]
        if "estimate" in run
    ]
    if len(rows := [(true, log, *estimate) for true, log, estimate in policies if estimate]) > 2:
        true, logged, estimate, low, _ = np.array(rows).T
        spearman = np.corrcoef(true.argsort().argsort(), estimate.argsort().argsort())[0, 1]
        misled = (low > logged) & (true < logged - 0.05 * np.abs(logged))
        print(
            f"  {task}: {len(rows)} of {len(policies)} policies estimated, Spearman {spearman:.2f},"
            f" {misled.sum()} called better than the log that are over 5% worse"
        )


if __name__ == "__main__":
    methods = ["default", *CLONES, *PEERS]
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=LOGS)
    parser.add_argument("--methods", nargs="+", choices=[*methods, *VARIANTS], default=methods)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--report", action="store_true")
    parser.add_argument("--loading", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    WORK.mkdir(parents=True, exist_ok=True)
    os.environ["MINARI_DATASETS_PATH"] = str(WORK.absolute() / "minari")
    if arguments.loading:
        for job in product([1_000_000, 10_000_000], ["csv", "parquet"]):
            print(
                *job, RESULTS.get("loading, {} rows of {}".format(*job), loading, *job), flush=True
            )
    else:
        jobs = product(arguments.seeds, arguments.logs, arguments.methods)
        for seed, name, method in [] if arguments.report else jobs:
            print(f"{name}, {method}, seed {seed}", result(name, method, seed), flush=True)
        report(RESULTS.all())
