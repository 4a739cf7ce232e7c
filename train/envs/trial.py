"""A short trial with random actions, which checks an environment and reads its spec."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice
from statistics import fmean, median
from time import perf_counter, process_time
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from bdq.errors import InputError
from bdq.spec import MASK_KEY, Spec
from bdq.train.config import Config
from bdq.train.inputs import simulated_spec

from .interface import with_names
from .make import AnyEnv, Factory, blamed_on_environment, time_limit
from .masks import mask_method
from .names import control_period, joint_names, mujoco_time, observation_names
from .precision import ExactRange
from .spaces import check_fits, declared_bounds, random_action, spaces_of, spec_of
from .stateful import for_training
from .vector import Simulators, Step, group_of, reset_result
from .wrappers import Watch, added_layers, refuse_normalisers, unregistered

FEWEST_STEPS = 3
PLAIN_STEPS = 48
WRAPPED_STEPS = 500  # a wrapper may change an action only now and then
SUSPICIOUS_STEPS = 2_000  # to see whether a value that hardly moves ever does
LONGEST_UNDECLARED_EPISODE = 10_000  # of random actions, where no time limit is declared
MOST_SECONDS = 2.0  # a slow simulator takes fewer steps
BUDGET_SHARE = 0.04  # and so does a run with a short time budget
SLOW_STEP = 2e-3  # seconds; the same for a step that is mostly waiting:
SLOW_WAIT = 5e-4


class Timing(NamedTuple):
    """In seconds."""

    step: float  # the quickest, which unlike the others does not grow on a busy machine
    typical: float  # the mean step, since those with many contacts cost the most
    longest: float  # step or reset
    making: float = 0.0
    waits: bool = False  # whether a step mostly waits, on another program or on hardware
    slow: bool = False


class Trial(NamedTuple):
    env: AnyEnv  # closed, unless it is its factory's one instance
    spec: Spec
    timing: Timing


def examine(factory: Factory, config: Config, known: Spec | None = None) -> Trial:
    """Check an environment, and name what is wrong with it.

    With a policy's spec as `known`, the spaces must fit it, and the result has its bins and masks.
    """
    began, env = perf_counter(), factory()
    making = perf_counter() - began
    with blamed_on_environment("the environment fails its check"):
        with ExitStack() as stack:
            if env is not factory.instance:
                stack.callback(env.close)
            if known:
                check_fits(env, known)
            spec, watch, timing = _try_out(env, config, known)
            watches = [_try_out(member, config, None)[1] for member in _members(env, stack)]
        # Only now, since this may make the environment again, and a rig allows one at a time.
        may_make = env is not factory.instance
        found = tuple(name for each in (*watches, watch) for name in unregistered(each, may_make))
    return Trial(
        env, with_names(replace(spec, wrappers=found), config), timing._replace(making=making)
    )


def described(env: AnyEnv, config: Config, known: Spec) -> Spec:
    """A policy's spec as an open environment has it. Only a wrapped one takes random steps."""
    with blamed_on_environment("the environment fails its check"):
        check_fits(env, known)
        if added_layers(env):
            spec, watch, _ = _try_out(env, config, known)
        else:
            spec = _with_what_it_says(known, watch := Watch(env), set())
            if mujoco_time(env) is not None:  # training measured the period, and `dt` may differ
                spec = replace(spec, control_period=None)
    return with_names(replace(spec, wrappers=tuple(unregistered(watch, may_make=False))), config)


def fingerprint(env: AnyEnv, spec: Spec, steps: int) -> bytes:
    """A hash of what a seeded environment does under seeded actions. It closes `env`."""
    digest = hashlib.sha256()
    with closing(for_training(group_of(env, simulated_spec(spec)), spec)) as simulators:
        for step, *_ in islice(_random_steps(simulators, 0), steps):
            digest.update(b"".join(map(np.ndarray.tobytes, step)))
    return digest.digest()


def _members(env: AnyEnv, stack: ExitStack) -> list[Any]:
    """One of a vector's environments, if it has wrappers of its own."""
    vector = env.unwrapped
    if isinstance(vector, SyncVectorEnv):
        member = vector.envs[0]
    elif isinstance(vector, AsyncVectorEnv):
        member = stack.enter_context(vector.env_fns[0]())
    else:
        return []
    return [member] if added_layers(member) else []


def _try_out(env: AnyEnv, config: Config, known: Spec | None) -> tuple[Spec, Watch, Timing]:
    refuse_normalisers(env)
    start = perf_counter()
    with (watch := Watch(env)).watching():
        _, info = reset_result(env.reset(seed=config.seed))
    resetting = perf_counter() - start
    if (spec := known) is None:
        masked = MASK_KEY in info or bool(mask_method(env))
        spec = spec_of(*spaces_of(env), masked, config)
    needed = replace(spec, privileged=()) if known else spec  # a trained policy can do without
    group = group_of(env, simulated_spec(needed))
    group.exact_range = exact = ExactRange(group.spec.observation)
    simulators = for_training(group, needed)  # random actions keep to `max_change` too
    needs_an_end = not (known or time_limit(env, config) or isinstance(env, VectorEnv))
    allowed_seconds = min(MOST_SECONDS, BUDGET_SHARE * (config.seconds or math.inf))
    seconds, cpu_seconds = [], []
    periods, quickest, began = set(), math.inf, None
    with watch.watching():
        for count, (step, took, worked) in enumerate(_random_steps(simulators, config.seed), 1):
            seconds.append(took)
            cpu_seconds.append(worked)
            quickest = min(quickest, took)
            now = None if step.done[0] else mujoco_time(env)
            if now and began:
                periods.add(round(now - began, 9))
            began = now
            needs_an_end &= not step.done[0]
            wanted = WRAPPED_STEPS if added_layers(env) else PLAIN_STEPS
            if count >= wanted and not known and exact.rounded_away().size:
                wanted = SUSPICIOUS_STEPS
            if needs_an_end and count >= LONGEST_UNDECLARED_EPISODE:
                raise InputError(
                    f"it has no time limit, and no episode ended in {count:,} steps: set "
                    "max_episode_steps"
                )
            out_of_time = count >= FEWEST_STEPS and count * quickest >= allowed_seconds
            if out_of_time or (count >= wanted and not needs_an_end):
                break
    if not known:
        exact.check()
    single = not isinstance(env, VectorEnv)  # a vector steps its members as it sees fit
    waits = single and quickest > max(SLOW_WAIT, 2 * median(cpu_seconds))
    slow = waits or (single and quickest > SLOW_STEP)
    typical = fmean(sorted(seconds)[:-1])  # the longest is often the first
    timing = Timing(quickest, typical, max(resetting, *seconds), waits=waits, slow=slow)
    return _with_what_it_says(spec, watch, periods), watch, timing


def _with_what_it_says(spec: Spec, watch: Watch, periods: set[float]) -> Spec:
    return replace(
        spec,
        joint_names=joint_names(watch, spec),
        control_period=control_period(watch, periods),
        observation_names=observation_names(watch, spec),
        observation_bounds=declared_bounds(spaces_of(watch.env)[0], spec.observation),
    )


def _random_steps(simulators: Simulators, seed: int) -> Iterator[tuple[Step, float, float]]:
    """Each step with the seconds that it took, on the clock and on this process's CPU."""
    spec, rng = simulators.spec, np.random.default_rng(seed)
    simulators.reset(seed)
    while True:
        rows, actions = simulators.observations, []
        masks = spec.masks_for(rows, simulators.optional_masks)
        for index, row in enumerate(rows):
            mask = None if masks is None or simulators.resetting[index] else masks[index]
            action = random_action(spec, mask, rng)
            if action is None or not np.isfinite(row).all():
                raise InputError(spec.fault(row, mask))
            actions.append(action)
        start, cpu_start = perf_counter(), process_time()
        step = simulators.step(np.array(actions))
        yield step, perf_counter() - start, process_time() - cpu_start
        simulators.restart(step.done)
