"""The algorithms: each is an agent and the network that it trains."""

import torch

from bdq.spec import Spec

from ..config import Config
from ..networks.branching import BranchingQ
from ..networks.features import Features
from ..networks.grid import Grid
from ..policy import Policy
from .base import Agent
from .q_learning import QLearning

ALGORITHMS = {
    "bdq": (QLearning, BranchingQ),
}


def build_policy(spec: Spec, config: Config) -> Policy:
    features = Features(spec.observation, config.normalize)
    assert spec.bins
    with torch.random.fork_rng(devices=[]):  # the caller's generator stays as it was
        torch.default_generator.manual_seed(config.seed)
        network = ALGORITHMS[config.algo][1](features.size, Grid(spec.bins), config)
    return Policy(features, network)


def build_agent(policy: Policy, spec: Spec, config: Config) -> Agent:
    return ALGORITHMS[config.algo][0](policy, spec, config)
