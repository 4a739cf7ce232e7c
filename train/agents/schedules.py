"""Values that change as a run goes on."""

EXPLORING_SHARE = 0.6  # of the budget


def linear_schedule(ends: tuple[float, float], progress: float) -> float:
    """start + (end - start) * progress, which stays at the end once progress passes 1."""
    return ends[0] + (ends[1] - ends[0]) * min(progress, 1.0)


def fading(progress: float) -> float:
    """1 falling to 0, for an aid to exploration. The rest of the run learns the task as it is."""
    return linear_schedule((1.0, 0.0), progress / EXPLORING_SHARE)
