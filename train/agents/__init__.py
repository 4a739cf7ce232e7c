"""The algorithms: each is an agent and the network that it trains."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from bdq.spec import Spec

from ..config import Config
from ..networks.additive import AdditiveQ
from ..networks.base import Network
from ..networks.branching import BranchingQ
from ..networks.deterministic import DeterministicActor
from ..networks.factored import FactoredPolicy
from ..networks.features import Features, Pixels
from ..networks.independent import IndependentQ
from ..networks.joint import JointQ
from ..networks.wires import WireFitQ
from ..policy import Policy
from .base import Agent
from .ddpg import DDPG
from .policy_gradient import PolicyGradient
from .q_learning import QLearning

ALGORITHMS: dict[str, tuple[Callable[..., Agent], Callable[..., Network]]] = {
    "bdq": (QLearning, BranchingQ),
    "idq": (QLearning, IndependentQ),
    "dueling-ddqn": (QLearning, JointQ),
    "additive-q": (QLearning, AdditiveQ),
    "wire-fit": (QLearning, WireFitQ),
    "ddpg": (DDPG, DeterministicActor),
    "factored-pg": (PolicyGradient, FactoredPolicy),
}


def build_policy(spec: Spec, config: Config) -> Policy:
    layout = spec.observation
    features = Pixels(layout) if layout.is_image else Features(layout, config.normalize)
    with _seeded(config.seed):
        return Policy(features, ALGORITHMS[config.algo][1](features.shape, spec, config))


def build_agent(policy: Policy, spec: Spec, config: Config) -> Agent:
    with _seeded(config.seed + 1):
        return ALGORITHMS[config.algo][0](policy, spec, config)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):  # the caller's generator stays as it was
        torch.default_generator.manual_seed(seed)
        yield
