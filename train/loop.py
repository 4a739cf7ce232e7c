"""The one loop: take experience, run the updates that are due, evaluate, report and save."""

import math
from collections.abc import Callable
from time import monotonic

from bdq.errors import ModelError, TrainingError

from .checkpoint.run_dir import Run
from .config.settings import UPDATES_PER_ROUND
from .evaluate import Evaluation
from .learner import Learner
from .reporting.report import Reporter
from .sources.collect import Order, Source

SAVE_SECONDS = 10.0  # at least, between checkpoints
SAVE_COST = 0.02  # at most, as a share of the run
EVALUATION_COST = 0.05  # at most, as a share of the steps
FEWEST_STEPS_BETWEEN_EVALUATIONS = 5_000


class Loop:
    def __init__(
        self,
        run: Run,
        learner: Learner,
        source: Source | None,  # None for logged data
        evaluate: Callable[[], Evaluation] | None,
        reporter: Reporter,
    ) -> None:
        self._run, self._learner, self._source = run, learner, source
        self._evaluate, self._reporter = evaluate, reporter
        self._best = -math.inf
        if run.best_file.exists():  # it may be newer than the checkpoint that we resume from
            self._best = run.spec("best").provenance["eval_return"]

    def train(self, should_stop: Callable[[Learner], bool]) -> None:
        learner, counters = self._learner, self._learner.counters
        began = monotonic() - counters.seconds
        save_at = monotonic() + SAVE_SECONDS
        while True:
            loss = self._round(self._source) if self._source else self._round_on_logs()
            counters.seconds = monotonic() - began
            finished = learner.progress >= 1
            due = counters.updates and counters.step >= counters.next_evaluation
            scores = self._score() if finished or due else {}
            final = should_stop(learner) or finished
            self._reporter.report(loss, scores, final)
            if final or monotonic() >= save_at:
                start = monotonic()
                self._save(lambda: learner.save(self._run.latest_file))
                save_at = start + max(SAVE_SECONDS, (monotonic() - start) / SAVE_COST)
            if final:
                return

    def _round(self, source: Source) -> float | None:
        learner, config, step = self._learner, self._learner.config, self._learner.counters.step
        assert config.rollout
        left = config.steps - step if config.steps else math.inf
        length = int(min(config.rollout, (left + config.envs - 1) / config.envs))
        seed = int(learner.rng.integers(2**63))
        warming_up = step < config.warmup and not config.init
        order = Order(length, step, learner.progress, warming_up, seed)
        if learner.agent.on_policy:  # its next steps must come from the policy that it learns now
            loss = learner.learn()
            source.start(order)
        else:
            source.start(order)
            loss = learner.learn()
        rollout = source.finish()
        if left < rollout.real.size:  # so that a step budget is met exactly
            within = rollout.real.cumsum().reshape(rollout.real.shape) <= left
            rollout = rollout._replace(real=rollout.real & within)
        learner.absorb(rollout)
        self._reporter.note_episodes(rollout)
        return loss

    def _round_on_logs(self) -> float | None:
        counters = self._learner.counters
        counters.step += UPDATES_PER_ROUND
        counters.step = min(counters.step, self._learner.config.steps or counters.step)
        return self._learner.learn()

    def _score(self) -> dict[str, float]:
        if not self._evaluate:
            return {}
        counters = self._learner.counters
        result = self._evaluate()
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
