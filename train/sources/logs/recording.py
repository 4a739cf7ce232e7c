"""What a server recorded, as a log. A policy learned from it can stand in for the live one."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bdq.errors import ContractError, InputError
from bdq.recordings import read_recording
from bdq.spec import Spec
from bdq.train.config import Config
from bdq.train.envs.interface import state_settings, with_names, with_state
from bdq.train.envs.spaces import bins_of

from .log import Log, log_of_episodes


def read_recorded(folder: Path, config: Config, policy: Spec | None) -> Log:
    live, episodes = read_recording(folder)
    if not episodes:
        raise InputError("no client took two steps in a row, so it has no episodes")
    spec = policy or _successor(live, config)
    # A candidate can be judged with a state of its own, which then follows the logged actions.
    if terms := [term for term in spec.conflicts(live) if not (policy and term == "state")]:
        raise ContractError(
            f"the policy would differ from the one recorded in {folder}: {', '.join(terms)}"
        )
    log = log_of_episodes(
        spec,
        [episode.observations for episode in episodes],
        [episode.actions for episode in episodes],
        [episode.rewards for episode in episodes],
        [episode.terminated for episode in episodes],
        [episode.masks for episode in episodes if episode.masks is not None],
    )
    if unseen := sum(field.size for field in spec.privileged):  # constants, which training ignores
        log = replace(log, observations=np.pad(log.observations, [(0, 0), (0, unseen)]))
    if spec.state and spec.state_size == live.state_size:
        states = [episode.states for episode in episodes if episode.states is not None]
        log = replace(log, recorded_states=np.concatenate(states))
    return log


def _successor(live: Spec, config: Config) -> Spec:
    """The live policy's interface, with whatever the settings change of it."""
    if not {*config.privileged} <= {field.path[0] for field in live.privileged}:
        raise InputError("a server never sees privileged values, so its recording has none")
    own = config.model_dump(include=set(state_settings(live)), exclude_defaults=True)
    bins = live.bins if live.masked or live.mask_in_observation else bins_of(live.action, config)
    spec = replace(live, bins=bins, seen_low=(), seen_high=(), provenance={})
    return with_names(
        with_state(spec, config.model_copy(update=state_settings(live) | own)), config
    )
