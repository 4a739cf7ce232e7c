"""Every setting of a run, with its type and its help. defaults.py fills in the unchosen ones."""

import os
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from bdq.errors import suggestion
from bdq.settings import Settings

from .algorithms import ALGORITHMS

Share = Annotated[float, Field(ge=0, le=1)]
BinCount = Annotated[int, Field(ge=2, le=4096)]
Width = Annotated[int, Field(ge=1, le=8192)]


class Constants(Settings):
    """Numbers that give weights their meaning. A checkpoint holds them, so they can change here."""

    observation_clip: float = 10.0
    """A normalised observation is clipped to this many standard deviations."""
    relative_goal: bool = False
    """Whether the network sees desired_goal as its offset from achieved_goal."""
    bin_detail: float = 0.3
    """The factor on a bin's own output, beside the line that it shares with its neighbours."""
    wire_smoothing: float = 0.1
    """How much less a wire counts for each unit by which its value is below the best wire's."""
    wire_epsilon: float = 1e-3
    """Keeps a wire's weight finite at its own action."""
    child_hidden: int = 64
    """The width of the layer through which a branch of factored-pg sees its parents."""
    logged_bins: list[list[float]] = Field(default_factory=list)
    """For awr and clone: the bins that the log gave each branch."""
    interpolated: list[bool] = Field(default_factory=list)
    """For each of those branches, whether it may act between its bins."""
    mode_floor: float = 0.005
    """A bin with less than this share of the best bin's probability does not move the action."""


def _as_toml(value: Any) -> Any:
    """A value as a run's config.toml will give it back, so that a resumed run gets the same."""
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _as_toml(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_toml, value))
    if isinstance(value, np.ndarray | np.generic):
        return _as_toml(value.tolist())
    if not isinstance(value, str | int | float):
        raise ValueError(
            f"config.toml cannot store {value!r}. Leave it out, or train from a function that "
            "makes the environment"
        )
    return value


class Config(Settings):
    # The task
    env: str | None = None
    """A Gymnasium id, or module:Id."""
    env_args: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the environment."""
    wrappers: list[dict[str, Any]] = Field(default_factory=list)
    """Wrappers, innermost first: each has name = "module:Class" and its keyword arguments."""
    max_episode_steps: PositiveInt | None = None
    """A time limit, in place of the environment's own."""
    dataset: str | None = None
    """A log to learn from, with no environment: a CSV or Parquet file, a folder that a server
    recorded into, or a local Minari id. Steps then count updates."""

    # A table
    observations: list[str] = Field(default_factory=list)
    """The table's columns that the policy observes, in the order in which it will take them."""
    actions: list[str] = Field(default_factory=list)
    """The table's columns that hold the action taken after that observation."""
    reward: str | None = None
    """The table's column that holds the reward for that action."""
    time: str | None = None
    """The table's column of timestamps or seconds. It gives the period, and gaps end episodes."""
    episode: str | None = None
    """The table's column whose value names each row's episode, such as a batch number."""
    terminated: str | None = None
    """The table's column that is 1 where an action ended its episode for good, as in a fall."""
    time_format: str | None = None
    """How the table spells its times, if that is not detected, such as '%d %b %Y %H:%M:%S'."""
    decimal_comma: bool = False
    """The table writes three and a half as 3,5."""
    bad_values: list[float] = Field(default_factory=list)
    """The numbers that stand for a failed reading in the table; by default the usual codes."""

    # The run
    init: str | None = None
    """An earlier run folder, whose policy and network settings this run starts from."""
    algo: str = Field(
        "bdq", description=f"One of {', '.join(ALGORITHMS)}. On a log the default is awr."
    )
    preset: Literal["fast", "paper"] = "fast"
    """The fast recipe, or the algorithm exactly as it was published."""
    steps: PositiveInt | None = None
    """The budget in environment steps; 1,000,000 by default, or up to 10,000 updates on a log."""
    seconds: PositiveFloat | None = None
    """The budget in wall-clock seconds."""
    seed: NonNegativeInt = Field(0, lt=2**63)
    """The same seed and step budget give the same run on one machine."""
    threads: PositiveInt | None = Field(None, le=1024)
    """Cores to use for everything; by default all, up to 8."""
    workers: NonNegativeInt | None = Field(None, le=1024)
    """Processes that simulate while this one learns, on Linux; by default, as the task needs."""
    address: str | None = None
    """A Ray cluster to simulate on, such as HOST:PORT."""
    step_timeout: PositiveFloat | None = None
    """Seconds after which a worker's silent simulator is restarted; by default from the trial."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to learn. auto takes a GPU only for image observations."""
    precision: Literal["auto", "float32"] = "auto"
    """auto learns in bfloat16 on processors that have it. Policies always act in float32."""
    eval_episodes: NonNegativeInt = 5
    """Episodes in each greedy evaluation. The default rises to 50 for quick, short episodes."""

    # Actions
    bins: BinCount | list[BinCount] = 7
    """Bins for every Box action value, or a count for each of them."""
    bin_power: float | None = Field(None, ge=1, le=8)
    """1 spaces bins evenly; more puts them closer together near zero. By default it is 1.5 for a
    range that is centred on zero, and 1 for any other."""
    action_bounds: tuple[float, float] | None = None
    """The low and high of a table's actions, or those that stand in for infinite bounds."""

    smoothing: float = Field(0.0, ge=0, le=0.999)
    """A Box value's command is this share of the last command, plus the rest of the chosen bin."""
    max_change: PositiveFloat | list[PositiveFloat] | None = None
    """The most that a Box value may change in a step, in its own units: one limit, or a list."""

    # Observations
    history: PositiveInt = Field(1, le=256)
    """The policy sees this many of its last observations, and the actions between them."""
    privileged: list[str] = Field(default_factory=list)
    """Keys of a Dict observation, or a table's columns, that only training uses."""
    hindsight: Share = 0.0
    """The share of replayed steps whose goal is one achieved later; 0.8 where there are goals."""

    # The spec
    observation_names: list[str] = Field(default_factory=list)
    """A name for each value of the flat observation, in place of the environment's."""
    joint_names: list[str] = Field(default_factory=list)
    """A name for each value of the flat action, in place of the environment's."""
    control_period: PositiveFloat | None = None
    """The seconds between two steps, in place of the environment's."""

    # The network
    hidden: list[Width] = Field([128, 128], min_length=1, max_length=16)
    """The widths of the trunk's layers."""
    head_hidden: NonNegativeInt = Field(0, le=8192)
    """The width of a hidden layer in every head, or 0 for linear heads."""
    knots: NonNegativeInt = Field(3, le=64)
    """For bdq's linear heads: a Box branch's advantages are a piecewise-linear function of the
    bin, through this many learned points (knots), plus a small term for each bin. 0 has no line."""
    layer_norm: bool = True
    """Normalise each of the trunk's layers."""
    normalize: bool = True
    """Scale observations by their running mean and standard deviation."""
    scale_trunk_gradient: bool = False
    """Scale the gradient that enters the trunk by 1 / (branches + 1)."""

    wires: PositiveInt = Field(8, le=1024)
    """For wire-fit: the number of candidate actions."""
    edges: list[tuple[NonNegativeInt, NonNegativeInt]] = Field(default_factory=list)
    """For factored-pg: [parent, child] pairs of branch numbers. A child sees its parents' bins."""

    # Experience
    envs: PositiveInt = Field(16, le=65_536)
    """Environments that step side by side."""
    steps_per_update: PositiveFloat = 16.0
    """Environment steps for each update; by default fewer for a short budget or slow steps."""
    rollout: PositiveInt = Field(32, le=65_536)
    """Steps of each environment in a round. The default gives each round 32 updates."""
    warmup: NonNegativeInt = 1_000
    """Steps before the first update."""
    epsilon: tuple[Share, Share] = (0.1, 0.02)
    """Each branch's probability of a random bin, at the start and at the end of the budget. With
    up to four joints it starts at 0.2."""
    boltzmann: tuple[Share, Share] = (0.0, 0.0)
    """Like epsilon, but a better bin is drawn more often: the softmax of the advantages gets the
    temperature at which a branch leaves its best bin as often as with this epsilon."""
    noise: NonNegativeFloat = 0.0
    """In place of epsilon for continuous values: Gaussian noise, as a share of half the range."""
    novelty: NonNegativeFloat = 1.0
    """Where rewards are sparse: a bonus for unusual states, in typical rewards. It fades out."""
    neutral_pull: NonNegativeFloat = 0.0
    """How strongly early exploration prefers each joint's neutral value; 1.5 from 8 joints up."""
    replay_size: int = Field(100_000, ge=16)
    """Steps kept for replay. For Q-learning the default rises to a million if steps are small."""
    recent_steps: NonNegativeInt = 0
    """About half of what is replayed comes from this many of the newest steps, unless rewards are
    sparse. 0 replays all steps alike. For Q-learning in a simulator the default is 30,000."""
    priority_alpha: Share = 0.0
    """How strongly replay favours large errors; 0 samples uniformly."""

    # The update
    gamma: Share = 0.99
    """The discount; 0.997 for awr."""
    window: PositiveInt = Field(32, le=1024)
    """Consecutive steps replayed together: the longest return. 1 gives one-step targets."""
    trace_decay: Share = 0.8
    """The lambda of the returns inside a window; 0 for a time limit of 100 steps or fewer."""
    value_scale: NonNegativeFloat = 7.0
    """Rewards are scaled so that values come out near this size; 0 leaves them as they are."""
    noise_weighting: Share = 1.0
    """A state counts for less the noisier its returns are; 0 weighs all states alike."""
    advantage_learning: float = Field(0.0, ge=0, lt=1)
    """A target keeps this share of its action's advantage. That widens the gaps between bins by
    1 / (1 - this), and averages the noise in them over more updates."""
    branch_loss: bool = False
    """One error for each branch, in place of one for the branches' mean."""
    double_q: bool = False
    """Let the online network choose the action that the target network values."""
    conservatism: NonNegativeFloat = 0.0
    """For Q-learning on a log: how hard to hold down the values of bins that it did not take."""
    temperature: PositiveFloat = 4.0
    """For awr: higher stays nearer to cloning, and lower favours the better logged actions more."""
    batch_size: PositiveInt = Field(256, le=65_536)
    """Steps in each update."""
    optimizer: Literal["adam", "soap"] = "adam"
    """For Q-learning. soap learns more from an update on some tasks, and takes longer over it."""
    learning_rate: tuple[PositiveFloat, PositiveFloat] = (2e-3, 1e-4)
    """The learning rate at the start and at the end of the budget."""
    max_grad_norm: NonNegativeFloat = 0.0
    """Clip each gradient tensor to this norm; 0 does not clip."""
    target_rate: Share = 0.02
    """The Polyak factor for each target_interval. The target network moves once a round, by
    1 - (1 - target_rate) ^ (the intervals in that round)."""
    target_interval: PositiveInt = 1
    """The number of updates that target_rate is for."""
    averaged_updates: NonNegativeInt = 0
    """The saved policy averages the weights of about this many updates; 0 saves the newest.
    On a log the default is 1,000."""

    constants: Constants = Constants()
    """Stored with a checkpoint. They are not for choosing, and have no flag."""

    @field_validator("algo")
    @classmethod
    def _known(cls, algo: str) -> str:
        if algo not in ALGORITHMS:
            raise ValueError(f"choose from {', '.join(ALGORITHMS)}{suggestion(algo, ALGORITHMS)}")
        return algo

    @field_validator("steps", "replay_size", mode="before")
    @classmethod
    def _may_have_an_exponent(cls, count: Any) -> Any:
        return float(count) if isinstance(count, str) else count  # as in 1e6

    @field_validator("init", "dataset", mode="before")
    @classmethod
    def _path_as_text(cls, path: Any) -> Any:
        return os.fspath(path) if isinstance(path, os.PathLike) else path

    @field_validator("env_args", "wrappers", mode="before")
    @classmethod
    def _storable(cls, value: Any) -> Any:
        return _as_toml(value)

    @field_validator(
        "observation_names", "joint_names", "privileged", "observations", "actions", mode="before"
    )
    @classmethod
    def _distinct_names(cls, names: Any) -> Any:
        names = [names] if isinstance(names, str) else _as_toml(names)
        if isinstance(names, list) and (not all(names) or len(set(map(str, names))) < len(names)):
            raise ValueError("each name must differ from the others, and none can be empty")
        return names

    @field_validator("wrappers")
    @classmethod
    def _named(cls, wrappers: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if not all(isinstance(wrapper.get("name"), str) for wrapper in wrappers):
            raise ValueError('each wrapper needs name = "module:Class"')
        return wrappers

    @field_validator("epsilon", "boltzmann", "learning_rate", mode="before")
    @classmethod
    def _one_value_is_constant(cls, value: Any) -> Any:
        return (value, value) if isinstance(value, int | float | str) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.steps and self.seconds:
            raise ValueError("give one budget, steps or seconds, not both")
        if self.action_bounds and self.action_bounds[0] >= self.action_bounds[1]:
            raise ValueError("action_bounds must be a low and then a higher high")
        if self.dataset and self.env:
            raise ValueError("learn from an environment or from a dataset, not both")
        try:
            TopologicalSorter(self.parents_of()).prepare()
        except CycleError as cycle:
            raise ValueError(f"edges form a cycle: {cycle.args[1]}") from None
        return self

    def parents_of(self) -> dict[int, list[int]]:
        parents: dict[int, list[int]] = {}
        for parent, child in sorted(set(self.edges)):
            parents.setdefault(child, []).append(parent)
        return parents
