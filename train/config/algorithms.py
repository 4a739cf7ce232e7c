"""The algorithms. They name their code, so that reading settings does not wait for torch."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .presets import BRANCHING_PAPER, DDPG, DDPG_PAPER, POLICY_GRADIENT

Q_LEARNING = "q_learning:QLearning"


class Algorithm(NamedTuple):
    network: str  # module:Class, in networks/
    agent: str = Q_LEARNING  # module:Class, in agents/
    fast: Mapping[str, Any] = {}  # its settings by default
    paper: Mapping[str, Any] | None = None  # and as it was published
    continuous: bool = False  # whether it has no bins
    offline: bool = False  # whether it has a value for each bin, which conservatism needs


ALGORITHMS = {
    "bdq": Algorithm("branching:BranchingQ", paper=BRANCHING_PAPER, offline=True),
    "idq": Algorithm("independent:IndependentQ", paper=BRANCHING_PAPER, offline=True),
    "dueling-ddqn": Algorithm("joint:JointQ", fast={"double_q": True}, paper=BRANCHING_PAPER),
    "additive-q": Algorithm("additive:AdditiveQ", offline=True),
    "wire-fit": Algorithm("wires:WireFitQ", fast={"noise": 0.2}, continuous=True),
    "ddpg": Algorithm(
        "deterministic:DeterministicActor", "ddpg:DDPG", DDPG, DDPG_PAPER, continuous=True
    ),
    "factored-pg": Algorithm(
        "factored:FactoredPolicy", "policy_gradient:PolicyGradient", POLICY_GRADIENT
    ),
}
