"""Making the user's environment, checking it, and reading the spec from it."""

import logging
import os
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.error import NameNotFound, NamespaceNotFound
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit

from bdq.errors import ConfigError, ContractError, Error, InputError
from bdq.layout import Field, name_of
from bdq.spec import Spec
from bdq.train.config import Config

from .spaces import fields_of, is_unbounded, random_action, spec_of
from .vector import EnvGroup, Simulators, VectorGroup

log = logging.getLogger(__name__)
AnyEnv = gymnasium.Env | VectorEnv
EnvSource = str | Callable[..., AnyEnv] | VectorEnv

CHECKED_STEPS = 10  # of an environment that declares a time limit
LONGEST_UNDECLARED_EPISODE = 10_000  # of random actions, in one that declares none


@contextmanager
def blamed_on_environment(doing: str, kind: type[Error] = ConfigError) -> Iterator[None]:
    """Turn what the user's code raises into one line that says where."""
    try:
        yield
    except (InputError, gymnasium.error.Error) as error:
        raise kind(f"{doing}: {error}") from error
    except Error:
        raise
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__}: {error} ({place.filename}, line {place.lineno})"
        raise kind(f"{doing}: {cause}") from error


def make_env(source: EnvSource, config: Config, **extra: Any) -> AnyEnv:
    if isinstance(source, VectorEnv):
        return source
    if not (isinstance(source, str) or callable(source)):
        raise ConfigError("give an environment's id or a function that makes it, not one instance")
    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(_log_once)  # else it writes MUJOCO_LOG.TXT where we run
    arguments: dict[str, Any] = {**config.env_args, **extra}
    with blamed_on_environment(f"cannot make the environment {source!r}"), _importing_from_here():
        if isinstance(source, str):
            env: Any = _registered(source, config.max_episode_steps, arguments)
        else:
            env = source(**arguments)
            if config.max_episode_steps:
                env = TimeLimit(env, config.max_episode_steps)
        for wrapper in config.wrappers:
            settings = {key: value for key, value in wrapper.items() if key != "name"}
            env = pkgutil.resolve_name(str(wrapper["name"]))(env, **settings)
    return env


def _registered(name: str, time_limit: int | None, arguments: dict[str, Any]) -> gymnasium.Env:
    try:
        return gymnasium.make(name, time_limit, disable_env_checker=True, **arguments)
    except (NameNotFound, NamespaceNotFound) as error:
        raise InputError(f"{error} If a module registers it, write module:Id.") from None


@contextmanager
def _importing_from_here() -> Iterator[None]:
    """So that `module:Id` finds a file in this folder. Not for longer: torch would take any
    folder named `triton` for the package."""
    sys.path.append(here := os.path.join(os.getcwd(), ""))
    try:
        yield
    finally:
        sys.path.remove(here)


def simulators_of(source: EnvSource, config: Config, spec: Spec, count: int) -> Simulators:
    """`count` environments, or a vector environment with however many it has."""
    first = make_env(source, config)
    if isinstance(first, VectorEnv):
        return VectorGroup(first, spec)
    envs: list[Any] = [first, *(make_env(source, config) for _ in range(count - 1))]
    if len({id(env.unwrapped) for env in envs}) < count:
        raise ConfigError("the environment factory must make a new environment on each call")
    return EnvGroup(envs, spec)


def spaces_of(env: AnyEnv) -> tuple[gymnasium.Space, gymnasium.Space]:
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


def time_limit(env: AnyEnv, config: Config) -> int | None:
    # `spec` can be None, and EnvPool's is not Gymnasium's.
    return config.max_episode_steps or getattr(env.spec, "max_episode_steps", None)


def examine(env: AnyEnv, config: Config) -> Spec:
    """The spec of an environment, after a short trial that names what is wrong with it."""
    with blamed_on_environment("the environment fails its check"):
        _, info = env.reset(seed=config.seed)
        spec = spec_of(*spaces_of(env), "action_mask" in info, config)
        if isinstance(env, VectorEnv):
            return spec
        period = _try_out(env, spec, config)
    return replace(spec, joint_names=_joint_names(env, spec), control_period=period)


def check_fits(env: gymnasium.Env, spec: Spec) -> None:
    """Refuse an environment whose spaces are not the policy's. The order of keys is free."""
    for layout, space in zip((spec.observation, spec.action), spaces_of(env), strict=True):
        theirs = {field.path: field for field in fields_of(layout.name, space)}
        ours = {field.path: field for field in layout.fields}
        for path in [*ours, *theirs]:
            if fault := _misfit(ours.get(path), theirs.get(path)):
                raise ContractError(
                    f"the environment does not fit the policy: {name_of(layout.name, path)} {fault}"
                )


def _misfit(ours: Field | None, theirs: Field | None) -> str | None:
    if ours is None or theirs is None:
        return f"is only in the {'policy' if ours else 'environment'}"
    if (ours.kind, ours.shape) != (theirs.kind, theirs.shape):
        return f"is {theirs.kind} {theirs.shape}, and the policy has {ours.kind} {ours.shape}"
    if ours.low:  # an infinite bound of theirs is where training set action_bounds
        bounds = np.array([theirs.low, theirs.high])
        if ((bounds != [ours.low, ours.high]) & ~is_unbounded(bounds, theirs)).any():
            return "has other bounds than the policy's"
    return None


def _try_out(env: gymnasium.Env, spec: Spec, config: Config) -> float | None:
    """Take random steps. Returns a MuJoCo environment's control period, wrappers included."""
    rng = np.random.default_rng(config.seed)
    group = EnvGroup([env], spec)
    group.reset(config.seed)
    data: Any = getattr(env.unwrapped, "data", None)
    period = None
    declared = time_limit(env, config)
    for _ in range(CHECKED_STEPS if declared else LONGEST_UNDECLARED_EPISODE):
        mask = None if group.optional_masks is None else group.optional_masks[0]
        action = random_action(spec, mask, rng)
        if action is None or not np.isfinite(group.observations).all():
            raise InputError(spec.fault(group.observations[0], mask))
        before = data.time if isinstance(data, mujoco.MjData) else None
        step = group.step(action[None])
        if period is None and before is not None and data.time > before:
            period = round(data.time - before, 9)
        if step.done[0]:
            return period
    if not declared:
        raise InputError(
            f"it has no time limit, and no episode ended in {LONGEST_UNDECLARED_EPISODE:,} "
            "steps: set max_episode_steps"
        )
    return period


def _joint_names(env: gymnasium.Env, spec: Spec) -> tuple[str, ...] | None:
    """The environment's own `joint_names`, or MuJoCo's in the order of `ctrl`."""
    names = getattr(env.unwrapped, "joint_names", None)
    model: Any = getattr(env.unwrapped, "model", None)
    if names is None and isinstance(model, mujoco.MjModel) and not spec.action.nested:
        names = [
            model.joint(model.actuator_trnid[index, 0]).name
            if model.actuator_trntype[index] == mujoco.mjtTrn.mjTRN_JOINT
            else model.actuator(index).name
            for index in range(model.nu)
        ]
    fits = names is not None and len(names) == spec.action.size and all(names)
    unchanged = env.action_space == env.unwrapped.action_space
    return tuple(map(str, names or ())) if fits and unchanged else None


@cache
def _log_once(message: str) -> None:
    log.log(logging.DEBUG if "deprecated" in message else logging.WARNING, "MuJoCo: %s", message)
