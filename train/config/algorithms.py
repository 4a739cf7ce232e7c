"""The algorithms. Each names its code as text, so that reading settings does not wait for torch."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .presets import BRANCHING_PAPER, DDPG, DDPG_PAPER, IMITATION, POLICY_GRADIENT

Q_LEARNING = "q_learning:QLearning"

# Groups of settings that only some algorithms read.
BINS = frozenset({"bins", "bin_power"})
OFF_POLICY = frozenset(
    {"replay_size", "window", "target_rate", "target_interval", "noise", "hindsight"}
)
Q_VALUES = OFF_POLICY | frozenset(
    {"double_q", "priority_alpha", "recent_steps", "privileged", "novelty", "optimizer"}
)
BINNED_Q_VALUES = Q_VALUES | BINS | {"epsilon"}
LOGS = frozenset({"dataset", "conservatism"})  # the penalty needs a value for each bin
HEADS = frozenset({"head_hidden", "knots", "scale_trunk_gradient", "branch_loss"})
ADVANTAGES = frozenset({"boltzmann", "neutral_pull", "noise_weighting", "advantage_learning"})
CLONING = frozenset({"dataset", "bins", "privileged"})


class Algorithm(NamedTuple):
    network: str  # module:Class, in networks/
    reads: frozenset[str]  # the settings that it reads, beyond those that every algorithm does
    agent: str = Q_LEARNING  # module:Class, in agents/
    fast: Mapping[str, Any] = {}  # where its default preset differs from the settings' defaults
    paper: Mapping[str, Any] | None = None  # the same for its published settings

    @property
    def continuous(self) -> bool:
        return "bins" not in self.reads

    @property
    def imitates(self) -> bool:
        """Whether it learns the probabilities of a log's actions, and so cannot use a simulator."""
        return self.agent.startswith("imitation:")


ALGORITHMS = {
    "bdq": Algorithm(
        "branching:BranchingQ",
        BINNED_Q_VALUES | LOGS | HEADS | ADVANTAGES,
        paper=BRANCHING_PAPER,
    ),
    "idq": Algorithm(
        "independent:IndependentQ", BINNED_Q_VALUES | LOGS | {"head_hidden"}, paper=BRANCHING_PAPER
    ),
    "dueling-ddqn": Algorithm(
        "joint:JointQ",
        BINNED_Q_VALUES | {"head_hidden"},
        fast={"double_q": True},
        paper=BRANCHING_PAPER,
    ),
    "additive-q": Algorithm("additive:AdditiveQ", BINNED_Q_VALUES | LOGS),
    "wire-fit": Algorithm("wires:WireFitQ", Q_VALUES | {"wires"}, fast={"noise": 0.2}),
    "ddpg": Algorithm(
        "deterministic:DeterministicActor", OFF_POLICY, "ddpg:DDPG", DDPG, DDPG_PAPER
    ),
    "factored-pg": Algorithm(
        "factored:FactoredPolicy",
        BINS | {"edges"},
        "policy_gradient:PolicyGradient",
        POLICY_GRADIENT,
    ),
    "awr": Algorithm(
        "imitation:imitation_network",
        CLONING | {"window", "temperature"},
        "imitation:AdvantageWeighted",
        IMITATION,
    ),
    "clone": Algorithm("imitation:imitation_network", CLONING, "imitation:Cloning", IMITATION),
}


def ignored_by(algo: str) -> frozenset[str]:
    """The settings that only other algorithms read."""
    specific = frozenset().union(*(algorithm.reads for algorithm in ALGORITHMS.values()))
    return specific - ALGORITHMS[algo].reads
