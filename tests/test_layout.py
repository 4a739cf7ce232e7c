import json

import numpy as np
import pytest
from gymnasium import spaces

import bdq
from bdq.spec import Spec
from helpers import spec_of

BOX = spaces.Box(-1, 1, (2,))
NESTED = spaces.Dict([("z", BOX), ("a", spaces.Tuple([spaces.Discrete(3, start=5), BOX]))])


def test_values_flatten_in_the_stored_order_whatever_their_own():
    stored = json.loads(json.dumps(spec_of(NESTED, BOX).to_dict()))
    layout = Spec.from_dict(stored).observation
    assert layout.flatten({"a": (6, [3, 4]), "z": [1, 2]}).tolist() == [1, 2, 6, 3, 4]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"z": [1, 2]}, "lacks the key 'a'"),
        ({"z": [1, 2], "a": (6, [3, 4]), "b": 0}, "extra key 'b'"),
        ({"z": [1, 2, 3], "a": (6, [4])}, r"observation\['z'\] has shape \(3,\)"),
        ({"z": [1, 2], "a": (6,)}, "tuple of 2"),
        ({"z": ["1", "2"], "a": (6, [3, 4])}, "real numbers"),
        ({"z": [1j, 2], "a": (6, [3, 4])}, "real numbers"),
        ({"z": [None, 2], "a": (6, [3, 4])}, "real numbers"),
        ({"z": [[1], [2, 3]], "a": (6, [3, 4])}, "not an array"),
        ({"z": {"x": 1}, "a": (6, [3, 4])}, r"is a dict of \['x'\], but .* shape \(2,\)"),
        (np.zeros(5), "must be a dict"),
    ],
)
def test_a_misfit_is_named(value, message):
    with pytest.raises(bdq.InputError, match=message):
        spec_of(NESTED, BOX).observation.flatten(value)


def test_the_hidden_values_of_a_masked_array_are_never_used():
    layout, hidden = spec_of(BOX, BOX).observation, np.ma.array([1.0, 2.0], mask=[False, True])
    for value in (hidden, [1.0, np.ma.masked]):
        with pytest.raises(bdq.InputError, match="observation is a numpy masked array"):
            layout.flatten(value)
    for batch in (hidden[None], [np.zeros(2), hidden]):
        with pytest.raises(bdq.InputError, match="masked array"):
            layout.flatten_batch(batch)
    assert layout.flatten(np.ma.array([1.0, 2.0], mask=False)).tolist() == [1, 2]


def test_big_endian_and_strided_arrays_keep_their_values():
    layout = spec_of(BOX, BOX).observation
    expected = np.array([1.5, -2], "<f4").tobytes()
    assert layout.flatten(np.array([1.5, -2], ">f4")).tobytes() == expected
    assert layout.flatten(np.array([1.5, 0, -2, 0], "f4")[::2]).tobytes() == expected


def test_a_tuple_of_observations_is_not_taken_for_stacked_arrays():
    layout = spec_of(spaces.Tuple([spaces.Discrete(9)] * 2), BOX).observation
    assert layout.flatten_batch(((0, 1), (2, 3))).tolist() == [[0, 1], [2, 3]]
    assert layout.flatten_batch((np.array([0, 1]), np.array([2, 3]))).tolist() == [[0, 2], [1, 3]]


def test_the_contract_ignores_bins_unless_masks_refer_to_them():
    assert spec_of(BOX, BOX, bins=3).contract == spec_of(BOX, BOX, bins=5).contract
    assert spec_of(BOX, BOX, True, bins=3).contract != spec_of(BOX, BOX, True, bins=5).contract
    assert spec_of(BOX, BOX).contract != spec_of(BOX, spaces.Box(-2, 2, (2,))).contract


def test_masks_are_flat_flags_or_one_array_for_each_branch():
    spec = spec_of(BOX, spaces.MultiDiscrete([2, 3]), masked=True)
    flat = [True, False, False, True, True]
    assert spec.flatten_mask(([1, 0], [0, 1, 1])).tolist() == flat
    assert spec.flatten_mask([flat, flat], (2,)).tolist() == [flat, flat]
    for wrong in (None, [1, 0, 1], [1, 0, 0.5, 1, 1], [[1], [1, 1]]):
        with pytest.raises(bdq.InputError, match="mask"):
            spec.flatten_mask(wrong)


def test_a_later_format_is_refused():
    with pytest.raises(bdq.ModelError, match="upgrade"):
        Spec.from_dict({**spec_of(BOX, BOX).to_dict(), "format_version": 99})
