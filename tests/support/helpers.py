import subprocess
import sys
import time
from contextlib import suppress

import grpc
import numpy as np
import pytest
import torch

from bdq.serve.addresses import target_of
from bdq.train import loop, train
from bdq.train.checkpoint.archive import read_archive
from bdq.train.config import resolve
from bdq.train.config.algorithms import ignored_by
from bdq.train.envs import spaces
from bdq.train.envs.make import Factory
from bdq.train.envs.trial import examine
from bdq.train.envs.vector import EnvGroup
from bdq.train.evaluate import evaluate

COMMAND = [sys.executable, "-m", "bdq"]
QUICK = {"hidden": [32], "batch_size": 64, "warmup": 100, "steps_per_update": 8, "threads": 1}
QUICK |= {"bins": 5, "epsilon": 0.5, "learning_rate": (1e-2, 1e-4)}
QUICK |= {"gamma": 0.0}  # most toys are bandits
needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def over(defaults, settings):
    """`settings` over those of the `defaults` that their algorithm reads."""
    ignored = ignored_by(settings.get("algo", "bdq"))
    return {name: defaults[name] for name in defaults.keys() - ignored} | settings


def quick_train(env, out, **settings):
    budget = {} if "seconds" in settings else {"steps": 400}
    return train(env, out, progress=False, **over(budget | QUICK, settings))


def train_and_save_often(env, out):
    """For a process of its own, which is then stopped."""
    loop.SAVE_SECONDS, loop.SAVE_COST = 0.02, 0.5
    with suppress(KeyboardInterrupt):
        quick_train(env, out, steps=10**9)


def arrays_of(run):
    _, parts = read_archive(run.latest_file, "agent", "replay", "statistics")
    return {(part, name): array for part in parts for name, array in parts[part].items()}


def same_arrays(one, other):
    return one.keys() == other.keys() and all(np.array_equal(one[k], other[k]) for k in one)


def score(run, env, episodes=10):
    return actor_score(run.snapshot().actor(), env, episodes)


def actor_score(actor, env, episodes=10):
    return evaluate(actor, EnvGroup([env], actor.spec), episodes, seed=0).mean_return


def after_shell(line, command):
    """`command`, in a process that has first run a line of shell.

    `preexec_fn` would run gRPC's fork handlers in the child, which then aborts now and then.
    """
    return ["sh", "-c", f'{line} && exec "$@"', "sh", *command]


def bdq_command(*arguments, ulimit=None, **options):
    command = [*COMMAND, *map(str, arguments)]
    if ulimit:
        command = after_shell(f"ulimit {ulimit}", command)
    return subprocess.run(command, capture_output=True, text=True, timeout=200, **options)


def config_of(**settings):
    return resolve(settings)


def spec_of(observation_space, action_space, masked=False, **settings):
    return spaces.spec_of(observation_space, action_space, masked, config_of(**settings))


def spec_after_trial(source, **settings):
    config = config_of(**settings)
    return examine(Factory(source, config), config).spec


def eventually(condition, seconds=60):
    """Wait for a condition. The limit only ends a failing test; it measures nothing."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def open_channel(address):
    """grpcio's own client, as any other program would reach the server."""
    return grpc.insecure_channel(target_of(address), [("grpc.enable_http_proxy", 0)])
