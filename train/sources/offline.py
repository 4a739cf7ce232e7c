"""Logged episodes as the source of a run: a local Minari dataset, and no simulator."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from bdq.actor import refuse_nan
from bdq.errors import ConfigError, InputError, needs_extra
from bdq.spec import MASK_KEY
from bdq.train.config import Config, Traits
from bdq.train.config.defaults import UPDATES_PER_ROUND
from bdq.train.envs.interface import with_names
from bdq.train.envs.make import blamed_on_environment
from bdq.train.envs.precision import ExactRange
from bdq.train.envs.spaces import fields_of, spec_of
from bdq.train.hardware import learner_threads
from bdq.train.learner import Learner
from bdq.train.replay.buffer import Rollout

from .base import Feed, Round, Source
from .bounds import BAD_VALUE_CODES, refuse_far_outside

with needs_extra("offline"):
    import minari

log = logging.getLogger(__name__)


class OfflineSource(Source):
    """The whole log goes into the replay at the start, and the budget counts updates."""

    def __init__(self, config: Config) -> None:
        assert config.dataset
        self._name = config.dataset
        with blamed_on_environment(f"cannot read the dataset {config.dataset!r}"):
            try:
                self._dataset = dataset = minari.load_dataset(config.dataset)
            except FileNotFoundError:
                raise InputError("`minari list local` does not have it") from None
            if not dataset.total_steps:
                raise InputError("it has no steps")
            masked = MASK_KEY in (dataset[0].infos or {})
        spec = spec_of(dataset.observation_space, dataset.action_space, masked, config)
        if spec.state or spec.privileged:
            raise ConfigError("smoothing, max_change, history and privileged need a simulator")
        self.spec = with_names(spec, config)
        fields = list(fields_of("observation", dataset.observation_space))
        self._declared = np.hstack([(field.low, field.high) for field in fields])
        rows = int(dataset.total_steps + dataset.total_episodes + 1)
        self.traits = Traits(self.spec.observation.is_image, fixed={"replay_size": max(rows, 16)})

    @contextmanager
    def open(self, learner: Learner) -> Iterator[Feed]:
        if not learner.replay.written.any():  # a checkpoint already holds the log
            self._load(learner)
        with learner_threads(learner.config, learner.policy):
            yield Feed(partial(self._train_round, learner))

    def _train_round(self, learner: Learner, _: Callable[[], bool]) -> Round:
        counters, budget = learner.counters, learner.config.steps
        updates = min(UPDATES_PER_ROUND, budget - counters.step) if budget else UPDATES_PER_ROUND
        counters.step += updates
        return Round(learner.learn(updates, lambda: False), [])

    def _load(self, learner: Learner) -> None:
        """Fill the replay, and say how far the logged actions are from their bins."""
        low, high = self.spec.action_bounds
        errors, returns, exact = [], [], ExactRange(self.spec.observation)
        for episode in self._episodes():
            with blamed_on_environment(f"episode {episode.id} of {self._name!r}"):
                rollout, error = self._rollout(episode, learner)
            exact.add(episode.observations)
            learner.add_rollout(rollout)
            errors.append(error / np.where(high > low, high - low, 1))
            returns.append(rollout.rewards.sum())
        with blamed_on_environment(f"cannot learn from {self._name!r}"):
            exact.check()
        shares = np.concatenate(errors)
        log.info(
            "%d logged steps with a mean return of %.5g; snapping to bins moves an action value "
            "by %.1f%% of its range on average and %.1f%% at most",
            *(len(shares), np.mean(returns), 100 * shares.mean(), 100 * shares.max()),
        )

    def _episodes(self) -> Iterator[Any]:
        with blamed_on_environment(f"cannot read the dataset {self._name!r}"):
            yield from (episode for episode in self._dataset if len(episode.rewards))

    def _rollout(self, episode: Any, learner: Learner) -> tuple[Rollout, np.ndarray]:
        """The episode's steps, and how far each action value was from its bin."""
        spec, policy, steps = self.spec, learner.policy, len(episode.rewards)
        observations = spec.observation.flatten_batch(episode.observations)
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

        given = spec.flatten_mask((episode.infos or {}).get(MASK_KEY), (steps + 1,))
        if (masks := spec.masks_for(observations, given)) is not None:
            masks[-1] |= terminated[-1]  # nothing is chosen in a terminal state
        with torch.no_grad():
            markers = policy.invalid_marker(*policy.tensors(observations, masks)).numpy(force=True)
            choices = policy.network.choice(*policy.tensors(actions))
            error = np.abs(policy.network.action(choices).numpy(force=True) - actions)
        refuse_nan(spec, markers, observations, masks)
        for field, span in zip(spec.action.fields, spec.action.slices, strict=True):
            if field.kind != "box" and (off := error[:, span].any(1)).any():
                raise InputError(f"the action of step {off.argmax()} is not in the action space")

        refuse_far_outside(spec.action, actions, *spec.action_bounds)
        if not spec.observation.is_image:
            low, high = self._declared
            refuse_far_outside(spec.observation, observations, low, high, BAD_VALUE_CODES)

        mask_rows = np.zeros((steps + 1, 0), bool) if given is None else given
        last = np.arange(steps) == steps - 1
        columns = [
            observations[:-1],
            mask_rows[:-1],
            choices.numpy(force=True),
            rewards,
            terminated,
        ]
        columns += [last, observations[1:], mask_rows[1:], np.ones(steps, bool)]
        return Rollout(*(column[:, None] for column in columns)), error
