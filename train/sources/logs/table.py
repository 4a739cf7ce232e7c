"""A table as a log. A row holds an observation, the action then taken, and its reward."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
from gymnasium import spaces

from bdq.errors import InputError
from bdq.layout import Field, Layout
from bdq.spec import Spec
from bdq.train.config import Config
from bdq.train.envs.precision import ExactRange
from bdq.train.envs.spaces import UNBOUNDED, spec_of

from .bounds import bad_value_codes, refuse_far_outside, refuse_stray_actions
from .clock import period_and_gaps, refuse_other_units
from .columns import open_columns
from .log import Log

logger = logging.getLogger(__name__)
MOST_DROPPED_SHARE = 0.5
SAME_PERIOD = 0.05  # as a share
TIME_UNITS = 86_400, 1, 1e-3, 1e-6, 1e-9  # in seconds: those that a column of numbers may have


def read_table(path: Path, config: Config, policy: Spec | None) -> Log:
    with open_columns(path, config) as table:
        config = _with_names_of(policy, config, table.names) if policy else config
        observed = [name for name in config.observations if name not in config.privileged]
        numbers = [*observed, *config.privileged, *config.actions]
        numbers += filter(None, [config.reward, config.terminated])
        names = [*numbers, *filter(None, [config.time, config.episode])]
        if not (observed and config.actions):
            raise InputError(f"give --observations and --actions from its columns, {table.names}")
        if both := sorted({*config.actions} & {*observed, *config.privileged, config.reward}):
            raise InputError(f"{both[0]!r} is an action, so it cannot be an observation or reward")
        arrays = table.read(numbers, config.time, config.episode)
    values = dict(zip(numbers, arrays, strict=False))
    times = arrays[len(numbers)] if config.time else None
    labels = arrays[-1] if config.episode else None

    bad = [_bad_readings(values[name], config) for name in numbers]
    bad += [np.isnan(column) for column in arrays[len(numbers) :]]
    empty = np.logical_and.reduce([np.isnan(column) for column in arrays])
    order = _in_order(np.flatnonzero(~empty), times, labels)
    places = _good_places(order, dict(zip(names, bad, strict=True)), np.logical_or.reduce(bad))
    rows, apart = order[places], np.diff(places)  # apart is 1 unless rows were dropped between

    new_episode, period = np.zeros(len(apart), bool), None
    if labels is not None:
        new_episode |= np.diff(labels[rows]) != 0
    terminated = np.zeros(len(rows), bool)
    if config.terminated:
        terminated = values[config.terminated][rows] != 0
        new_episode |= terminated[:-1]
    if config.time and times is not None and not new_episode.all():
        period, gaps = period_and_gaps(np.diff(times[rows]) / apart, ~new_episode, config.time)
        new_episode |= gaps
        if not (config.control_period or policy):
            refuse_other_units(times[rows], period, config.time)

    def stacked(columns: list[str]) -> np.ndarray:
        return np.array([values[name][rows] for name in columns], np.float32).T.copy()

    def place(row: int, column: int) -> str:
        return f"{config.actions[column]!r} in row {rows[row] + 1} below the names"

    actions = stacked(config.actions)
    if policy:
        _check_fits(policy, config, period)
    else:
        _refuse_rounding(observed, [values[name][rows] for name in observed])
        if not config.action_bounds:
            refuse_stray_actions(actions, place)
    spec = policy or _spec(config, observed, actions, period)
    refuse_far_outside(actions, *spec.action_bounds, place)
    return Log(
        spec,
        stacked([*observed, *config.privileged]),
        actions,
        values[config.reward][rows] if config.reward else np.full(len(rows), np.nan),
        terminated,
        np.append(0, new_episode.cumsum()),
        np.append(~new_episode & (apart == 1), False),
        np.zeros((len(rows), 0), bool),
    )


def _with_names_of(policy: Spec, config: Config, columns: list[str]) -> Config:
    """Columns and bad values that were not given are those that the policy was trained with."""
    trained = policy.provenance.get("columns", {})
    found = {name: column for name, column in trained.items() if column in columns}
    found["observations"] = list(policy.observation_names or ())
    found["actions"] = list(policy.joint_names or ())
    found["bad_values"] = list(policy.provenance.get("bad_values", ()))
    return config.model_copy(update={k: v for k, v in found.items() if not getattr(config, k)})


def _bad_readings(column: np.ndarray, config: Config) -> np.ndarray:
    codes = np.isin(column, config.bad_values) if config.bad_values else bad_value_codes(column)
    return codes | ~(np.abs(column) < UNBOUNDED)


def _in_order(rows: np.ndarray, times: np.ndarray | None, labels: np.ndarray | None) -> np.ndarray:
    """Put right a table whose episodes alternate row by row, or whose newest row comes first."""
    if labels is not None and np.count_nonzero(np.diff(labels[rows])) > len(rows) / 2:
        by_episode = labels[rows].argsort(kind="stable")
        rows = rows[by_episode]
    if times is not None and np.count_nonzero(np.diff(times[rows]) < 0) > 0.75 * len(rows):
        rows = rows[::-1]
    return rows


def _good_places(order: np.ndarray, bad: dict[str, np.ndarray], any_bad: np.ndarray) -> np.ndarray:
    """The places in `order` of the rows with no bad cell. It reports the others."""
    if not len(order):
        raise InputError("it has no rows below its names")
    places = np.flatnonzero(~any_bad[order])
    if dropped := len(order) - len(places):
        causes = ", ".join(
            f"{len(rows):,} in {name!r} (first in row {rows.min() + 1})"
            for name, cells in bad.items()
            if len(rows := order[cells[order]])
        )
        what = f"{dropped:,} of {len(order):,} rows with an empty cell or a bad value: {causes}"
        if dropped > MOST_DROPPED_SHARE * len(order):
            raise InputError(f"it has {what}. Fill those cells, or leave out the column")
        logger.warning("dropped %s", what)
    return places


def _refuse_rounding(names: list[str], columns: list[np.ndarray]) -> None:
    fields = tuple(Field((name,), "box", (), "float64") for name in names)
    exact = ExactRange(Layout("column", fields))
    exact.add({name: [x.min(), x.max()] for name, x in zip(names, columns, strict=True)})
    exact.check()


def _spec(config: Config, observed: list[str], actions: np.ndarray, period: float | None) -> Spec:
    """Without `action_bounds`, each action's bounds are the least and the most that was logged."""
    ends = config.action_bounds or (actions.min(0), actions.max(0))
    low, high = (np.broadcast_to(np.float32(end), actions.shape[1:]) for end in ends)
    observation = spaces.Box(-np.inf, np.inf, (len(observed),))
    public = config.model_copy(update={"privileged": []})
    return replace(
        spec_of(observation, spaces.Box(low, high), False, public),
        observation_names=tuple(observed),
        joint_names=tuple(config.actions),
        control_period=period,
        privileged=tuple(Field((name,), "box", (), "float32") for name in config.privileged),
    )


def _check_fits(policy: Spec, config: Config, period: float | None) -> None:
    if policy.masked or policy.observation.is_image:
        raise InputError("the policy needs masks or images, which a table cannot hold")
    if (bounds := config.action_bounds) and not np.allclose(
        np.transpose(policy.action_bounds), bounds
    ):
        raise InputError("the policy has other bounds than --action-bounds: leave that flag out")
    for layout, given, own in (
        (policy.observation, config.observations, policy.observation_names),
        (policy.action, config.actions, policy.joint_names),
    ):
        if len(given) != layout.size:
            raise InputError(
                f"{len(given)} columns are named for the {layout.name}, and the policy's has "
                f"{layout.size} values"
            )
        if own and set(own) == set(given) and list(own) != given:
            raise InputError(f"the policy's {layout.name} has its columns in the order {list(own)}")
    if not (period and (own_period := policy.control_period)):
        return
    if np.abs(period * np.array(TIME_UNITS) / own_period - 1).min() > SAME_PERIOD:
        raise InputError(f"its rows are {period:g} s apart, and the policy's {own_period:g} s")
