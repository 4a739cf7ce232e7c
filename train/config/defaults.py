"""From the settings that a user chose to all of a run's settings. Every default is applied here."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from bdq.errors import ConfigError

from .algorithms import ALGORITHMS, ignored_by
from .presets import (
    ANY_LOG,
    FEW_JOINTS,
    FINE_TUNING,
    GOALS,
    IMAGES,
    MANY_JOINTS,
    OFFLINE,
    SHORT_EPISODES,
    SOFT_EXPLORATION,
)
from .settings import Config

DEFAULT_STEPS = 1_000_000
DEFAULT_UPDATES = 10_000  # on logged data
# A short log gets fewer, since more passes than this would imitate its noise.
LOG_PASSES, FEWEST_LOG_UPDATES = 40, 2_000
FEWEST_UPDATES = 4_000  # a step budget too short for this many takes fewer steps for each update
UPDATES_PER_ROUND = 32
GOAL_STEPS_PER_UPDATE = 4.0  # a relabelled step teaches something new each time that it is replayed
# A slow simulator gets as many updates as fit beside its steps, at this generous time for each.
# On a cluster, the learner shares its machine with Ray's processes.
UPDATE_SECONDS, CLUSTER_UPDATE_SECONDS = 0.002, 0.004
# At least, since every round ends with a wait for the slowest environment and for its messages.
ROUND_SECONDS, CLUSTER_ROUND_SECONDS = 0.25, 1.0
SHORT_EPISODE = 100  # steps
FEW, MANY = range(1, 5), 8  # joints
RECENT_STEPS = 30_000
LONG_REPLAY = 100_000, 1_000_000  # steps; between these, as many as hold this many numbers:
LONG_REPLAY_VALUES = 2**25
EVALUATION_STEPS = 3_000  # roughly, in 5 to 50 episodes

# What a run on a log has in place of the settings for simulating. Its replay is one long column.
WITHOUT_A_SIMULATOR: dict[str, Any] = {
    "env_args": {},
    "wrappers": [],
    "max_episode_steps": None,
    "eval_episodes": 0,
    "envs": 1,
    "workers": 0,
    "address": None,
    "step_timeout": None,
    "steps_per_update": 1.0,
    "rollout": 1,
    "warmup": 0,
    "epsilon": (0.0, 0.0),
    "boltzmann": (0.0, 0.0),
    "noise": 0.0,
    "novelty": 0.0,
    "neutral_pull": 0.0,
    "hindsight": 0.0,
    "recent_steps": 0,
}
# The settings that say how to read a table.
TABLE_COLUMNS = {"reward", "time", "episode", "terminated"}  # each names one, and is optional
TABLE = TABLE_COLUMNS | {"observations", "actions", "time_format", "decimal_comma", "bad_values"}


class Traits(NamedTuple):
    """What defaults may depend on. An environment's name is deliberately not among them."""

    images: bool = False
    stacked_frames: int = 0  # in each observation, if it is a stack of the latest frames
    time_limit: int | None = None
    goals: bool | None = None  # whether hindsight can relabel them; None until the task is examined
    step_seconds: float | None = None  # of a slow simulator
    at_once: int | None = None  # how many of those can step together, if not all
    fixed: Mapping[str, Any] = {}  # settings that the source decides, such as a vector's `envs`
    imitated_steps: int | None = None  # of a log, for awr and clone
    joints: int = 0  # Box action values
    step_size: int = 1  # the numbers that the replay stores for a step


def resolve(
    chosen: Mapping[str, Any],
    traits: Traits = Traits(),  # noqa: B008 (it is immutable)
    inherited: Mapping[str, Any] | None = None,
) -> Config:
    """All of a run's settings. Each layer here overrides the ones before it:

    the settings' own defaults, those for the task's traits, those for a log, the algorithm's
    preset, what `init` hands down, what the user chose, and what the source fixes.
    """
    explicit = {"algo": default_algo(chosen), **(inherited or {}), **chosen}
    named = Config.parse(explicit)
    if (imitates := ALGORITHMS[named.algo].imitates) and not named.dataset:
        raise ConfigError(f"{named.algo} learns from a log, not from a simulator: give dataset")
    if (preset := getattr(ALGORITHMS[named.algo], named.preset)) is None:
        raise ConfigError(f"{named.algo} has no published settings, so it has no preset 'paper'")
    short = traits.time_limit and traits.time_limit <= SHORT_EPISODE
    relabels = "hindsight" not in ignored_by(named.algo) and (
        named.hindsight or "hindsight" not in explicit
    )
    episodes = EVALUATION_STEPS // (traits.time_limit or 300)
    values = {
        **(IMAGES if traits.images else {}),
        **(SHORT_EPISODES if short else {}),
        **(GOALS if traits.goals and relabels else {}),
        **(FEW_JOINTS if traits.joints in FEW else {}),
        **(MANY_JOINTS if traits.joints >= MANY else {}),
        **(SOFT_EXPLORATION if traits.joints >= MANY and _may_explore_softly(named) else {}),
        **(FINE_TUNING if named.init else {}),
        "eval_episodes": 5 if traits.step_seconds else min(max(episodes, 5), 50),
        **(ANY_LOG if named.dataset else {}),
        **(OFFLINE if named.dataset and not imitates else {}),
        **preset,
        **explicit,
        **(WITHOUT_A_SIMULATOR if named.dataset else {}),
        **traits.fixed,
    }
    config = Config.parse(_with_budget_and_pace(_with_long_replay(values, traits), traits))
    _refuse_ignored(named.model_dump(include={*chosen}), config)
    if config.hindsight and traits.goals is False:
        raise ConfigError(
            "hindsight needs an environment with `compute_reward`, whose Dict observation has "
            "achieved_goal and desired_goal"
        )
    return config


def _may_explore_softly(named: Config) -> bool:
    """Not if the user chose another way to explore, or if the algorithm has no such way."""
    chose = named.model_fields_set & {"epsilon", "noise"} or named.preset == "paper"
    return not (chose or named.dataset or "boltzmann" in ignored_by(named.algo))


def default_algo(chosen: Mapping[str, Any]) -> str:
    """awr for a log, unless a chosen setting, such as `conservatism`, asks for Q-learning."""
    q_learning = (ignored_by("awr") - ignored_by("bdq")) & chosen.keys()
    paper = chosen.get("preset") == "paper"
    return "awr" if chosen.get("dataset") and not (q_learning or paper) else "bdq"


def _with_long_replay(values: dict[str, Any], traits: Traits) -> dict[str, Any]:
    """Where replay can favour recent steps, it loses little by keeping old ones too."""
    config = Config.parse(values)
    if traits.images or config.preset == "paper" or "recent_steps" in ignored_settings(config):
        return values
    size = min(max(LONG_REPLAY_VALUES // traits.step_size, LONG_REPLAY[0]), LONG_REPLAY[1])
    return {"replay_size": size, "recent_steps": RECENT_STEPS, **values}


def _with_budget_and_pace(values: dict[str, Any], traits: Traits) -> dict[str, Any]:
    config = Config.parse(values)
    steps, steps_per_update = config.steps, config.steps_per_update
    if not (steps or config.seconds):
        steps = DEFAULT_UPDATES if config.dataset else DEFAULT_STEPS
        if traits.imitated_steps:
            passes = LOG_PASSES * traits.imitated_steps // config.batch_size
            steps = min(max(passes, FEWEST_LOG_UPDATES), steps)
    if config.hindsight and "steps_per_update" not in values:
        steps_per_update = GOAL_STEPS_PER_UPDATE
    if steps and "steps_per_update" not in values:
        steps_per_update = min(max(steps // FEWEST_UPDATES, 2), steps_per_update)
    if traits.step_seconds and "steps_per_update" not in values:
        steps_a_second = min(traits.at_once or math.inf, config.envs) / traits.step_seconds
        seconds = CLUSTER_UPDATE_SECONDS if config.address else UPDATE_SECONDS
        steps_per_update = min(_power_of_two(seconds * steps_a_second), steps_per_update)
    rollout = max(1, round(UPDATES_PER_ROUND * steps_per_update / config.envs))
    if traits.step_seconds and config.envs > 1:
        seconds = CLUSTER_ROUND_SECONDS if config.address else ROUND_SECONDS
        rollout = max(rollout, _power_of_two(seconds / traits.step_seconds))
    return {"rollout": rollout, **values, "steps": steps, "steps_per_update": steps_per_update}


def _power_of_two(least: float) -> int:
    """What follows from a timing is rounded this coarsely so that it is the same in every run."""
    return 2 ** max(math.ceil(math.log2(least)), 0)


def ignored_settings(config: Config) -> dict[str, str]:
    """The settings that have no effect on this run, each with the reason."""
    reasons = {}
    if config.head_hidden:
        reasons["knots"] = "they are for linear heads, and head_hidden is not 0"
    if config.window == 1:
        reasons["trace_decay"] = "a window of 1 gives one-step targets"
        reasons["novelty"] = "a window of 1 cannot show whether rewards repeat"
    if config.hindsight or config.priority_alpha:
        reasons["recent_steps"] = "hindsight and priority_alpha choose the steps themselves"
    if config.dataset:
        names = [*WITHOUT_A_SIMULATOR, "replay_size"]
        reasons |= dict.fromkeys(names, "a run on a dataset keeps all of it and simulates nothing")
    else:
        reasons |= dict.fromkeys(TABLE, "it describes a table, and there is no dataset")
    if config.algo == "clone":
        reasons |= dict.fromkeys(("gamma", "trace_decay", "value_scale"), "clone learns no values")
    for name in ignored_by(config.algo):
        readers = ", ".join(algo for algo in ALGORITHMS if name in ALGORITHMS[algo].reads)
        reasons[name] = f"{config.algo} does not read it (it is for {readers})"
    return reasons


def _refuse_ignored(chosen: dict[str, Any], config: Config) -> None:
    """Without this, a sweep over an ignored setting would rank identical runs."""
    faults = [
        f"{name} (--{name.replace('_', '-')}) would be ignored: {reason}"
        for name, reason in sorted(ignored_settings(config).items())
        # Switching off what is already off agrees with the run, unless the algorithm has no switch.
        if chosen.get(name) or (name in chosen and name in ignored_by(config.algo))
    ]
    if faults:
        raise ConfigError("; ".join(faults))
    if config.priority_alpha and config.window > 1:
        raise ConfigError("prioritised replay samples single steps: set window to 1")
