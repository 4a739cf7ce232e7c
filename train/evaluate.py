"""Greedy episodes, for any actor: the torch policy, an ONNX file or a server."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from bdq.actor import Actor
from bdq.errors import ContractError, Error
from bdq.spec import Spec

from .config import Config
from .disturbances import Disturbed
from .envs.info import PREFIX
from .envs.make import Factory, blamed_on_environment
from .envs.recording import DatasetRecorder, VideoRecorder
from .envs.trial import described
from .envs.vector import EnvGroup, Simulators
from .means import Means

log = logging.getLogger(__name__)
LONGEST_EPISODE = 100_000  # a good policy may never end an episode that only failure ends
CHATTER_ABOVE = 0.2  # of the control rate


@dataclass
class Evaluation:
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    # For each episode, `[steps, branches]`, as shares of each branch's range.
    actions: list[np.ndarray] = field(default_factory=list)
    terminated: int = 0  # episodes that ended before their time limit
    success_rate: float | None = None  # where the last step's info has `is_success`
    act_seconds: list[float] = field(default_factory=list)  # for each call of the actor
    steps: int = 0  # that training could have taken in its time
    complete: bool = True  # false if it was interrupted

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns))

    @property
    def jumps(self) -> np.ndarray:
        """How far each action value moved in each step."""
        jumps = np.concatenate([np.abs(np.diff(episode, axis=0)) for episode in self.actions])
        return jumps if len(jumps) else np.zeros(1)

    @property
    def mean_jump(self) -> float:
        return float(self.jumps.mean())

    @property
    def p99_jump(self) -> float:
        return float(np.percentile(self.jumps, 99))

    @property
    def chatter(self) -> float:
        """The share of the actions' power, around each episode's mean, at high frequencies."""
        high = total = 0.0
        for episode in self.actions:
            power = np.square(np.abs(np.fft.fft(episode - episode[0], axis=0))).sum(1) / len(
                episode
            )
            high += power[np.abs(np.fft.fftfreq(len(episode))) > CHATTER_ABOVE].sum()
            total += power[1:].sum()
        return float(high / total) if total > 1e-20 else 0.0


def evaluate_on(
    actor: Actor,
    config: Config,
    episodes: int,
    seed: int,
    video: Path | None = None,
    dataset: str | None = None,
    delay: int = 0,
    noise: float = 0.0,
) -> Evaluation:
    """One observation at a time, as a controller asks, in the environment that `config` names."""
    assert config.env
    factory = Factory(config.env, config)
    video = video and video.absolute()  # an environment may change the working directory
    env: Any = factory(**({"render_mode": "rgb_array"} if video else {}))
    with ExitStack() as stack, blamed_on_environment("the evaluation stopped", Error):
        stack.callback(lambda: env.close())
        _check_same_task(actor.spec, described(env, config, actor.spec))
        env = VideoRecorder(env, video) if video else env
        env = DatasetRecorder(env, dataset, actor.spec) if dataset else env
        actor = Disturbed(actor, delay, noise, seed) if delay or noise else actor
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
    # Other bounds are no fault here: they can follow from the arguments that it is tested with.
    for term in set(policy.conflicts(env)) - {"wrappers", "observation bounds"}:
        name = term.replace(" ", "_")
        raise ContractError(
            f"the environment does not fit the policy: it has the {term} {getattr(env, name)}, "
            f"and the policy has {getattr(policy, name)}. If the run's settings gave that, add "
            "--config RUN/config.toml"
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
    simulators.info_means = Means()
    for first in range(0, episodes, simulators.count):
        simulators.reset(seed + first)
        wanted = np.arange(simulators.count) < episodes - first
        _play(actor, simulators, wanted, longest, interrupted, result)
        if not result.complete:
            break
    result.success_rate = simulators.info_means.values().get(f"{PREFIX}is_success")
    return result


def _play(
    actor: Actor,
    simulators: Simulators,
    wanted: np.ndarray,
    longest: int | None,
    interrupted: Callable[[], bool],
    result: Evaluation,
) -> None:
    """Add one episode of each wanted environment to `result`."""
    actor.reset()
    running = wanted.copy()
    history: list[np.ndarray] = []
    returns, lengths = np.zeros(simulators.count), np.zeros(simulators.count, int)
    actions = np.zeros((simulators.count, actor.spec.action.size), np.float32)
    states = np.zeros((simulators.count, actor.spec.state_size), np.float32)
    while running.any() and len(history) < (longest or LONGEST_EPISODE):
        if interrupted():
            result.complete = False
            break
        # An environment that cannot pause goes on without being scored, and needs its actions.
        acting = running if simulators.can_pause else ~simulators.resetting
        masks = simulators.optional_masks
        rows = simulators.observations[acting], None if masks is None else masks[acting]
        if states.size:
            actor.state = states[acting]
        start = perf_counter()
        actions[acting] = actor.act_rows(*rows)
        result.act_seconds.append(perf_counter() - start)
        if states.size:
            states[acting] = actor.state
        step = simulators.step(actions, running)
        history.append(actions.copy())
        returns += step.rewards
        lengths += running
        result.terminated += int(np.count_nonzero(running & step.terminated))
        running = running & ~step.done
        if not simulators.can_pause:
            simulators.restart(step.done)
    if running.any() and result.complete and not longest:
        log.warning("an episode was cut off after %d steps", LONGEST_EPISODE)
    low, high = actor.spec.action_bounds
    shares = np.reshape(history, (-1, *actions.shape)) / np.where(high > low, high - low, np.inf)
    result.returns += returns[wanted].tolist()
    result.lengths += lengths[wanted].tolist()
    result.steps += int(lengths.sum())
    result.actions += [shares[: lengths[index], index] for index in np.flatnonzero(wanted)]
