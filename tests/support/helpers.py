import subprocess
import sys
import time

import grpc

from bdq.serve.addresses import target_of
from bdq.train import train
from bdq.train.config import resolve
from bdq.train.config.algorithms import ignored_by
from bdq.train.envs import spaces

COMMAND = [sys.executable, "-m", "bdq"]
QUICK = {"hidden": [32], "batch_size": 64, "warmup": 100, "steps_per_update": 8, "threads": 1}
QUICK |= {"bins": 5, "epsilon": 0.5, "learning_rate": (1e-2, 1e-4)}
QUICK |= {"gamma": 0.0}  # most toys are bandits


def over(defaults, settings):
    """`settings` over those of the `defaults` that their algorithm reads."""
    ignored = ignored_by(settings.get("algo", "bdq"))
    return {name: defaults[name] for name in defaults.keys() - ignored} | settings


def quick_train(env, out, **settings):
    budget = {} if "seconds" in settings else {"steps": 400}
    return train(env, out, progress=False, **over(budget | QUICK, settings))


def bdq_command(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, **options)


def config_of(**settings):
    return resolve(settings)


def spec_of(observation_space, action_space, masked=False, **settings):
    return spaces.spec_of(observation_space, action_space, masked, config_of(**settings))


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
