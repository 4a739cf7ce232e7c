"""Whether a policy's actions are ones that the logged controller would be likely to take.

A policy that blurs the log's habits, as one fitted by least squares does, acts between them. Fitted
Q evaluation takes that for less noise and credits it, although the log never shows where it leads.
"""

import numpy as np
import torch
from torch import Tensor

from bdq.train.agents.returns import imitation_loss
from bdq.train.agents.supervised import minimise
from bdq.train.config import Config
from bdq.train.config.presets import IMITATION
from bdq.train.networks.imitation import Interpolated

from .actions import categorical
from .bins import with_logged_bins
from .log import Log

MOST_JUDGED = 10_000  # steps


def relative_likelihood(
    log: Log,
    features: Tensor,
    actions: np.ndarray,
    halves: tuple[np.ndarray, np.ndarray],
    rng: np.random.Generator,
) -> float:
    """The geometric mean, over steps and Box values, of p(the policy's action) / p(the logged one).

    p is a clone of the log's first half, and the steps are of its second. `features` and `actions`
    have the log's rows. Nothing lies between two categories, so those are left out.
    """
    if not (box := ~categorical(log.spec)).any():
        return 1.0
    actions = np.where(box, actions, log.actions)
    (fitted, judged), config = halves, Config.parse(IMITATION)
    constants = with_logged_bins(config, log.spec.action, log.actions[log.acted])
    config = config.model_copy(update={"constants": constants})
    clone = Interpolated(tuple(features.shape[1:]), log.spec, config)

    def surprise(rows: np.ndarray, taken: np.ndarray) -> Tensor:
        logits = clone.bins.allowed_only(clone(features[rows]), None)
        return imitation_loss(logits, clone.bins.two_hot(torch.from_numpy(taken[rows]))).mean()

    minimise(clone, lambda places: surprise(fitted[places], log.actions), len(fitted), rng)
    judged = rng.permutation(judged)[:MOST_JUDGED]
    with torch.no_grad():
        excess = (surprise(judged, actions) - surprise(judged, log.actions)).item()
    return float(np.exp(-excess / box.mean()))
