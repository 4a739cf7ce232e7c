"""A policy's actions on a log's observations, and their distance from the logged ones."""

import numpy as np

from bdq.actor import Actor
from bdq.spec import Spec

from .log import Log

BATCH = 256  # rows in a request, well within a server's default limit


def actions_on(actor: Actor, log: Log, rows: np.ndarray) -> np.ndarray:
    """`[rows, N]`. A policy with state gets the state that the logged actions led to."""
    actions = []
    for batch in np.split(rows, range(BATCH, len(rows), BATCH)):
        actor.reset()  # a server that records must not take these for the steps of an episode
        if log.states is not None:
            actor.state = log.states[batch]
        masks = log.masks[batch] if log.spec.masked else None
        actions.append(actor.act_rows(log.public[batch], masks))
    actor.reset()
    return np.concatenate(actions)


def categorical(spec: Spec) -> np.ndarray:
    """`[N]`: the branches whose values are names, with no distance between them."""
    fields = spec.action.fields
    return np.repeat([field.kind != "box" for field in fields], [field.size for field in fields])


def action_error(spec: Spec, actions: np.ndarray, logged: np.ndarray) -> float:
    """The mean of |action - logged| / range. Another category counts as the whole range."""
    low, high = spec.action_bounds
    shares = np.abs(actions - logged) / np.where(high > low, high - low, 1)
    return float(np.where(categorical(spec), shares > 0, shares).mean())
