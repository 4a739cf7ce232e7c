"""A sweep on a Ray cluster of two nodes on loopback, one of which is killed in mid-trial."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bdq.train.checkpoint.run_dir import Run
from bdq.train.sources.ray_setup import private_ray

STEPS, SEEDS = 150_000, 3
SWEEP = f'env = "InvertedPendulum-v5"\nsteps = {STEPS}\nseeds = {list(range(SEEDS))}\n'

with tempfile.TemporaryDirectory() as folder, private_ray(local=True):
    from ray.cluster_utils import Cluster

    file, out = Path(folder, "sweep.toml"), Path(folder, "out")
    file.write_text(SWEEP)
    node = {"num_cpus": 1, "resources": {"TPU": 0}, "object_store_memory": 10**8}
    cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    try:
        doomed = cluster.add_node(**node)
        command = [sys.executable, "-m", "bdq", "sweep", file, "--out", out]
        with subprocess.Popen([*command, "--address", cluster.address]) as sweep:
            # One trial on each node, both with a checkpoint to go back to.
            while sweep.poll() is None and (
                sum(
                    Run(f.parent).metrics()[-1]["seconds"] > 12
                    for f in out.glob("*/metrics.jsonl")
                    if f.stat().st_size
                )
                < 2
            ):
                time.sleep(0.2)
            assert not list(out.glob("*/result.json")), "a trial finished before the kill"
            cluster.remove_node(doomed, allow_graceful=False)
    finally:
        cluster.shutdown()
    runs = [Run(path) for path in sorted(out.glob("*-seed*"))]
    finished = sum(run.metrics()[-1]["step"] == STEPS for run in runs)
    resumed = sum(len(list(run.path.glob("tensorboard/*"))) > 1 for run in runs)
    print(json.dumps({"trials": SEEDS, "finished": finished, "resumed": resumed}))
    sys.exit(sweep.returncode or finished != SEEDS or not resumed)
