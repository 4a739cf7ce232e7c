"""A local Minari dataset as a log."""

import logging
from typing import Any

import minari
import numpy as np

from bdq.errors import InputError
from bdq.layout import Layout
from bdq.spec import MASK_KEY, Spec
from bdq.train.config import Config
from bdq.train.envs.make import blamed_on_environment
from bdq.train.envs.precision import ExactRange
from bdq.train.envs.spaces import check_fields, fields_of, spec_of
from bdq.train.inputs import simulated_spec
from bdq.train.replay.statistics import RARE_OBSERVATIONS

from .bounds import bad_value_codes, refuse_far_outside
from .log import Log, log_of_episodes

logger = logging.getLogger(__name__)


def read_minari(name: str, config: Config, policy: Spec | None) -> Log:
    with blamed_on_environment(f"cannot read the dataset {name!r}"):
        try:
            dataset = minari.load_dataset(name)
        except FileNotFoundError:
            raise InputError(
                "it is not a table or a recording, and `minari list local` does not have it"
            ) from None
        episodes = [episode for episode in dataset if len(episode.rewards)]
    if not episodes:
        raise InputError("it has no steps")
    declared = {field.path: field for field in fields_of("observation", dataset.observation_space)}
    if spec := policy:
        check_fields(spec.observation, declared.values(), "log")
        check_fields(spec.action, fields_of("action", dataset.action_space), "log")
        layout = spec.observation
    else:
        masked = MASK_KEY in (episodes[0].infos or {})
        spec = spec_of(dataset.observation_space, dataset.action_space, masked, config)
        layout = simulated_spec(spec).observation
    exact, parts = ExactRange(layout), []
    for episode in episodes:
        with blamed_on_environment(f"episode {episode.id} of {name!r}"):
            parts.append(_arrays(episode, spec, layout))
        exact.add(episode.observations)
    exact.check()
    observations, actions, rewards, terminated, masks = map(list, zip(*parts, strict=True))
    log = log_of_episodes(spec, observations, actions, rewards, terminated, masks)

    def place(row: int, label: str) -> str:
        step = row - np.searchsorted(log.episodes, log.episodes[row])
        return f"{label} in step {step} of episode {episodes[log.episodes[row]].id}"

    action = spec.action
    refuse_far_outside(log.actions, *action.bounds, lambda r, c: place(r, action.label(c)))
    if layout.is_image:
        return log
    codes = np.column_stack([bad_value_codes(column) for column in log.observations.T])
    low, high = np.hstack([(declared[f.path].low, declared[f.path].high) for f in layout.fields])
    readings = np.where(codes, np.nan, log.observations)
    refuse_far_outside(readings, low, high, lambda r, c: place(r, layout.label(c)))
    codes &= codes.mean(0) <= RARE_OBSERVATIONS  # a simulator may mean "nothing in sight" by one
    if not (bad := np.asarray(codes.any(1))).any():
        return log
    logger.warning("dropped %d observations that hold a bad-value code", bad.sum())
    return log.where(~bad)


def _arrays(episode: Any, spec: Spec, layout: Layout) -> tuple[Any, ...]:
    """An episode's observations, actions, rewards, whether it terminated, and its masks."""
    steps = len(episode.rewards)
    observations = layout.flatten_batch(episode.observations)
    actions = spec.action.flatten_batch(episode.actions)
    rewards = np.asarray(episode.rewards, float).reshape(-1)
    terminated = np.asarray(episode.terminations, bool).reshape(-1)
    counts = len(observations), len(actions), len(rewards), len(terminated)
    if counts != (steps + 1, steps, steps, steps):
        raise InputError(
            "it has {} observations, {} actions, {} rewards and {} terminations; there must "
            "be one more observation than of each of the others".format(*counts)
        )
    if np.any(terminated[:-1]) or np.any(episode.truncations[:-1]):
        raise InputError("it ends before its last step, so it is really several episodes")
    for name, values in (("action", actions), ("reward", rewards[:, None])):
        if not (finite := (np.abs(values) <= np.finfo(np.float32).max).all(1)).all():
            raise InputError(f"the {name} of step {finite.argmin()} is not finite")
    for field, span in zip(spec.action.fields, spec.action.slices, strict=True):
        if field.kind != "box":
            values = actions[:, span]
            if (off := (values != values.round().clip(field.low, field.high)).any(1)).any():
                raise InputError(f"the action of step {off.argmax()} is not in the action space")
    given = spec.flatten_mask((episode.infos or {}).get(MASK_KEY), (steps + 1,))
    _refuse_invalid(spec, layout, observations, given, steps + (not terminated[-1]))
    masks = np.zeros((steps + 1, 0), bool) if given is None else given
    return observations, actions, rewards, terminated[-1], masks


def _refuse_invalid(
    spec: Spec, layout: Layout, observations: np.ndarray, given: np.ndarray | None, choosing: int
) -> None:
    """Refuse a row that has no right action. Only the first `choosing` rows need a choice."""
    rows = observations.reshape(len(observations), -1)
    invalid = ~np.isfinite(rows).all(1)
    for field, span in zip(layout.fields, layout.slices, strict=True):
        if field.kind != "box":
            invalid |= (rows[:, span] != rows[:, span].round().clip(field.low, field.high)).any(1)
    if (masks := spec.masks_for(rows, given)) is not None:
        for flags in spec.split_mask(masks[:choosing].T):
            invalid[:choosing] |= ~flags.any(0)
    if invalid.any():
        row = int(invalid.argmax())
        fault = simulated_spec(spec).fault(rows[row], None if given is None else given[row])
        raise InputError(f"row {row}: {fault}")
