"""Choosing the best policy of a run, so that a lucky score does not decide it.

The best so far was chosen for its score, so that score is too high. It therefore never counts
against a later policy: the best plays that policy's episodes itself, and must win on those.
"""

from collections.abc import Callable

import numpy as np

from .checkpoint.run_dir import Run
from .evaluate import Evaluation
from .learner import Learner
from .networks.policy import TorchActor

FINAL_MATCHES = 3  # at most, where a run ends and the result is close
Play = Callable[[TorchActor, int], Evaluation | None]  # the int names a set of fresh episodes


def challenge(run: Run, learner: Learner, play: Play, final: bool) -> Evaluation | None:
    """Evaluate the learner's policy, and save it as the best unless the earlier one beats it.

    Returns its evaluation, or None if time ran out before it had one.
    """
    latest = TorchActor(learner.policy, learner.spec)
    if (evaluation := play(latest, 0)) is None:
        return None
    wins: bool | None = True
    if run.best_file.exists():
        best = run.snapshot_of(run.best_file)
        if evaluation.mean_return < best.spec.provenance["eval_return"]:
            wins = _wins_rematch(latest, evaluation, best.actor(), play, final)
    if wins:
        run.save(learner.snapshot(evaluation.mean_return).save, run.best_file)
    if wins is not None:
        learner.counters.compared_step = learner.counters.step
    return evaluation


def _wins_rematch(
    latest: TorchActor, first: Evaluation, best: TorchActor, play: Play, final: bool
) -> bool | None:
    """Whether `latest` does as well as `best` on the same episodes. None if time ran out first."""
    leads: list[float] = []  # of the best, in each episode
    for match in range(FINAL_MATCHES if final else 1):
        ours = play(latest, match) if match else first
        if ours is None or (theirs := play(best, match)) is None:
            break
        leads += np.subtract(theirs.returns, ours.returns).tolist()
        if abs(np.mean(leads)) >= 2 * _standard_error(leads):
            break
    if not leads:
        return None
    # A close match goes to the best in mid-run, when it will be tested again, and at the end to
    # the policy that has trained for longer.
    return bool(np.mean(leads) <= (_standard_error(leads) if final else 0))


def _standard_error(values: list[float]) -> float:
    return float(np.std(values, ddof=1) / np.sqrt(len(values))) if values[1:] else 0.0
