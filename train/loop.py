"""The one training loop: train for a round, then evaluate, report and save as each is due."""

import math
from collections.abc import Callable
from time import monotonic

from bdq.errors import SimulatorError

from .checkpoint.run_dir import Run
from .evaluate import Evaluation
from .learner import Learner
from .networks.policy import TorchActor
from .reporting.report import Reporter
from .selection import challenge
from .sources.base import Feed

SAVE_SECONDS = 10.0  # at least, between checkpoints
SAVE_COST = 0.02  # at most, as a share of the run
EVALUATION_COST = 0.05  # at most, as a share of the steps
FEWEST_STEPS_BETWEEN_EVALUATIONS = 5_000
# Shares of a time budget: the most for one evaluation, and how far the last may run past the end.
LONGEST_EVALUATION = 0.2
OVERRUN = 0.05
SECONDS_AFTER_A_SIGNAL = 2.0  # for the last evaluation


class Loop:
    def __init__(
        self,
        run: Run,
        learner: Learner,
        feed: Feed,
        reporter: Reporter,
        signalled_at: Callable[[], float],  # when Ctrl-C or SIGTERM came, or infinity
    ) -> None:
        self._run, self._learner, self._feed, self._reporter = run, learner, feed, reporter
        self._signalled_at = signalled_at
        self._began = monotonic() - learner.counters.seconds

    def train(self, callback: Callable[[Learner], bool | None] | None) -> None:
        """`callback` is called after each round, and can stop the run."""
        save_at, final = monotonic() + SAVE_SECONDS, False
        while not final:
            try:
                final = self._round(callback)
            except SimulatorError:
                self._save()  # what it has learned so far is sound
                raise
            if final or monotonic() >= save_at:
                start = monotonic()
                self._save()
                save_at = start + max(SAVE_SECONDS, (monotonic() - start) / SAVE_COST)

    def _round(self, callback: Callable[[Learner], bool | None] | None) -> bool:
        """Returns whether it was the last."""
        learner, counters = self._learner, self._learner.counters
        self._reporter.add(*self._feed.train_round(self._interrupted))
        spent = self._interrupted() or learner.progress >= 1
        final = bool(callback and callback(learner)) or spent
        if self._signalled_at() < math.inf:
            self._save()  # a second signal may not wait for the evaluation
        scores = self._evaluate(final) if self._evaluation_is_due(final) else {}
        counters.seconds = monotonic() - self._began
        self._reporter.report(scores, final)
        return final

    def _interrupted(self) -> bool:
        """Whether a round should end at once: on a signal, or at the end of a time budget."""
        learner = self._learner
        learner.counters.seconds = monotonic() - self._began
        out_of_time = bool(learner.config.seconds) and learner.progress >= 1
        return out_of_time or self._signalled_at() < math.inf

    def _evaluation_is_due(self, final: bool) -> bool:
        counters, budget = self._learner.counters, self._learner.config.seconds or math.inf
        if self._feed.evaluation_cost and not counters.next_evaluation:
            cost = self._feed.evaluation_cost()
            # A slow simulator's first evaluation waits until it has been earned, or for the end.
            affordable = cost.seconds <= LONGEST_EVALUATION / 2 * budget
            counters.evaluation_seconds = cost.seconds * affordable
            return affordable and (final or counters.step >= cost.steps / EVALUATION_COST)
        return final or (counters.updates > 0 and counters.step >= counters.next_evaluation)

    def _evaluate(self, final: bool) -> dict[str, float]:
        if not (evaluate := self._feed.evaluate):
            return {}
        counters, budget = self._learner.counters, self._learner.config.seconds or math.inf
        start, steps = monotonic(), 0
        deadline = self._began + (1 + OVERRUN) * budget
        if not final:
            deadline = min(deadline, start + LONGEST_EVALUATION * budget)

        def out_of_time() -> bool:
            grace = SECONDS_AFTER_A_SIGNAL if final else 0
            return monotonic() >= min(deadline, self._signalled_at() + grace)

        def play(actor: TorchActor, match: int) -> Evaluation | None:
            nonlocal steps
            result = evaluate(actor, match, out_of_time)
            steps += result.steps
            return result if result.complete else None

        evaluation = challenge(self._run, self._learner, play, final)
        counters.next_evaluation = counters.step + max(
            round(steps / EVALUATION_COST), counters.step // 20, FEWEST_STEPS_BETWEEN_EVALUATIONS
        )
        if evaluation is None:
            return {}
        if not final:
            counters.evaluation_seconds = monotonic() - start
        return {"eval_return": evaluation.mean_return, "eval_jump": evaluation.mean_jump}

    def _save(self) -> None:
        self._run.save(self._learner.save, self._run.latest_file)
