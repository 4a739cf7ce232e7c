"""Making the user's environment, and saying where it failed."""

import logging
import os
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import gymnasium
import mujoco
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import NameNotFound, NamespaceNotFound
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit

from bdq.errors import ConfigError, Error, InputError
from bdq.spec import Spec
from bdq.train.config import Config
from bdq.train.inputs import simulated_spec

from .stateful import for_training
from .vector import EnvGroup, Simulators, VectorGroup

log = logging.getLogger(__name__)
AnyEnv = gymnasium.Env | VectorEnv
EnvSource = str | Callable[..., AnyEnv] | VectorEnv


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


class Factory:
    """Makes the environment that a run's settings describe, here or in another process."""

    def __init__(self, source: EnvSource, config: Config) -> None:
        if isinstance(source, VectorEnv):
            settings = "env_args", "wrappers", "max_episode_steps"
            if given := [name for name in settings if getattr(config, name)]:
                raise ConfigError(
                    f"a ready vector environment cannot take {' or '.join(given)}: apply that to "
                    "its environments as you make them"
                )
        elif not (isinstance(source, str) or callable(source)):
            raise ConfigError(
                "give an environment's id or a function that makes it, not one instance"
            )
        self.source, self._config = source, config
        # What every call returns, if there is only one. It is not for the caller to close.
        self.instance: AnyEnv | None = source if isinstance(source, VectorEnv) else None
        self._folder = os.path.join(os.getcwd(), "")  # an environment may leave it
        self._registration: EnvSpec | None = None

    def __call__(self, **extra: Any) -> AnyEnv:
        source, config = self.source, self._config
        if self.instance is not None:
            return self.instance
        assert not isinstance(source, VectorEnv)
        if mujoco.get_mju_user_warning() is None:
            mujoco.set_mju_user_warning(_log_once)  # else it writes MUJOCO_LOG.TXT where we run
        if self._registration:
            gymnasium.registry.setdefault(self._registration.id, self._registration)
        arguments: dict[str, Any] = {**config.env_args, **extra}
        with blamed_on_environment(f"cannot make the environment {source!r}"), self._importing():
            if isinstance(source, str):
                env: Any = _registered(source, config.max_episode_steps, arguments)
            else:
                env = _with_time_limit(source(**arguments), config.max_episode_steps)
            for wrapper in config.wrappers:
                settings = {key: value for key, value in wrapper.items() if key != "name"}
                env = pkgutil.resolve_name(wrapper["name"])(env, **settings)
        return env

    @property
    def is_single(self) -> bool:
        return self.instance is not None

    @contextmanager
    def one_instance(self) -> Iterator[None]:
        """Open the environment once for all uses, as a rig or a licensed simulator needs."""
        with ExitStack() as stack:
            if self.instance is None:
                self.instance = stack.enter_context(closing(self()))
            yield

    def carry_registration(self, env: AnyEnv) -> None:
        """Keep how `env` is registered, for a process that has not run the user's script."""
        spec = gymnasium.registry.get(getattr(env.unwrapped.spec, "id", ""))
        if spec and str(spec.entry_point).startswith("__main__:"):
            spec = replace(spec, entry_point=pkgutil.resolve_name(str(spec.entry_point)))
        self._registration = spec

    @contextmanager
    def _importing(self) -> Iterator[None]:
        """Let `module:Id` find a file in the working directory.

        The folder does not stay on the path, or torch would take any folder named `triton` in it
        for that package.
        """
        sys.path.append(self._folder)
        try:
            yield
        finally:
            sys.path.remove(self._folder)


def simulators_of(make: Callable[[], AnyEnv], spec: Spec, count: int) -> Simulators:
    """`count` environments, or a vector environment with however many it has."""
    if isinstance(first := make(), VectorEnv):
        return VectorGroup(first, spec)
    with ExitStack() as stack:
        envs: list[Any] = [stack.enter_context(first)]
        envs += (stack.enter_context(make()) for _ in range(count - 1))  # type: ignore[arg-type]
        if len({id(env.unwrapped) for env in envs}) < count:
            raise ConfigError("the environment factory must make a new environment on each call")
        stack.pop_all()
    return EnvGroup(envs, spec)


def training_simulators(make: Callable[[], AnyEnv], spec: Spec, count: int) -> Simulators:
    """The same, with the rows that training stores in place of plain observations."""
    return for_training(simulators_of(make, simulated_spec(spec), count), spec)


def time_limit(env: AnyEnv, config: Config) -> int | None:
    # `spec` can be None, and EnvPool's is not Gymnasium's.
    return config.max_episode_steps or getattr(env.spec, "max_episode_steps", None)


def _registered(name: str, time_limit: int | None, arguments: dict[str, Any]) -> gymnasium.Env:
    try:
        return gymnasium.make(name, time_limit, disable_env_checker=True, **arguments)
    except (NameNotFound, NamespaceNotFound) as error:
        raise InputError(f"{error} If a module registers it, write module:Id.") from None


def _with_time_limit(env: Any, steps: int | None) -> AnyEnv:
    """The limit takes the place of any that the factory set, as it does for a registered id."""
    if not isinstance(env, gymnasium.Env | VectorEnv):
        raise InputError(f"its factory must return a gymnasium.Env or VectorEnv, not {type(env)}")
    if not steps:
        return env
    if isinstance(env, VectorEnv):
        env.close()
        raise InputError("a vector environment cannot take max_episode_steps: limit its members")
    outer: Any = TimeLimit(env, steps)
    layer = outer
    while isinstance(layer, gymnasium.Wrapper):
        while isinstance(layer.env, TimeLimit):
            layer.env = layer.env.env
        layer = layer.env
    return outer


@cache
def _log_once(message: str) -> None:
    log.log(logging.DEBUG if "deprecated" in message else logging.WARNING, "MuJoCo: %s", message)
