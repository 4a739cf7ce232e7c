"""Every setting of a run. The defaults are the fast recipe; presets.py has what differs."""

import os
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from bdq.errors import ConfigError, suggestion
from bdq.settings import Settings

from .algorithms import ALGORITHMS, Q_LEARNING
from .presets import OFFLINE

Share = Annotated[float, Field(ge=0, le=1)]
BinCount = Annotated[int, Field(ge=2, le=4096)]
Width = Annotated[int, Field(ge=1, le=8192)]

DEFAULT_STEPS = 1_000_000
DEFAULT_UPDATES = 10_000  # on logged data
STEPS_PER_UPDATE = 16  # about balances simulating and learning on one core each
FEWEST_UPDATES = 4_000  # a step budget too short for this many reuses its steps more
UPDATES_PER_ROUND = 32


class Config(Settings):
    # The task
    env: str | None = None
    """A Gymnasium id, or module:Id."""
    env_args: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the environment."""
    wrappers: list[dict[str, JsonValue]] = Field(default_factory=list)
    """Wrappers, innermost first: each has name = "module:Class" and its keyword arguments."""
    max_episode_steps: PositiveInt | None = None
    """A time limit, in place of the environment's own."""
    dataset: str | None = None
    """A local Minari dataset to learn from, with no environment. Steps then count updates."""

    # The run
    init: str | None = None
    """An earlier run folder, whose policy and network settings this run starts from."""
    algo: str = Field("bdq", description=f"One of {', '.join(ALGORITHMS)}.")
    preset: Literal["fast", "paper"] = "fast"
    """The fast recipe, or the algorithm exactly as it was published."""
    steps: PositiveInt | None = None
    """The budget in environment steps; 1,000,000 by default, or 10,000 updates on a dataset."""
    seconds: PositiveFloat | None = None
    """The budget in wall-clock seconds."""
    seed: NonNegativeInt = Field(0, lt=2**63)
    """The same seed and step budget give the same run on one machine."""
    threads: PositiveInt | None = Field(None, le=1024)
    """Cores to use for everything; by default all, up to 8."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to learn. auto takes a GPU only for image observations."""
    precision: Literal["auto", "float32"] = "auto"
    """auto learns in bfloat16 on processors that have it. Policies always act in float32."""
    eval_episodes: NonNegativeInt | None = None
    """Episodes in each greedy evaluation; by default 5 long ones or up to 50 short ones."""

    # Actions
    bins: BinCount | list[BinCount] = 7
    """Bins for every Box action value, or a count for each of them."""
    bin_power: float = Field(1.5, ge=1, le=8)
    """1 spaces bins evenly; more puts them closer together near zero."""
    action_bounds: tuple[float, float] | None = None
    """The low and high that stand in for an action space's infinite bounds."""

    # The network
    hidden: list[Width] = Field([128, 128], min_length=1, max_length=16)
    """The widths of the trunk's layers."""
    head_hidden: NonNegativeInt = Field(0, le=8192)
    """The width of a hidden layer in every head, or 0 for linear heads."""
    knots: NonNegativeInt = Field(3, le=64)
    """For bdq's linear heads: knots of a line that a Box branch's bins share, or 0 for none."""
    layer_norm: bool = True
    """Normalise each of the trunk's layers."""
    normalize: bool = True
    """Scale observations by their running mean and spread."""
    scale_trunk_gradient: bool = False
    """Scale the gradient that enters the trunk by 1 / (branches + 1)."""

    wires: PositiveInt = Field(8, le=1024)
    """For wire-fit: the number of candidate actions."""
    edges: list[tuple[NonNegativeInt, NonNegativeInt]] = Field(default_factory=list)
    """For factored-pg: [parent, child] pairs of branch numbers. A child sees its parents' bins."""

    # Experience
    envs: PositiveInt = Field(16, le=65_536)
    """Environments that step side by side."""
    steps_per_update: PositiveFloat | None = None
    """Environment steps for each update; 16, or fewer for a short step budget."""
    rollout: PositiveInt | None = Field(None, le=65_536)
    """Steps of each environment between two rounds of updates; by default 32 updates' worth."""
    warmup: NonNegativeInt = 1_000
    """Steps before the first update."""
    epsilon: tuple[Share, Share] = (0.1, 0.02)
    """Each branch's chance of a random bin, at the start and at the end of the budget."""
    noise: NonNegativeFloat = 0.0
    """In place of epsilon for continuous values: Gaussian noise, as a share of half the range."""
    replay_size: int = Field(100_000, ge=16)
    """Steps kept for replay."""
    priority_alpha: Share = 0.0
    """How strongly replay favours large errors; 0 samples uniformly."""

    # The update
    gamma: Share = 0.99
    """The discount."""
    window: PositiveInt = Field(32, le=1024)
    """Consecutive steps replayed together: the longest return. 1 gives one-step targets."""
    trace_decay: Share = 0.8
    """The lambda of the returns inside a window; 0 for a time limit of 100 steps or fewer."""
    value_scale: NonNegativeFloat = 7.0
    """Rewards are scaled so that values come out near this size; 0 leaves them as they are."""
    branch_loss: bool = False
    """One error for each branch, in place of one for the branches' mean."""
    double_q: bool = False
    """Let the online network choose the action that the target network values."""
    conservatism: NonNegativeFloat = 0.0
    """How hard to hold down the values of bins that the data did not take; for logged data."""
    batch_size: PositiveInt = Field(256, le=65_536)
    """Steps in each update."""
    learning_rate: tuple[PositiveFloat, PositiveFloat] = (2e-3, 1e-4)
    """Adam's rate at the start and at the end of the budget."""
    max_grad_norm: NonNegativeFloat = 0.0
    """Clip each gradient tensor to this norm; 0 does not clip."""
    target_rate: Share = 0.02
    """How far the target network moves to the online one in each target_interval."""
    target_interval: PositiveInt = 1
    """Updates between two moves of the target network."""
    averaged_updates: NonNegativeInt = 1_000
    """The saved policy averages the weights of about this many updates; 0 saves the newest."""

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

    @field_validator("init", mode="before")
    @classmethod
    def _path_as_text(cls, path: Any) -> Any:
        return os.fspath(path) if isinstance(path, os.PathLike) else path

    @field_validator("wrappers")
    @classmethod
    def _named(cls, wrappers: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if not all(isinstance(wrapper.get("name"), str) for wrapper in wrappers):
            raise ValueError('each wrapper needs name = "module:Class"')
        return wrappers

    @field_validator("epsilon", "learning_rate", mode="before")
    @classmethod
    def _one_value_is_constant(cls, value: Any) -> Any:
        return (value, value) if isinstance(value, int | float | str) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.steps and self.seconds:
            raise ValueError("give one budget, steps or seconds, not both")
        if self.action_bounds and self.action_bounds[0] >= self.action_bounds[1]:
            raise ValueError("action_bounds must be a low and then a higher high")
        if self.priority_alpha and (self.window > 1 or ALGORITHMS[self.algo].agent != Q_LEARNING):
            raise ValueError("prioritised replay is for Q-learning on single steps (window = 1)")
        if self.dataset and self.env:
            raise ValueError("learn from an environment or from a dataset, not both")
        if (self.dataset or self.conservatism) and not ALGORITHMS[self.algo].offline:
            able = ", ".join(name for name, algorithm in ALGORITHMS.items() if algorithm.offline)
            raise ValueError(f"logged data and conservatism need one of {able}")
        if self.edges and self.algo != "factored-pg":
            raise ValueError("only factored-pg has edges")
        try:
            TopologicalSorter(self.parents_of()).prepare()
        except CycleError as cycle:
            raise ValueError(f"edges form a cycle: {cycle.args[1]}") from None
        return self

    @classmethod
    def resolve(cls, stored: Mapping[str, Any], given: Mapping[str, Any]) -> Self:
        """`given`, over a config file's `stored`, over the preset, over the defaults."""
        for name in ("algo", "preset"):
            if name in stored and given.get(name, stored[name]) != stored[name]:
                raise ConfigError(
                    f"the config file is for {name} {stored[name]!r}, and its settings would "
                    f"override {given[name]!r}: remove them or leave the file out"
                )
        if "steps" in given or "seconds" in given:
            stored = {
                key: value for key, value in stored.items() if key not in ("steps", "seconds")
            }
        chosen = {**stored, **given}
        named = cls.parse({key: chosen[key] for key in ("algo", "preset") if key in chosen})
        if (preset := getattr(ALGORITHMS[named.algo], named.preset)) is None:
            raise ConfigError(f"{named.algo} has no published settings, so it has no such preset")
        offline = OFFLINE if chosen.get("dataset") else {}
        config = cls.parse({**offline, **preset, **chosen})
        if not (config.steps or config.seconds):
            return config.model_copy(
                update={"steps": DEFAULT_UPDATES if offline else DEFAULT_STEPS}
            )
        return config

    def parents_of(self) -> dict[int, list[int]]:
        parents: dict[int, list[int]] = {}
        for parent, child in sorted(set(self.edges)):
            parents.setdefault(child, []).append(parent)
        return parents

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """With these values wherever neither the user nor a preset chose one."""
        unset = defaults.keys() - self.model_fields_set
        return self.model_copy(update={name: defaults[name] for name in unset})

    def paced(self, envs: int) -> Self:
        """With the settings that follow from the budget and the environments filled in."""
        per_update = self.steps_per_update or STEPS_PER_UPDATE
        if self.steps and not self.steps_per_update:
            per_update = min(max(self.steps // FEWEST_UPDATES, 2), per_update)
        rollout = self.rollout or max(1, round(UPDATES_PER_ROUND * per_update / envs))
        return self.model_copy(
            update={"envs": envs, "steps_per_update": float(per_update), "rollout": rollout}
        )


def between(ends: tuple[float, float], progress: float) -> float:
    """A linear schedule."""
    return ends[0] + (ends[1] - ends[0]) * min(progress, 1.0)
