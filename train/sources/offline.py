"""A log as the source of a run, with no simulator."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from bdq.errors import ConfigError
from bdq.train.config import Config, Traits
from bdq.train.config.algorithms import ALGORITHMS
from bdq.train.config.defaults import UPDATES_PER_ROUND
from bdq.train.envs.interface import state_settings, with_names
from bdq.train.hardware import learner_threads
from bdq.train.learner import Learner
from bdq.train.networks.policy import TorchActor
from bdq.train.replay.buffer import Rollout

from .base import Feed, Round, Source
from .logs import Log, read_log
from .logs.actions import action_error, actions_on, categorical
from .logs.bins import logged_targets, with_logged_bins

logger = logging.getLogger(__name__)
HELD_OUT_SHARE = 0.05
FEWEST_STEPS_TO_HOLD_OUT = 200
CHECKED_STEPS = 2_048  # at most, of the held-out steps and of the others
UPDATES_BETWEEN_CHECKS = 16 * UPDATES_PER_ROUND
CHUNK_VALUES = 2**18  # added to the replay at a time, which keeps the work in the cache


class OfflineSource(Source):
    """The log goes into the replay at the start, and the budget counts updates."""

    def __init__(self, config: Config) -> None:
        self._log = log = read_log(config)
        self.spec = spec = with_names(log.spec, config)
        steps = log.acted if config.algo == "clone" else log.transitions
        if not steps.any():
            raise ConfigError(f"cannot learn from {config.dataset!r}: {_why_no_steps(log)}")
        imitates = ALGORITHMS[config.algo].imitates
        self._held_out = _held_out(log, steps) if imitates else np.zeros_like(steps)
        self._steps = steps & ~self._held_out
        self._targets = logged_targets(log)
        self._rewards = log.centred_rewards if imitates else log.rewards
        # A step that ends a stretch takes a second row, for the observation after it.
        self._continues = log.leads_on & np.append(self._steps[1:], False)
        rows = int(self._steps.sum() + (self._steps & ~self._continues).sum()) + 1
        fixed: dict[str, Any] = {"replay_size": max(rows, 16)}
        # A recording brings these with it, and a run that starts from this one will need them.
        fixed |= state_settings(spec)
        fixed["privileged"] = [*dict.fromkeys(field.path[0] for field in spec.privileged)]
        if imitates and not (spec.masked or spec.mask_in_observation or categorical(spec).all()):
            self.spec = replace(spec, bins=None)
            fixed["constants"] = with_logged_bins(config, spec.action, self._targets[steps])
        imitated = int(self._steps.sum()) if imitates else None
        self.traits = Traits(spec.observation.is_image, fixed=fixed, imitated_steps=imitated)

    @contextmanager
    def open(self, learner: Learner) -> Iterator[Feed]:
        if not learner.replay.written.any():  # a checkpoint already holds the log
            self._load(learner)
        rng = np.random.default_rng(0)
        checked = {
            name: rng.choice(rows, min(len(rows), CHECKED_STEPS), replace=False)
            for name, steps in (
                ("action_error", self._steps),
                ("held_out_action_error", self._held_out),
            )
            if len(rows := np.flatnonzero(steps))
        }
        with learner_threads(learner.config, learner.policy):
            yield Feed(partial(self._train_round, learner, checked))

    def _train_round(
        self, learner: Learner, checked: dict[str, np.ndarray], _: Callable[[], bool]
    ) -> Round:
        counters, budget = learner.counters, learner.config.steps
        updates = min(UPDATES_PER_ROUND, budget - counters.step) if budget else UPDATES_PER_ROUND
        counters.step += updates
        figures = learner.learn(updates, lambda: False)
        due = (counters.step - updates) % UPDATES_BETWEEN_CHECKS < UPDATES_PER_ROUND
        if due or learner.progress >= 1:
            actor, log = TorchActor(learner.policy, learner.spec), self._log
            for name, rows in checked.items():
                error = action_error(log.spec, actions_on(actor, log, rows), log.actions[rows])
                figures.add({name: error})
        return Round(figures, [])

    def _load(self, learner: Learner) -> None:
        log, steps = self._log, np.flatnonzero(self._steps)
        size = max(CHUNK_VALUES // log.stored_rows[0].size, 1)
        for rows in np.split(steps, range(size, len(steps), size)):
            learner.add_rollout(self._rollout(rows, learner))
        logger.info(
            "%s learns from %d logged steps, and %d more are held out; the log has %s%s",
            *(learner.config.algo, len(steps), self._held_out.sum()),
            "one episode" if log.episode_count == 1 else f"{log.episode_count} episodes",
            "" if log.mean_return is None else f" with a mean return of {log.mean_return:.5g}",
        )
        if not ALGORITHMS[learner.config.algo].imitates:
            logger.warning(
                "%s snaps logged actions to its bins, and can do far worse than the log. The "
                "default, awr, is used when no setting asks for Q-learning",
                learner.config.algo,
            )

    def _rollout(self, rows: np.ndarray, learner: Learner) -> Rollout:
        log, policy = self._log, learner.policy
        after = rows + log.leads_on[rows]  # without a next observation, nothing reads that row
        with torch.no_grad():
            choices = policy.network.choice(*policy.tensors(self._targets[rows]))
        columns = (
            log.stored_rows[rows],
            log.masks[rows],
            choices.numpy(force=True),
            self._rewards[rows],
            log.terminated[rows],
            ~self._continues[rows],
            log.stored_rows[after],
            log.masks[after],
            np.ones(len(rows), bool),
        )
        return Rollout(*(column[:, None] for column in columns))


def _held_out(log: Log, steps: np.ndarray) -> np.ndarray:
    """`[R]`: whole episodes where the log has enough of them. Every seed holds out the same."""
    if steps.sum() < FEWEST_STEPS_TO_HOLD_OUT:
        return np.zeros(len(log), bool)
    blocks = log.blocks()
    sizes, wanted = np.bincount(blocks, steps), HELD_OUT_SHARE * steps.sum()
    order = np.random.default_rng(0).permutation(len(sizes))
    order = order[sizes[order] <= 4 * wanted]  # never most of the log
    count = np.searchsorted(sizes[order].cumsum(), wanted) + 1
    return steps & np.isin(blocks, order[:count])


def _why_no_steps(log: Log) -> str:
    if log.mean_return is None:
        return "it has no rewards. Give them, or copy the logged behaviour with --algo clone"
    return (
        "no row is followed by the next step of its episode. If each row is a whole episode, "
        "name a column of ones with --terminated"
    )
