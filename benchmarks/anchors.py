"""How long each anchor of the learning suite would take to train on one core of this machine."""

import json
from pathlib import Path

from .jobs import run_jobs
from .peer_environments import FOLDER, peer_environment
from .results import Results
from .suite import TASKS

TD3 = {"net_arch": [400, 300], "batch_size": 100}
WIDE = {"net_arch": [400, 300]}
SIMBA = "SimbaV2", 1_000_000, {}
# The algorithm, the steps that it learned from, and the settings that decide its speed.
ANCHORS = {
    "Pendulum-v1": ("TD3", 10_000, TD3),
    "MountainCarContinuous-v0": ("SAC", 50_000, {"net_arch": [64, 64], "batch_size": 512}),
    "LunarLanderContinuous-v3": ("TQC", 500_000, WIDE),
    "BipedalWalker-v3": ("TQC", 500_000, WIDE),
    "Swimmer-v5": ("TD3", 1_000_000, TD3),
    "Hopper-v5": ("TQC", 1_000_000, {}),
    "Walker2d-v5": ("TD3", 1_000_000, TD3),
    "HalfCheetah-v5": ("TQC", 1_000_000, {}),
    "Ant-v5": ("TD3", 1_000_000, TD3),
    "Humanoid-v5": ("TQC", 2_000_000, {}),
}


if __name__ == "__main__":
    results, commands = Results(Path("benchmarks/results/anchors.json")), {}
    script = [peer_environment("sb3") / "bin/python", FOLDER / "anchor_speed.py"]
    keys = {task: task if task in ANCHORS else "SimbaV2" for task in TASKS}
    for task, key in keys.items():
        algorithm, _, settings = ANCHORS.get(task, SIMBA)
        commands[key] = [*script, task, algorithm, json.dumps(settings)]
    run_jobs(results, commands)
    for task, key in keys.items():
        algorithm, steps, _ = ANCHORS.get(task, SIMBA)
        print(f"{task:<26} {algorithm:<8} {steps * results.all()[key] / 60:6.0f} minutes")
