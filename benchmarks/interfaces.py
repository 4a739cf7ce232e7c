"""The time of every command and call, from the smallest policy to the largest, beside floors."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import minari
import numpy as np
import torch
from gymnasium.vector.utils import batch_space

import bdq
from bdq.export import export
from bdq.serve.model import open_session
from bdq.serve.process import ServerProcess
from bdq.train import resume, train
from bdq.train.checkpoint.run_dir import Run
from bdq.train.config.defaults import UPDATES_PER_ROUND
from bdq.train.hardware import torch_set_up
from bdq.train.learner import Learner

from .clients import Way
from .results import Results
from .synthetic import Synthetic

ENV = "benchmarks.synthetic:Synthetic-v0"
POLICIES = {  # branches, bins, observation
    "1 x 2, 4": (1, 2, 4),
    "6 x 7, 17": (6, 7, 17),
    "200 x 7, 17": (200, 7, 17),
    "6 x 257, 17": (6, 257, 17),
    "200 x 257, 5,000": (200, 257, 5_000),
    "6 x 7, Dict": (6, 7, "dict"),
    "6 x 7, image": (6, 7, "image"),
}
BRIEF = {"warmup": 0, "steps_per_update": 16, "eval_episodes": 0, "threads": 1}
BATCH = 32


def seconds(call: Callable[[], object], budget: float = 0.3) -> float:
    """The median of as many calls as fit in the budget, and at least one."""
    times = [timeit.timeit(call, number=1)]
    while sum(times) < budget:
        times.append(timeit.timeit(call, number=1))
    return float(np.median(times))


def python(*arguments: object) -> float:
    command = [sys.executable, *map(str, arguments)]
    return seconds(partial(subprocess.run, command, check=True, capture_output=True))


command = partial(python, "-m", "bdq")


@torch_set_up(1)
@torch.no_grad()
def products(learner: Learner) -> float:
    """The matrix products and convolutions of an update alone: its target, forward and backward."""
    trunk, rows = learner.policy.network.trunk, learner.config.batch_size
    x = torch.randn(rows, *learner.policy.features.shape, dtype=learner.agent.dtype)
    passes = []
    for layer in trunk:
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
            passes.append((layer, x, layer.weight.to(x.dtype)))
        x = layer(x)
    passes.append((None, x, x.new_ones(1 + sum(learner.spec.bin_counts), x.shape[1])))  # the heads
    total = 0.0
    for layer, x, weight in passes:
        if x.ndim == 2:
            product = partial(torch.nn.functional.linear, x, weight)
        else:
            product = partial(torch.nn.functional.conv2d, x, weight, stride=layer.stride)
        total += seconds(product, 0.05) * (4 if total else 3)  # no gradient for the observation
    return total


def training(folder: Path, branches: int, bins: int, observation: int | str) -> dict:
    arguments = {"branches": branches, "observation": observation}
    flags = "--env-args", json.dumps(arguments), "--bins", bins, "--steps", 16
    marks: list[tuple[float, Learner]] = []

    def mark(learner: Learner) -> bool:
        marks.append((learner.counters.seconds, learner))
        return len(marks) > 2 and marks[-1][0] - marks[1][0] > 1

    options = {"env_args": arguments, "bins": bins, "progress": False, **BRIEF}
    run = train(ENV, folder / "run", callback=mark, **options)
    rounds = np.diff([second for second, _ in marks[1:]])
    first = Run(folder / "first")
    starting = command("train", ENV, "--out", first.path, *flags)
    first.config_file.write_text(first.config_file.read_text().replace("steps = 16", "steps = 32"))
    return {
        "bdq train, one step, s": starting,
        "bdq resume, one step, s": command("resume", first.path),
        "16 steps and an update, ms": 1e3 * np.median(rounds) / UPDATES_PER_ROUND,
        "floor: the update's products, ms": 1e3 * products(marks[0][1]),
        "bdq export, s": command("export", run.path, "--out", folder / "policy.onnx"),
        "export(), s": seconds(partial(export, run, folder / "policy.onnx")),
    }


def acting(folder: Path, env: Synthetic) -> dict:
    run, file, times = Run(folder / "run"), folder / "policy.onnx", {}
    with ServerProcess(file, listen=f"unix:{folder}/socket") as server:
        sources = {"RUN": run.path, "FILE": file, "grpc://": f"grpc://{server.address}"}
        for name, source in sources.items():
            times[f"bdq inspect {name}, s"] = command("inspect", source)
        for name, source in sources.items():
            times[f"bdq eval {name}, s"] = command("eval", source, "--config", run.config_file)
        times["bdq.load, ms"] = 1e3 * seconds(partial(bdq.load, file))
        local, one = bdq.load(file), env.observations[0]
        many = batch_space(env.observation_space, BATCH).sample()
        rows = local.spec.observation.flatten_batch(many)
        bare = partial(open_session(file.read_bytes()).run, ["action"])
        times["floor: onnxruntime, µs"] = 1e6 * seconds(partial(bare, {"observation": rows[:1]}))
        times["act, µs"] = 1e6 * seconds(partial(local.act, one))
        for name, lane in (("lane", True), ("gRPC", False)):
            with bdq.connect(server.address, 10, lane=lane) as remote:
                times[f"act, {name}, µs"] = 1e6 * seconds(partial(remote.act, one))
        with Way("stream", server.address, file.stem).open() as infer:
            times["Open Inference, µs"] = 1e6 * seconds(partial(infer, rows[:1]))
        whole = partial(bare, {"observation": rows})
        times[f"floor: onnxruntime, {BATCH} rows, µs"] = 1e6 * seconds(whole)
        times["act_batch, µs"] = 1e6 * seconds(partial(local.act_batch, many))
        with bdq.connect(server.address, 10) as remote:
            times["act_batch, lane, µs"] = 1e6 * seconds(partial(remote.act_batch, many))
    return times


def by_policy(branches: int, bins: int, observation: int | str) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        times = training(Path(folder), branches, bins, observation)
        return times | acting(Path(folder), Synthetic(branches, observation))


def by_amount(times: int) -> dict:
    """With this many times the usual replay, metrics, logged steps and batch."""
    env, learners = Synthetic(6, 17), []
    with tempfile.TemporaryDirectory() as name:
        folder, os.environ["MINARI_DATASETS_PATH"] = Path(name), name
        log_steps(env, episodes=100 * times, steps=1_000)
        options = {"dataset": "log-v0", "steps": 1, "progress": False}
        loading = seconds(lambda: train(out=tempfile.mkdtemp(dir=folder), **options))

        settings = {"env_args": {"branches": 6, "observation": 17}, "replay_size": 100_000 * times}
        run = train(ENV, folder / "run", steps=1_024, callback=learners.append, **settings, **BRIEF)
        learners[0].replay.written += learners[0].replay.length  # as when it is full
        run.metrics_file.write_text(run.metrics_file.read_text() * 100 * times)
        file = export(run, folder / "policy.onnx")
        rows = batch_space(env.observation_space, 256 * times).sample()
        with ServerProcess(file) as server, bdq.connect(server.address, 10) as remote:
            return {
                "save a replay of 100,000, s": seconds(partial(learners[0].save, run.latest_file)),
                "resume() reads it, s": seconds(partial(resume, run)),
                "load 100,000 logged steps, s": loading,
                "floor: Minari reads them, s": seconds(lambda: list(minari.load_dataset("log-v0"))),
                "bdq plot, 200 rows, s": command("plot", run.path, "--out", folder / "plot.png"),
                "act_batch, 256 rows, µs": 1e6 * seconds(partial(bdq.load(file).act_batch, rows)),
                "the same by gRPC over TCP, µs": 1e6 * seconds(partial(remote.act_batch, rows)),
                "bdq --help, s": command("--help"),
                "bdq train --help, s": command("train", "--help"),
                "bdq health, s": command("health", server.address),
            }


def log_steps(env: Synthetic, episodes: int, steps: int) -> None:
    episode = minari.data_collector.EpisodeBuffer(
        observations=batch_space(env.observation_space, steps + 1).sample(),
        actions=batch_space(env.action_space, steps).sample(),
        rewards=np.ones(steps),
        terminations=np.zeros(steps, bool),
        truncations=np.arange(steps) == steps - 1,
    )
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    with warnings.catch_warnings(action="ignore"):  # it would like an author and a link
        minari.create_dataset_from_buffers("log-v0", [episode] * episodes, **spaces)


def imports() -> dict:
    """What no command that needs these libraries can beat."""
    libraries = {
        "train, resume, eval RUN": "torch, gymnasium.envs.mujoco",
        "export": "torch._dynamo, onnxscript, onnxruntime",
        "eval FILE": "onnxruntime, gymnasium.envs.mujoco",
        "inspect FILE": "onnxruntime",
        "inspect RUN": "gymnasium",
        "plot": "matplotlib.pyplot",
    }
    return {f"{use}: import {it}, s": python("-c", f"import {it}") for use, it in libraries.items()}


def print_table(results: Results, columns: dict[str, Callable[[], dict]], only: str) -> None:
    def rounded(measure: Callable[[], dict]) -> dict:
        return {name: float(f"{value:.3g}") for name, value in measure().items()}

    table = {key: results.get(key, rounded, how) for key, how in columns.items() if only in key}
    print("\n| |", " | ".join(table), "|\n" + "|---" * (len(table) + 1) + "|")
    for row in next(iter(table.values()), ()):
        print(f"| {row} |", " | ".join(f"{column[row]:,g}" for column in table.values()), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=Path("benchmarks/results/interfaces.json"))
    parser.add_argument("--only", default="", help="the columns whose name has this in it")
    given = parser.parse_args()
    for columns in (
        {name: partial(by_policy, *sizes) for name, sizes in POLICIES.items()},
        {"usual": partial(by_amount, 1), "ten times": partial(by_amount, 10)},
        {"floor": imports},
    ):
        print_table(Results(given.results), columns, given.only)
