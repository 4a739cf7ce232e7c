"""Reading a goal-conditioned environment's rules, as Gymnasium-Robotics' GoalEnv defines them."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import SyncVectorEnv

from bdq.layout import Field
from bdq.spec import Spec
from bdq.train.replay.hindsight import ACHIEVED, DESIRED, Goals, Rule

from .wrappers import layers_of

log = logging.getLogger(__name__)


def goals_of(env: Any, spec: Spec) -> Goals | None:
    """None unless the observation has both goals, and the reward follows from those alone."""
    fields = {field.path: field for field in spec.observation.fields + spec.privileged}
    achieved, desired = fields.get((ACHIEVED,)), fields.get((DESIRED,))
    layers = layers_of(env)
    if isinstance(env.unwrapped, SyncVectorEnv):
        layers += layers_of(env.unwrapped.envs[0])
    owner = next((layer for layer in layers if hasattr(layer, "compute_reward")), None)
    if not (achieved and desired and owner and achieved.shape == desired.shape):
        return None
    try:
        reward = _rule(owner.compute_reward, desired)
    except Exception as error:
        log.warning("no hindsight relabelling: compute_reward fails with an empty info: %r", error)
        return None
    try:
        return Goals(reward, _rule(owner.compute_terminated, desired))
    except AttributeError, NotImplementedError:
        return Goals(reward, None)


def _rule(method: Callable[..., Any], goal: Field) -> Rule:
    """The method on flat batches. It is called row by row unless it gives the same on a batch."""

    def shaped(goals: np.ndarray) -> np.ndarray:
        return goals.reshape(-1, *goal.shape).astype(goal.dtype)

    def row_by_row(achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        pairs = zip(shaped(achieved), shaped(desired), strict=True)
        return np.array([np.asarray(method(*pair, {})).item() for pair in pairs], np.float32)

    def at_once(achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        infos = np.full(len(achieved), {})  # as Stable-Baselines3 passes them
        result = np.asarray(method(shaped(achieved), shaped(desired), infos), np.float32)
        return np.broadcast_to(result, len(achieved))

    desired = np.random.default_rng(0).random((7, goal.size), np.float32)
    achieved = desired + np.array([0, 1e-3, 1e-2, 0.1, 1, 10, 0], np.float32)[:, None]
    expected = row_by_row(achieved, desired)
    try:
        return at_once if np.allclose(at_once(achieved, desired), expected) else row_by_row
    except Exception:  # it was written for one goal
        return row_by_row
