"""What a log says of a policy: how differently it acts, and what return to expect from it."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from bdq.actor import Actor
from bdq.errors import InputError
from bdq.train.config import Config
from bdq.train.hardware import torch_set_up
from bdq.train.inputs import network_spec
from bdq.train.networks.features import Features
from bdq.train.networks.policy import seeded
from bdq.train.replay.moments import RobustMoments
from bdq.train.replay.statistics import RARE_OBSERVATIONS

from . import read_log
from .actions import action_error, actions_on, categorical
from .fitted_q import FittedQ, Steps
from .likelihood import relative_likelihood
from .log import Log

MOST_ROWS = 200_000  # a longer log is sampled by episodes
FEWEST_STEPS = 500
SPLITS = 2  # each gives two fits, one on each half of the log
STUDENT_T = 3.18  # for 95% from those four fits
SHARED_ERROR = 0.5  # of the gain: an allowance for what all fits get wrong alike
# The log covers an action that is within this many of its mean deviations in that state, plus this
# many standard deviations of all logged actions; and a category that it takes this often there.
COVERED_DEVIATIONS, COVERED_MARGIN, COVERED_PROBABILITY = 4.0, 0.15, 0.03
MOST_UNCOVERED_SHARE = 0.25
LEAST_LIKELIHOOD = 0.75  # of the policy's actions, beside that of the logged ones


@dataclass(frozen=True)
class Evidence:
    action_error: float
    logged_return: float | None
    episodes: int
    relative_likelihood: float | None = None  # of the policy's actions, beside the logged ones
    estimated_return: float | None = None
    estimated_return_interval: tuple[float, float] | None = None
    unsupported: str | None = None  # why there is no estimate


@torch_set_up(1)
def evaluate_on_log(actor: Actor, config: Config) -> Evidence:
    """The estimate is the log's mean return, plus the policy's mean gain at each of its steps."""
    whole = read_log(config, replace(actor.spec, privileged=()))
    rng = np.random.default_rng(config.seed)
    log = _sampled(whole, rng)
    rows = np.flatnonzero(log.acted)
    if not len(rows):
        raise InputError("the log has no actions")
    actions = actions_on(actor, log, rows)
    error = action_error(log.spec, actions, log.actions[rows])
    evidence = Evidence(error, whole.mean_return, whole.episode_count)
    if whole.mean_return is None:
        return replace(evidence, unsupported="the log has no rewards")
    if log.spec.observation.is_image:
        return replace(evidence, unsupported="returns are not estimated from images")
    if (count := log.transitions.sum()) < FEWEST_STEPS:
        reason = f"the log has {count} steps with a reward, and an estimate needs {FEWEST_STEPS}"
        return replace(evidence, unsupported=reason)

    steps, halves, gains = _steps(log, actions, config), _halves(log, rng), []
    taken = log.actions.copy()
    taken[rows] = actions
    with seeded(int(rng.integers(2**31))):
        likelihood = relative_likelihood(log, steps.features, taken, halves[0], rng)
    evidence = replace(evidence, relative_likelihood=likelihood)
    for fitted, judged in halves:
        with seeded(int(rng.integers(2**31))):
            fit = FittedQ(steps, fitted, rng).on(judged)
        if doubt := _uncovered(log, fit.offsets, fit.spreads) or _unlikely(likelihood):
            return replace(evidence, unsupported=doubt)
        gains.append(float(fit.gains.mean()) * whole.mean_length)
    gain = float(np.mean(gains))
    # The fits share their log, so their differences are not taken to average out.
    reach = math.hypot(STUDENT_T * np.std(gains, ddof=1), 2 * whole.return_error)
    reach += SHARED_ERROR * abs(gain)
    estimate = whole.mean_return + gain
    interval = estimate - reach, estimate + reach
    return replace(evidence, estimated_return=estimate, estimated_return_interval=interval)


def _sampled(log: Log, rng: np.random.Generator) -> Log:
    if len(log) <= MOST_ROWS:
        return log
    blocks = log.blocks()
    order = rng.permutation(blocks[-1] + 1)
    count = np.searchsorted(np.bincount(blocks)[order].cumsum(), MOST_ROWS) + 1
    return log.where(np.isin(blocks, order[:count]))


def _halves(log: Log, rng: np.random.Generator) -> list[tuple[np.ndarray, np.ndarray]]:
    """Pairs of disjoint steps. A fit is judged on episodes that it cannot have memorised."""
    rows, halves = np.flatnonzero(log.transitions), []
    blocks = np.unique(log.blocks()[rows], return_inverse=True)[1]
    if not blocks.any():  # the rewards are all in one block
        blocks = np.arange(len(rows)) * 2 // len(rows)
    for _ in range(SPLITS):
        first = rng.permutation(blocks[-1] + 1)[blocks] % 2 == 0
        halves += [(rows[first], rows[~first]), (rows[~first], rows[first])]
    return halves


def _steps(log: Log, actions: np.ndarray, config: Config) -> Steps:
    layout = network_spec(log.spec).observation
    features = Features(layout, True, config.constants.observation_clip)
    moments = RobustMoments(layout.size, RARE_OBSERVATIONS)
    rows = log.stored_rows[:, : layout.size]
    moments.add(rows)
    features.fit(moments.mean, moments.std)
    logged, (low, high) = log.actions[log.acted], log.spec.action_bounds
    scale = np.maximum(logged.std(0), 1e-3 * (high - low)) + 1e-30
    differences = np.zeros_like(log.actions)
    differences[log.acted] = np.where(
        categorical(log.spec), logged != actions, (logged - actions) / scale
    )
    return Steps(
        features(torch.from_numpy(rows)),
        torch.from_numpy(differences),
        log.centred_rewards,
        log.terminated,
    )


def _unlikely(likelihood: float) -> str | None:
    if likelihood >= LEAST_LIKELIHOOD:
        return None
    return (
        f"the logged controller would take the policy's actions only {likelihood:.0%} as often "
        "as its own, so the log does not show where they lead"
    )


def _uncovered(log: Log, offsets: np.ndarray, spreads: np.ndarray) -> str | None:
    """Why the log does not show what the policy's actions lead to, if it does not."""
    far = np.abs(offsets) > COVERED_DEVIATIONS * spreads.clip(0) + COVERED_MARGIN
    shares = np.where(categorical(log.spec), offsets > 1 - COVERED_PROBABILITY, far).mean(0)
    if shares.max() <= MOST_UNCOVERED_SHARE:
        return None
    return (
        f"in {shares.max():.0%} of the steps the policy's {log.spec.branch_names[shares.argmax()]} "
        "is one that the log does not try in such a state"
    )
