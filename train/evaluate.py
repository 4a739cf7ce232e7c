"""Greedy episodes, for any actor: the torch policy, an ONNX file or a server."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from bdq.actor import Actor
from bdq.errors import ContractError, Error
from bdq.spec import Spec

from .config import Config
from .envs.make import Factory, blamed_on_environment
from .envs.recording import DatasetRecorder, VideoRecorder
from .envs.trial import examine
from .envs.vector import EnvGroup, Simulators

log = logging.getLogger(__name__)
LONGEST_EPISODE = 100_000  # a good policy may never end an episode that only failure ends


@dataclass
class Evaluation:
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    # For each episode, the mean change of an action value in one step, as a share of its range.
    jumps: list[float] = field(default_factory=list)
    act_seconds: list[float] = field(default_factory=list)  # for each call of the actor
    complete: bool = True  # false if it was interrupted

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns))

    @property
    def mean_jump(self) -> float:
        return float(np.average(self.jumps, weights=self.lengths))


def evaluate_on(
    actor: Actor,
    config: Config,
    episodes: int,
    seed: int,
    video: Path | None = None,
    dataset: str | None = None,
) -> Evaluation:
    """One observation at a time, as a controller asks, in the environment that `config` names."""
    assert config.env
    factory = Factory(config.env, config)
    video = video and video.absolute()  # an environment may change the working directory
    _check_same_task(actor.spec, examine(factory, config, actor.spec).spec)
    env: Any = factory(**({"render_mode": "rgb_array"} if video else {}))
    with ExitStack() as stack, blamed_on_environment("the evaluation stopped", Error):
        stack.callback(lambda: env.close())
        env = VideoRecorder(env, video) if video else env
        env = DatasetRecorder(env, dataset, actor.spec) if dataset else env
        result = evaluate(actor, EnvGroup([env], actor.spec), episodes, seed)
        if dataset:
            env.save()
    return result


def _check_same_task(policy: Spec, env: Spec) -> None:
    """The environment may have more wrappers than the policy, such as noise to test it with."""
    if missing := [
        wrapper for wrapper in policy.wrappers or () if wrapper not in (env.wrappers or ())
    ]:
        raise ContractError(
            f"the policy was trained through {', '.join(missing)}, which this environment lacks: "
            "name them under `wrappers` in a --config file, as in RUN/config.toml"
        )
    for term in set(policy.conflicts(env)) - {"wrappers"}:
        name = term.replace(" ", "_")
        raise ContractError(
            f"the environment does not fit the policy: it has the {term} {getattr(env, name)}, "
            f"and the policy has {getattr(policy, name)}"
        )


def evaluate(
    actor: Actor,
    simulators: Simulators,
    episodes: int,
    seed: int,
    longest: int | None = None,
    interrupted: Callable[[], bool] = lambda: False,
) -> Evaluation:
    """Episode i is reset with `seed + i`, and is cut off after `longest` steps."""
    result = Evaluation()
    low, high = actor.spec.action_bounds
    per_range = 1 / np.where(high > low, high - low, np.inf) / len(low)
    for first in range(0, episodes, simulators.count):
        simulators.reset(seed + first)
        wanted = np.arange(simulators.count) < episodes - first
        running = wanted.copy()
        returns, lengths, jumps = np.zeros((3, simulators.count))
        actions = np.zeros((simulators.count, len(low)), np.float32)
        for step_number in range(longest or LONGEST_EPISODE):
            if interrupted():
                result.lengths += lengths.astype(int).tolist()
                return replace(result, complete=False)
            masks, previous = simulators.optional_masks, actions.copy()
            # An environment that cannot pause goes on without being scored, and needs its actions.
            acting = running if simulators.can_pause else ~simulators.resetting
            rows = simulators.observations[acting], None if masks is None else masks[acting]
            start = perf_counter()
            actions[acting] = actor.act_rows(*rows)
            result.act_seconds.append(perf_counter() - start)
            step = simulators.step(actions, running)
            returns += step.rewards
            lengths += running
            if step_number:
                jumps += np.abs(actions - previous) @ per_range * running
            if not (running := running & ~step.done).any():
                break
            if not simulators.can_pause:
                simulators.restart(step.done)
        else:
            log.log(
                logging.DEBUG if longest else logging.WARNING,
                "an episode was cut off after %d steps",
                step_number + 1,
            )
        result.returns += returns[wanted].tolist()
        result.lengths += lengths[wanted].astype(int).tolist()
        result.jumps += (jumps / np.maximum(lengths - 1, 1))[wanted].tolist()
    return result
