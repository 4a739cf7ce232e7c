import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import bdq
from helpers import spec_of
from toys import UNIT

BOUNDS = st.floats(-1e6, 1e6)


def bins(space, **settings):
    return spec_of(UNIT, space, **settings).bins


@given(BOUNDS, BOUNDS, st.integers(2, 257), st.sampled_from([1, 1.5]))
def test_the_ends_of_a_table_are_exactly_the_bounds(a, b, count, power):
    low, high = np.float32(min(a, b)), np.float32(max(a, b))
    (table,) = bins(spaces.Box(low, high, (1,)), bins=count, bin_power=power)
    assert (table[0], table[-1]) == (low, high)
    assert np.all(np.diff(table) > 0)


@given(BOUNDS, BOUNDS)
def test_float64_actions_stay_inside_bounds_that_float32_cannot_hold(a, b):
    space = spaces.Box(min(a, b), max(a, b), (1,), np.float64)
    try:
        spec = spec_of(UNIT, space)
    except bdq.ConfigError:  # its bins would all round to a few numbers
        assert abs(a - b) < 2e-6 * abs(min(a, b))
        return
    assert all(space.contains(spec.action.unflatten(np.float32([x]))) for x in spec.bins[0])


def test_bins_lie_closer_near_zero():
    assert bins(spaces.Box(-8, 8, (1,)), bins=5, bin_power=3) == ((-8, -1, 0, 1, 8),)


def test_integer_and_fixed_dimensions_get_no_duplicates():
    assert bins(spaces.Box(0, 2, (1,), np.int64), bins=9) == ((0, 1, 2),)
    assert bins(spaces.Box(0, 100, (1,), np.uint8), bins=3, bin_power=1) == ((0, 50, 100),)
    assert bins(spaces.Box(2, 2, (1,))) == ((2,),)


def test_each_dimension_can_have_its_own_count():
    space = spaces.Tuple([UNIT, spaces.MultiDiscrete([2], start=[-7])])
    assert bins(space, bins=[2, 3]) == ((-1, 1), (-1, 0, 1), (-7, -6))
    with pytest.raises(bdq.ConfigError, match=r"3 counts.*2 Box values"):
        bins(space, bins=[2, 3, 4])


@pytest.mark.parametrize("huge", [np.inf, np.finfo(np.float32).max])
def test_an_unbounded_dimension_is_named_with_the_setting_that_bounds_it(huge):
    space = spaces.Dict(arm=spaces.Box(np.float32([0, 0]), np.float32([1, huge])))
    with pytest.raises(bdq.ConfigError, match=r"action\['arm'\]\[1\] is unbounded.*action_bounds"):
        bins(space)
    assert bins(space, bins=2, action_bounds=(-3, 3)) == ((0, 1), (0, 3))


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Text(5), "Text space.*FilterObservation"),
        (spaces.Discrete(2, start=2**24), "float32 is not exact"),
        (spaces.Discrete(10**6), "choices"),
        (spaces.Dict(), "empty"),
        (spaces.Box(1e9, 1e9 + 1, (1,), np.float64), "subtract 1000000000"),
    ],
)
def test_spaces_that_cannot_be_served_are_refused(space, message):
    with pytest.raises(bdq.ConfigError, match=message):
        bins(space)


def test_by_default_only_a_range_around_zero_has_its_bins_crowd_there():
    assert bins(spaces.Box(-8, 8, (1,)), bins=5)[0] == pytest.approx([-8, -(8**0.5), 0, 8**0.5, 8])
    assert bins(spaces.Box(0, 10, (1,)), bins=5) == ((0, 2.5, 5, 7.5, 10),)
    assert bins(spaces.Box(-2, 10, (1,)), bins=5) == ((-2, 0, 4, 7, 10),)
    assert bins(spaces.Box(0, 16, (1,)), bins=5, bin_power=2) == ((0, 1, 4, 9, 16),)
