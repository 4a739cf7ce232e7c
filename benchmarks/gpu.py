"""Training with the learner on a CUDA GPU, beside the same machine's processor."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import torch

from bdq.train import train

from .results import Results
from .training_speed import steps_a_second

DEVICES = "cpu", "cuda"
SECONDS = 4
SEEDS = 3
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "HalfCheetah": ("HalfCheetah-v5", {}),
    "Humanoid": ("Humanoid-v5", {}),
    "Humanoid, 3 layers of 1,024": ("Humanoid-v5", {"hidden": [1024] * 3}),
    "Hopper, paper preset": ("Hopper-v5", {"preset": "paper"}),
    "Asteroids": ("bdq/AsteroidsFactored-v0", {}),
}


def both(env: str, settings: dict[str, Any]) -> dict[str, int]:
    return {x: steps_a_second(env, SECONDS, device=x, **settings) for x in DEVICES}


def whole_run(device: str, seed: int) -> dict[str, float]:
    """It shows whether the steps are worth as much on either device."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {"steps": 300_000, "device": device, "seed": seed, "progress": False}
        last = train("HalfCheetah-v5", folder, **settings).metrics()[-1]
    return {"seconds": round(last["seconds"], 1), "return": round(last["eval_return"])}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default="benchmarks/results/gpu.json")
    results = Results(parser.parse_args().results)
    print(results.get("GPU", torch.cuda.get_device_name))
    print(results.get("torch", str, torch.__version__))
    for name, case in CASES.items():
        print(name, results.get(name, both, *case), flush=True)
    for seed in range(SEEDS):
        for device in DEVICES:
            key = f"HalfCheetah on {device}, seed {seed}"
            print(key, results.get(key, whole_run, device, seed), flush=True)
