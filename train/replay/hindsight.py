"""Hindsight relabelling (Andrychowicz and others, 2017): learn as if what happened was the goal."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from bdq.layout import Layout

from .buffer import Replay, Windows

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
FURTHEST_GOAL = 100  # steps ahead
CANDIDATES = 8  # for each window
IDLE_WEIGHT = 0.05  # of a step after which the achieved goal stays as it is
Rule = Callable[[np.ndarray, np.ndarray], np.ndarray]  # achieved and desired `[B, size]` to `[B]`


class Goals(NamedTuple):
    """An environment's rules for any goal."""

    reward: Rule
    terminated: Rule | None


def columns_of(layout: Layout, key: str) -> np.ndarray:
    """`[copies, size]`: where a stored row has a key. The first copy is now, the others past.

    A history holds a Box's changes, and another goal leaves those as they are.
    """
    spans = [
        span
        for field, span in zip(layout.fields, layout.slices, strict=True)
        if field.path == (key,)
        or (field.path[::2] == ("past observation", key) and field.kind != "box")
    ]
    spans.sort(key=lambda span: len(layout.fields[layout.slices.index(span)].path))
    return np.array([np.arange(span.start, span.stop) for span in spans])


class Hindsight:
    def __init__(self, goals: Goals, layout: Layout, share: float) -> None:
        """`layout` is of the stored rows, and `share` of the windows get other goals."""
        self._goals, self._share = goals, share
        self._achieved, self._desired = columns_of(layout, ACHIEVED)[0], columns_of(layout, DESIRED)

    def share_scale(self, mean: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The normaliser's moments, with those of the desired goal widened to the achieved one's.

        A goal that never changes would otherwise be ignored, and relabelled goals with it.
        """
        mean, std, achieved = mean.copy(), std.copy(), self._achieved
        gap = mean[self._desired] - mean[achieved]
        variance = (std[self._desired] ** 2 + std[achieved] ** 2) / 2 + gap**2 / 4
        mean[self._desired], std[self._desired] = mean[achieved] + gap / 2, np.sqrt(variance)
        return mean, std

    def sample(self, replay: Replay, count: int, length: int, rng: np.random.Generator) -> Windows:
        """Relabelled windows, mostly of steps after which the achieved goal changed.

        Early on a robot rarely touches its object. Relabelled, all other steps are at their goal
        whatever the action, and teach nothing.
        """
        starts = replay.draw(CANDIDATES * count, rng)
        now, later = (
            self._achieved_at(replay, rows)
            for rows in (starts, self._goal_rows(replay, starts, 1, rng)[0])
        )
        gaps = np.abs(self._goals.reward(now, later) - self._goals.reward(later, later))
        weights = np.clip(gaps / (gaps.mean(dtype=float) or 1), IDLE_WEIGHT, 1, dtype=float)
        starts = rng.choice(starts, count, p=weights / weights.sum())
        return self.relabel(replay, replay.windows(starts, length), rng)

    def relabel(self, replay: Replay, windows: Windows, rng: np.random.Generator) -> Windows:
        """Each episode in a window gets one goal that it went on to achieve.

        With one goal, each row stays the true next state of the row before it. The reward changes
        only by its goal's part, so a cost of the action stays.
        """
        rows = windows.observations.numpy(force=True).copy()
        new = self._achieved_at(replay, self._goal_rows(replay, windows.rows[0], len(rows), rng))
        old, achieved = rows[..., self._desired[0]], np.roll(rows[..., self._achieved], -1, 0)
        before, after, best = (
            self._each(self._goals.reward, *pair)
            for pair in ((achieved, old), (achieved, new), (old, old))
        )
        steps = windows.is_step.copy()
        steps[-1] = False  # its next row is not in the window
        chosen: Any = rng.random(rows.shape[1]) < self._share
        if rule := self._goals.terminated:
            for_old, for_new = (self._each(rule, achieved, goal) != 0 for goal in (old, new))
        else:
            for_old = before == best
            # Until the data shows it, reaching a goal is taken not to end an episode.
            ends = (for_old & steps).any() and windows.terminated[for_old & steps].all()
            for_old, for_new = for_old & ends, (after == best) & ends
            if len(np.unique(before[steps])) > 2:  # a dense reward does not show why one ended
                chosen &= ~(windows.terminated & steps).any(0)
        terminated = (windows.terminated & ~for_old) | for_new
        for copy in self._desired:
            goals: np.ndarray = rows[..., copy]
            goals[:, chosen] = new[:, chosen]
            rows[..., copy] = goals
        return windows._replace(
            observations=torch.from_numpy(rows).to(windows.observations.device),
            rewards=np.where(chosen, windows.rewards + (after - before), windows.rewards),
            terminated=np.where(chosen, terminated, windows.terminated),
        )

    def _achieved_at(self, replay: Replay, rows: np.ndarray) -> np.ndarray:
        return replay.observations(rows)[..., self._achieved].numpy(force=True)

    def _goal_rows(
        self, replay: Replay, starts: np.ndarray, length: int, rng: np.random.Generator
    ) -> np.ndarray:
        """For each row of these windows, a later one of its episode. An episode has one for all."""
        rows = replay.rows_from(starts, length + FURTHEST_GOAL)
        times = np.arange(len(rows))[:, None]
        is_step = replay.arrays["is_step"][rows]
        ends = np.minimum.accumulate(np.where(is_step, times[-1], times)[::-1])[::-1][:length]
        times = times[:length]
        later = times + np.ceil(rng.random(ends.shape) * (ends - times)).astype(int)
        firsts = np.maximum.accumulate(np.where(np.roll(is_step[:length], 1, 0), 0, times))
        return np.take_along_axis(rows, np.take_along_axis(later, firsts, 0), 0)

    def _each(self, rule: Rule, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        flat = (goals.reshape(-1, goals.shape[-1]) for goals in (achieved, desired))
        return rule(*flat).reshape(achieved.shape[:-1])
