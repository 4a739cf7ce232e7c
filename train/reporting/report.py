"""What a run tells its user: metrics.jsonl, TensorBoard events and a progress bar."""

import json
import logging
from collections import deque
from time import monotonic
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from bdq.train.checkpoint.run_dir import Run
from bdq.train.learner import Learner
from bdq.train.means import Means

from .tensorboard import EventFile

log = logging.getLogger(__name__)
ROWS_PER_RUN = 200  # or more, to have one every MOST_STEPS_PER_ROW
MOST_STEPS_PER_ROW = 10_000
RECENT_EPISODES = 20
BAR_SECONDS = 0.2
LOG_SECONDS = 10.0  # between lines, where stderr is not a terminal


class Reporter:
    def __init__(self, learner: Learner, run: Run, show: bool) -> None:
        self._learner = learner
        self._metrics = run.metrics_file.open("ab")
        # Rows past the checkpoint are from steps that were lost. Both files forget them.
        self._metrics.truncate(min(learner.counters.metrics_bytes, self._metrics.tell()))
        self._events = EventFile(run.path / "tensorboard", learner.counters.step)
        self._recent: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._row_at = learner.counters.step, learner.progress
        self._began = learner.counters.step, learner.counters.seconds
        self._since_row = Means()
        self._figures: dict[str, float] = {}  # each one's latest mean
        self._restarts = 0
        self._evaluated = 0, 0.0  # the latest evaluation's step and return
        console = Console(stderr=True)
        self._bar = Progress(
            BarColumn(bar_width=16),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            auto_refresh=False,
            disable=not (show and console.is_terminal),
        )
        self._task = self._bar.add_task("", total=1.0)
        self._show = show
        self._shown_at = monotonic()
        self._bar.start()

    def add(self, figures: Means, episode_returns: list[float], restarts: int) -> None:
        self._restarts = restarts
        self._since_row.merge(figures)
        self._recent.extend(episode_returns)

    def report(self, evaluation: dict[str, float], final: bool) -> None:
        """Write a row and show the progress, each if it is due."""
        step, progress = self._learner.counters.step, self._learner.progress
        if "eval_return" in evaluation:
            self._evaluated = step, evaluation["eval_return"]
        due = step - self._row_at[0] >= MOST_STEPS_PER_ROW
        if evaluation or final or due or progress - self._row_at[1] >= 1 / ROWS_PER_RUN:
            self._row_at = step, progress
            self._write_row(evaluation)
        pause = LOG_SECONDS if self._bar.disable else BAR_SECONDS
        if self._show and (final or monotonic() - self._shown_at >= pause):
            self._shown_at = monotonic()
            if self._bar.disable:
                log.info("%3.0f%% %s", 100 * min(progress, 1), self._status())
            self._bar.update(
                self._task, completed=progress, description=self._status(), refresh=True
            )

    def close(self) -> None:
        self._metrics.close()
        self._events.close()
        if not self._bar.disable:
            self._bar.stop()

    def _write_row(self, evaluation: dict[str, float]) -> None:
        counters = self._learner.counters
        self._figures |= self._since_row.values()
        self._since_row = Means()
        row: dict[str, Any] = {
            "step": counters.step,
            "seconds": round(counters.seconds, 3),
            "updates": counters.updates,
            "episodes": int(self._learner.statistics.episodes),
            "restarts": self._restarts or None,
            "return": float(np.mean(self._recent)) if self._recent else None,
            **{name: float(f"{value:.6g}") for name, value in sorted(self._figures.items())},
            **evaluation,
        }
        row = {name: value for name, value in row.items() if value is not None}
        self._events.add(row)
        self._metrics.write(json.dumps(row).encode() + b"\n")
        self._metrics.flush()
        counters.metrics_bytes = self._metrics.tell()

    def _status(self) -> str:
        counters, config = self._learner.counters, self._learner.config
        speed = (counters.step - self._began[0]) / max(counters.seconds - self._began[1], 1e-9)
        if config.seconds:
            left = config.seconds - counters.seconds
        else:
            left = ((config.steps or 0) - counters.step) / max(speed, 1e-9)
        minutes, seconds = divmod(round(max(left, 0)), 60)
        parts = [f"{counters.step:,} steps", f"{speed:,.0f}/s"]
        if self._recent:
            parts.append(f"return {np.mean(self._recent):.5g}")
        step, eval_return = self._evaluated
        if 2 * step > counters.step:  # an older one says nothing of the policy now
            parts.append(f"greedy {eval_return:.5g}")
        return "  ".join([*parts, f"{minutes}:{seconds:02} left"])
