"""A run's config.toml. It lists the settings in force, and notes which of them nobody chose."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from bdq.errors import ConfigError
from bdq.settings import read_toml

from .defaults import ignored_settings, resolve
from .settings import Config

DEFAULTS_KEY = "defaults"
HEADER = f"""\
# The settings of this run. Those listed under `{DEFAULTS_KEY}` were not chosen: a new run from this
# file works them out again for its own task and budget, unless you change their values here.
"""
BUDGETS = "steps", "seconds"
# Format 1 had no list of defaults. It wrote every setting, so it is the one with all of these.
FORMAT_1_KEYS = {"preset", "wires", "edges", "knots", "rollout", "averaged_updates"}


def config_text(config: Config, chosen: Collection[str]) -> str:
    values = config.model_dump(exclude={"constants", *ignored_settings(config)}, exclude_none=True)
    unchosen = [name for name in values if name not in {*chosen, "algo"}]
    values[DEFAULTS_KEY] = [_note(name, values[name]) for name in unchosen]
    return HEADER + tomli_w.dumps(values)


def read_settings(path: Path) -> dict[str, Any]:
    """Every setting in a file, chosen or not."""
    return {name: value for name, value in read_toml(path).items() if name != DEFAULTS_KEY}


def read_chosen(path: Path) -> dict[str, Any]:
    """The settings in a file that someone chose: in a file written by hand, all of them."""
    values = read_toml(path)
    if values.keys() >= FORMAT_1_KEYS:
        return _chosen_in_format_1(values)
    notes = values.pop(DEFAULTS_KEY, [])
    if not isinstance(notes, list):
        raise ConfigError(f"{path}: `{DEFAULTS_KEY}` must be the list that a run wrote, or absent")
    return {name: value for name, value in values.items() if _note(name, value) not in notes}


def overridden(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` over a file's settings. A budget of either kind replaces the file's."""
    replaced = BUDGETS if given.keys() & BUDGETS else ()
    return {**{name: stored[name] for name in stored if name not in replaced}, **given}


def _note(name: str, value: Any) -> str:
    # Spelt unlike the setting's own line, so that a search and replace changes only that line.
    return f"{name}={json.dumps(value, default=str)}"


def _chosen_in_format_1(values: dict[str, Any]) -> dict[str, Any]:
    """A value is taken as chosen unless the run would have had it anyway."""
    config = Config.parse(values)
    names = [name for name in values if name not in ignored_settings(config)]
    basis = {
        name: values[name] for name in names if name in ("algo", "preset", "dataset", *BUDGETS)
    }
    chosen = {name: values[name] for name in names}
    for name in [name for name in names if name not in basis]:
        without = {key: value for key, value in chosen.items() if key != name}
        # The rollout follows from the other settings, and they follow from the basis alone.
        if getattr(resolve(without if name == "rollout" else basis), name) == getattr(config, name):
            chosen = without
    return chosen
