"""Update rules, and building the policy and the agent that a run's settings name."""

from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name

import torch

from bdq.spec import Spec
from bdq.train.config import Config
from bdq.train.config.algorithms import ALGORITHMS
from bdq.train.networks.features import Features, Pixels
from bdq.train.networks.policy import Policy

from .base import Agent


def build_policy(spec: Spec, config: Config) -> Policy:
    layout = spec.observation
    features = Pixels(layout) if layout.is_image else Features(layout, config.normalize)
    network = resolve_name(f"bdq.train.networks.{ALGORITHMS[config.algo].network}")
    with _seeded(config.seed):
        return Policy(features, network(features.shape, spec, config))


def build_agent(policy: Policy, spec: Spec, config: Config) -> Agent:
    agent = resolve_name(f"bdq.train.agents.{ALGORITHMS[config.algo].agent}")
    with _seeded(config.seed + 1):
        return agent(policy, spec, config)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):  # the caller's generator stays as it was
        torch.default_generator.manual_seed(seed)
        yield
