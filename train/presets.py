"""For each algorithm and preset, the settings that differ from the defaults in config.py."""

from typing import Any

# Tavakoli, Pardo and Kormushev (2018).
BRANCHING_PAPER: dict[str, Any] = {
    "precision": "float32",
    "bins": 33,
    "bin_power": 1.0,
    "hidden": [512, 256],
    "head_hidden": 128,
    "layer_norm": False,
    "normalize": False,
    "scale_trunk_gradient": True,
    "envs": 1,
    "steps_per_update": 1,
    "rollout": 1,
    "warmup": 1_000,
    "noise": 0.2,
    "replay_size": 1_000_000,
    "priority_alpha": 0.6,
    "window": 1,
    "value_scale": 0,
    "branch_loss": True,
    "double_q": True,
    "batch_size": 64,
    "learning_rate": 1e-4,
    "huber": 0,
    "max_grad_norm": 10,
    "target_rate": 1,
    "target_interval": 1_000,
}

ALGORITHMS: dict[str, dict[str, dict[str, Any]]] = {
    "bdq": {"fast": {}, "paper": BRANCHING_PAPER},
}
