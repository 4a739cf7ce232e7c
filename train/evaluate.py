"""Greedy episodes, for any actor: the torch policy, an ONNX file or a server."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from bdq.actor import Actor
from bdq.errors import Error

from .config import Config
from .envs.make import blamed_on_environment, check_fits, make_env
from .envs.recording import DatasetRecorder, VideoRecorder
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
    env: Any = make_env(config.env, config, **({"render_mode": "rgb_array"} if video else {}))
    with ExitStack() as stack, blamed_on_environment("the evaluation stopped", Error):
        stack.callback(lambda: env.close())
        check_fits(env, actor.spec)
        env = VideoRecorder(env, video) if video else env
        env = DatasetRecorder(env, dataset) if dataset else env
        result = evaluate(actor, EnvGroup([env], actor.spec), episodes, seed)
        if dataset:
            env.save()
    return result


def evaluate(actor: Actor, simulators: Simulators, episodes: int, seed: int) -> Evaluation:
    """Episode i is reset with `seed + i`."""
    result = Evaluation()
    low, high = actor.spec.action_bounds
    per_range = 1 / np.where(high > low, high - low, np.inf) / len(low)
    for first in range(0, episodes, simulators.count):
        simulators.reset(seed + first)
        wanted = np.arange(simulators.count) < episodes - first
        running = wanted.copy()
        returns, lengths, jumps = np.zeros((3, simulators.count))
        actions = np.zeros((simulators.count, len(low)), np.float32)
        for step_number in range(LONGEST_EPISODE):
            masks, previous = simulators.optional_masks, actions.copy()
            acting = running if simulators.can_pause else slice(None)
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
            log.warning("an episode was cut off after %d steps", LONGEST_EPISODE)
        result.returns += returns[wanted].tolist()
        result.lengths += lengths[wanted].astype(int).tolist()
        result.jumps += (jumps / np.maximum(lengths - 1, 1))[wanted].tolist()
    return result
