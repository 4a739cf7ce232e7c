import numpy as np
import pytest

from benchmarks.ablation import design, fit
from benchmarks.suite import QUICK_TASKS


@pytest.mark.parametrize("task", QUICK_TASKS[:3])
def test_no_part_can_be_taken_for_another_or_for_the_task(task):
    signs = np.hstack([2 * design(task, 0) - 1, np.ones((8, 1))])
    assert np.array_equal(signs.T @ signs, 8 * np.eye(7))


def test_an_effect_is_a_difference_of_means_within_tasks():
    parts, tasks = np.array([[0], [1], [0], [1]]), ["a", "a", "b", "b"]
    (effect,), (error,) = fit(parts, tasks, np.array([0.1, 0.2, 0.5, 0.8]))
    assert (effect, error) == pytest.approx((0.2, 0.1))  # the gains are 0.1 and 0.3
