"""Values that change as a run goes on."""


def linear_schedule(ends: tuple[float, float], progress: float) -> float:
    """start + (end - start) * progress, which stays at the end once progress passes 1."""
    return ends[0] + (ends[1] - ends[0]) * min(progress, 1.0)
