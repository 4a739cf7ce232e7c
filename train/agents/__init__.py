"""Update rules: Q-learning, DDPG, the policy gradient, and imitation of a log."""

from pkgutil import resolve_name

from bdq.spec import Spec
from bdq.train.config import Config
from bdq.train.config.algorithms import ALGORITHMS
from bdq.train.networks.policy import Policy, seeded

from .base import Agent


def build_agent(policy: Policy, spec: Spec, config: Config) -> Agent:
    agent = resolve_name(f"{__name__}.{ALGORITHMS[config.algo].agent}")
    with seeded(config.seed + 1):
        return agent(policy, spec, config)
