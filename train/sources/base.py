"""What a run asks of its source of experience, whether that is a simulator or a log."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

from bdq.spec import Spec
from bdq.train.config import Traits
from bdq.train.evaluate import Evaluation
from bdq.train.learner import Learner
from bdq.train.means import Means
from bdq.train.networks.policy import TorchActor
from bdq.train.replay.hindsight import Goals


class Round(NamedTuple):
    """What one round of training has to report."""

    figures: Means
    episode_returns: list[float]  # of the episodes that ended in it
    restarts: int = 0  # of workers, since the source was opened


class Cost(NamedTuple):
    """Of one evaluation."""

    steps: int  # that training could take in its time
    seconds: float


class Feed(NamedTuple):
    """A source that is open for one learner."""

    # Adds any new experience, runs the updates that it earns, and advances the learner's step.
    # It ends early once the function that it is given returns true.
    train_round: Callable[[Callable[[], bool]], Round]
    # Plays an actor on a numbered set of episodes that is new at each step of the run.
    evaluate: Callable[[TorchActor, int, Callable[[], bool]], Evaluation] | None = None
    # For a slow simulator, where even the first evaluation must be planned for.
    evaluation_cost: Callable[[], Cost] | None = None


class Source(ABC):
    """Making one examines the task. The run's defaults and its learner follow from the result."""

    spec: Spec
    traits: Traits
    goals: Goals | None = None

    @abstractmethod
    def open(self, learner: Learner) -> AbstractContextManager[Feed]:
        """Get ready to feed `learner`, which is new or restored from a checkpoint."""
