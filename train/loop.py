"""The one training loop: train for a round, then evaluate, report and save as each is due."""

import math
from collections.abc import Callable
from time import monotonic

from bdq.errors import ModelError, TrainingError

from .checkpoint.run_dir import Run
from .learner import Learner
from .reporting.report import Reporter
from .sources.base import Feed

SAVE_SECONDS = 10.0  # at least, between checkpoints
SAVE_COST = 0.02  # at most, as a share of the run
EVALUATION_COST = 0.05  # at most, as a share of the steps
FEWEST_STEPS_BETWEEN_EVALUATIONS = 5_000


class Loop:
    def __init__(self, run: Run, learner: Learner, feed: Feed, reporter: Reporter) -> None:
        self._run, self._learner, self._feed, self._reporter = run, learner, feed, reporter
        self._best = -math.inf
        if run.best_file.exists():  # it may be newer than the checkpoint that we resume from
            self._best = run.spec("best").provenance["eval_return"]

    def train(self, should_stop: Callable[[Learner], bool]) -> None:
        learner, counters = self._learner, self._learner.counters
        began = monotonic() - counters.seconds
        save_at = monotonic() + SAVE_SECONDS
        while True:
            self._reporter.add(*self._feed.train_round())
            counters.seconds = monotonic() - began
            finished = learner.progress >= 1
            due = counters.updates and counters.step >= counters.next_evaluation
            scores = self._score() if finished or due else {}
            final = should_stop(learner) or finished
            self._reporter.report(scores, final)
            if final or monotonic() >= save_at:
                start = monotonic()
                self._save(lambda: learner.save(self._run.latest_file))
                save_at = start + max(SAVE_SECONDS, (monotonic() - start) / SAVE_COST)
            if final:
                return

    def _score(self) -> dict[str, float]:
        if not self._feed.evaluate:
            return {}
        counters = self._learner.counters
        result = self._feed.evaluate()
        counters.next_evaluation = counters.step + max(
            round(sum(result.lengths) / EVALUATION_COST),
            counters.step // 20,
            FEWEST_STEPS_BETWEEN_EVALUATIONS,
        )
        if result.mean_return >= self._best:
            self._best = result.mean_return
            self._save(lambda: self._learner.snapshot(self._best).save(self._run.best_file))
        return {"eval_return": result.mean_return, "eval_jump": result.mean_jump}

    def _save(self, write: Callable[[], None]) -> None:
        try:
            write()
        except ModelError as error:
            raise TrainingError(
                f"stopped at step {self._learner.counters.step:,}: {error}"
            ) from None
