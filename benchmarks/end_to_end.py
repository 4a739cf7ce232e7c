"""The user's path with default settings: train for 120 s, export, serve, evaluate over gRPC."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from bdq.serve.process import ServerProcess
from bdq.train.checkpoint.run_dir import Run

from .results import Results

SECONDS = 120


def bdq(*arguments: object) -> str:
    return subprocess.check_output([sys.executable, "-m", "bdq", *map(str, arguments)], text=True)


def measure(env: str, seed: int) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        run, policy = Path(folder, "run"), Path(folder, "policy.onnx")
        bdq("train", env, "--out", run, "--seconds", SECONDS, "--seed", seed)
        bdq("export", run, "--out", policy)
        with ServerProcess(policy) as server:
            served = json.loads(bdq("eval", f"grpc://{server.address}", "--env", env, "--json"))
        local = json.loads(bdq("eval", policy, "--env", env, "--json"))
        return {
            "return": round(served["mean_return"]),
            "jump": round(served["action_jump"], 3),
            "steps": Run(run).metrics()[-1]["step"],
            "same returns as the file": served["returns"] == local["returns"],
        }


if __name__ == "__main__":
    results = Results(Path("benchmarks/results/end_to_end.json"))
    for env in ("Hopper-v5", "HalfCheetah-v5"):
        for seed in range(3):
            print(key := f"{env} seed {seed}", results.get(key, measure, env, seed), flush=True)
