"""A sweep file, and the trials that it stands for."""

import itertools
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field, JsonValue, NonNegativeInt, PositiveInt, model_validator

from bdq.errors import ConfigError, suggestion
from bdq.settings import Settings, read_toml
from bdq.train.config import Config, resolve

MOST_TRIALS = 10_000


class Range(Settings):
    """Whole numbers are drawn if both ends are whole."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 with log")
        return self

    def draw(self, rng: np.random.Generator) -> float:
        ends = np.log([self.low, self.high]) if self.log else (self.low, self.high)
        value = float(np.exp(rng.uniform(*ends)) if self.log else rng.uniform(*ends))
        whole = isinstance(self.low, int) and isinstance(self.high, int)
        return round(value) if whole else float(f"{value:.4g}")


class Plan(Settings):
    """Every other key of the file is a training setting that all trials share."""

    seeds: list[NonNegativeInt] = Field([0, 1, 2], min_length=1)
    grid: dict[str, list[JsonValue]] = Field(default_factory=dict)
    """Every combination of these values is tried."""
    search: dict[str, Range] = Field(default_factory=dict)
    """For each combination, `samples` random points in these ranges are tried."""
    samples: PositiveInt = 8


class Trial(NamedTuple):
    name: str  # of its run folder
    varied: dict[str, Any]
    settings: dict[str, Any]  # all of them, the seed included


def read_trials(path: Path) -> list[Trial]:
    """Always the same trials for one file, so that a stopped sweep can go on."""
    shared = read_toml(path)
    plan = Plan.parse({key: shared.pop(key) for key in Plan.model_fields if key in shared})
    known = [*Config.model_fields, *Plan.model_fields]
    for key in (*shared, *plan.grid, *plan.search):
        if key == "seed":
            raise ConfigError("a sweep has `seeds`, a list, in place of `seed`")
        if key not in Config.model_fields:
            raise ConfigError(f"unknown setting {key!r}{suggestion(key, known)}")
    rng, samples = np.random.default_rng(0), plan.samples if plan.search else 1
    seeds = list(dict.fromkeys(plan.seeds))
    count = samples * len(seeds) * np.prod([float(len(values)) for values in plan.grid.values()])
    if not 0 < count <= MOST_TRIALS:
        raise ConfigError(f"the sweep has {count:,.0f} trials; it can have 1 to {MOST_TRIALS:,}")
    points = [{key: span.draw(rng) for key, span in plan.search.items()} for _ in range(samples)]
    combinations = [
        dict(zip(plan.grid, v, strict=True)) for v in itertools.product(*plan.grid.values())
    ]
    trials = []
    for number, (combination, point) in enumerate(itertools.product(combinations, points)):
        varied = combination | point
        settings = {"threads": 1, **shared, **varied}
        if not resolve(settings).env:
            raise ConfigError("a sweep needs `env`: it ranks trials by playing in it")
        trials += [Trial(f"{number:03}-seed{s}", varied, {**settings, "seed": s}) for s in seeds]
    return trials
