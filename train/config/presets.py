"""Named sets of settings. Each holds what differs from the defaults in settings.py."""

from typing import Any

# Tavakoli, Pardo and Kormushev (2018).
BRANCHING_PAPER: dict[str, Any] = {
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
    "novelty": 0,
    "neutral_pull": 0,
    "replay_size": 1_000_000,
    "priority_alpha": 0.6,
    "window": 1,
    "value_scale": 0,
    "noise_weighting": 0,
    "branch_loss": True,
    "double_q": True,
    "batch_size": 64,
    "learning_rate": 1e-4,
    "max_grad_norm": 10,
    "target_rate": 1,
    "target_interval": 1_000,
    "averaged_updates": 0,
}

# Lillicrap and others (2016), with the Gaussian noise that the BDQ paper explores with.
DDPG_PAPER = BRANCHING_PAPER | {
    "hidden": [400, 300],
    "priority_alpha": 0,
    "learning_rate": 1e-3,
    "max_grad_norm": 0,
    "target_rate": 0.001,
    "target_interval": 1,
}

DDPG = {"noise": 0.2, "trace_decay": 0.6}

# Each round takes 2,048 steps and passes over them 8 times.
POLICY_GRADIENT = {
    "rollout": 128,
    "steps_per_update": 32,
    "warmup": 0,
    "replay_size": 16,
    "trace_decay": 0.95,
    "learning_rate": (3e-3, 1e-4),
}

# In a simulator, the average of the weights lags behind a policy that is still improving.
ANY_LOG: dict[str, Any] = {"averaged_updates": 1_000}

# For Q-learning on a log.
OFFLINE: dict[str, Any] = {
    "conservatism": 0.15,
    "bins": 9,
    "trace_decay": 0.92,
    "noise_weighting": 0,
}

# For awr and clone. With a nearer horizon, a step that gains a little now and leads to a fall later
# looks good, and no simulator is there to correct that.
IMITATION: dict[str, Any] = {"bins": 15, "hidden": [256, 256], "gamma": 0.997, "trace_decay": 0.95}

# In a short episode a reward has only a few steps to travel back. A long return then mostly adds
# the noise of later exploration, which hides the effect of a small action.
SHORT_EPISODES: dict[str, Any] = {"trace_decay": 0.0}

# For a task with goals. A relabelled goal makes the later actions off-policy, so targets take one
# step, and short windows give a batch many different goals. The way to a goal matters more than
# its place. The few steps that moved the goal are worth keeping.
GOALS: dict[str, Any] = {
    "hindsight": 0.8,
    "trace_decay": 0.0,
    "window": 8,
    "replay_size": 1_000_000,
    "learning_rate": (1e-3, 1e-4),
    "novelty": 0,
    "constants": {"relative_goal": True},
}

# With few joints, a random bin in each of them leaves most steps undisturbed even at this rate.
FEW_JOINTS: dict[str, Any] = {"epsilon": (0.2, 0.02)}

# A robot with many joints falls before it learns anything if all of them begin by flailing.
MANY_JOINTS: dict[str, Any] = {"neutral_pull": 1.5}

# With many joints, a random bin in any of them is costly, and each has a small share of the return.
# These try the promising bins of most joints at once, and average their errors over many updates.
SOFT_EXPLORATION: dict[str, Any] = {
    "boltzmann": (0.6, 0.15),
    "epsilon": (0.02, 0.0),
    "advantage_learning": 0.9,
}

# A run that starts from an earlier policy should try that policy as it is.
FINE_TUNING: dict[str, Any] = {"neutral_pull": 0, "novelty": 0}

# DQN's sizes, for image observations.
IMAGES: dict[str, Any] = {
    "hidden": [512],
    "batch_size": 64,
    "learning_rate": (3e-4, 3e-5),
    "novelty": 0,
    "noise_weighting": 0,
}
