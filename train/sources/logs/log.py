"""One form for every log, whether it was a table, a Minari dataset or a server's recording."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from bdq.spec import Spec
from bdq.train.inputs import sees_last_reward

FEWEST_BLOCKS = 20


@dataclass(frozen=True)
class Log:
    """R rows in order of time. Each has an observation, the action then taken, and its reward."""

    spec: Spec
    observations: np.ndarray  # [R, ...], with any privileged values last
    actions: np.ndarray  # [R, N]; NaN in a row that holds only an episode's last observation
    rewards: np.ndarray  # [R]; NaN where the log has none
    terminated: np.ndarray  # [R]: the action ended its episode, and no later reward was possible
    episodes: np.ndarray  # [R]: a number for each episode, which never falls
    leads_on: np.ndarray  # [R]: the next row is the very next step of the same episode
    masks: np.ndarray  # [R, bins], or [R, 0] without masks
    recorded_states: np.ndarray | None = None  # [R, size], if the spec's own were logged

    def __len__(self) -> int:
        return len(self.rewards)

    @cached_property
    def acted(self) -> np.ndarray:
        return ~np.isnan(self.actions[:, 0])

    @cached_property
    def transitions(self) -> np.ndarray:
        """`[R]`: the rows with an action, its reward and its outcome, which values need."""
        return self.acted & ~np.isnan(self.rewards) & (self.leads_on | self.terminated)

    @cached_property
    def centred_rewards(self) -> np.ndarray:
        """`[R]`, with 0 where there is none.

        Where nothing terminates, a constant in every reward changes no choice, and a large one
        would hide the differences that do.
        """
        if self.terminated.any() or not self.transitions.any():
            return np.nan_to_num(self.rewards)
        return np.nan_to_num(self.rewards - np.median(self.rewards[self.transitions]))

    @cached_property
    def mean_return(self) -> float | None:
        """The mean over episodes of their summed rewards. A missing reward counts as the mean."""
        if not (given := ~np.isnan(self.rewards)).any():
            return None
        return float(self.rewards[given].mean(dtype=float) * self.mean_length)

    @property
    def return_error(self) -> float:
        """The standard error of `mean_return`."""
        given = ~np.isnan(self.rewards)
        blocks = self.blocks()[given]
        totals = np.bincount(blocks, self.rewards[given])[np.unique(blocks)]
        return float(totals.std() * np.sqrt(len(totals)) * self.mean_length / given.sum())

    @cached_property
    def episode_count(self) -> int:
        return int(np.count_nonzero(np.diff(self.episodes[self.acted]))) + 1

    @property
    def mean_length(self) -> float:
        return np.count_nonzero(self.acted) / self.episode_count

    @property
    def public(self) -> np.ndarray:
        """The observations as a policy takes them."""
        size = self.spec.observation.size
        return self.observations[:, :size] if self.spec.privileged else self.observations

    @cached_property
    def states(self) -> np.ndarray | None:
        """`[R, size]`: the state that a policy would have had, had it taken the logged actions."""
        if not (rules := self.spec.state_rules) or self.recorded_states is not None:
            return self.recorded_states
        states, actions = np.zeros((len(self), rules.size), np.float32), np.nan_to_num(self.actions)
        for _ in range(rules.past_actions):  # each pass looks one more step back
            after = rules.next_state(self.public, rules.memory(self.public, states), actions)
            states[1:] = after[:-1] * self.leads_on[:-1, None]
        return states

    @cached_property
    def stored_rows(self) -> np.ndarray:
        """The observations with the policy's memory, as inputs.py describes them."""
        if not (rules := self.spec.state_rules):
            return self.observations
        privileged = self.observations[:, self.spec.observation.size :]
        # In the last reward's place: a log's values do not read it, and a log need have none.
        constant = np.zeros((len(self), int(sees_last_reward(self.spec))), np.float32)
        return np.hstack(
            [self.public, rules.memory(self.public, self.states), privileged, constant]
        )

    def blocks(self) -> np.ndarray:
        """`[R]`: numbers from 0 for the episodes, or for parts of them if they are few.

        Neighbouring rows are nearly alike, so a log is split by these and never by single rows.
        """
        longest = len(self) if self.episode_count >= FEWEST_BLOCKS else len(self) // FEWEST_BLOCKS
        parts = np.arange(len(self)) // max(longest, 1)
        return np.append(0, np.cumsum(np.diff(self.episodes + parts) != 0))

    def where(self, kept: np.ndarray) -> Self:
        """The rows that `kept` marks. No row leads on to one that is left out."""
        arrays = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "spec"}
        arrays["leads_on"] = self.leads_on & np.append(kept[1:], False)
        return replace(self, **{name: x[kept] for name, x in arrays.items() if x is not None})


def episode_rows(values: list[np.ndarray], last: float) -> np.ndarray:
    """Each episode's values for its T steps, and `last` in the row of its final observation."""
    return np.concatenate(
        [part for x in values for part in (x, np.full((1, *x.shape[1:]), last, x.dtype))]
    )


def log_of_episodes(
    spec: Spec,
    observations: list[np.ndarray],
    actions: list[np.ndarray],
    rewards: list[np.ndarray],
    terminated: list[bool],
    masks: list[np.ndarray] | None,
) -> Log:
    """Each episode has T + 1 observations and masks, and T actions and rewards."""
    lengths = np.array([len(rows) for rows in observations])
    episodes = np.repeat(np.arange(len(lengths)), lengths)
    ended = np.zeros(len(episodes), bool)
    ended[lengths.cumsum() - 2] = terminated
    return Log(
        spec,
        np.concatenate(observations),
        episode_rows(actions, np.nan),
        episode_rows(rewards, np.nan),
        ended,
        episodes,
        np.append(np.diff(episodes) == 0, False),
        np.concatenate(masks) if masks else np.zeros((len(episodes), 0), bool),
    )
