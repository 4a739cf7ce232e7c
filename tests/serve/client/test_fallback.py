import numpy as np
import pytest
from gymnasium import spaces

import bdq
from bdq.serve.client.fallback import Fallback
from bdq.serve.process import ServerProcess
from helpers import spec_of

BOX = spaces.Box(-1, 1, (1,))
MISS = bdq.DeadlineError("no action")


def test_a_miss_is_raised_while_the_mask_forbids_the_fallback(masked_file):
    with ServerProcess(masked_file) as server:
        policy = bdq.connect(server.address, 0.02, fallback=(2, [0]))
    with policy:
        with pytest.raises(bdq.DeadlineError, match=r"forbids the fallback's action\[0\] = 2"):
            policy.act([0, 0], mask=[1, 0, 1, 1, 1, 1, 1, 1, 1])
        assert (policy.misses, policy.last.fallback) == (1, False)
        assert policy.act([0, 0], mask=([0, 1, 0, 0], [0, 0, 1, 0, 0])) == (2, [0])


@pytest.mark.parametrize(
    ("value", "mask", "allowed"),
    [
        (0, [0, 1, 0], True),
        (0, [1, 0, 1], False),
        (0.2, [0, 1, 0], True),
        (0.8, [1, 1, 0], False),
        (0.5, [0, 1, 0], False),
        (0.5, [0, 1, 1], True),
    ],
)
def test_a_value_between_bins_needs_its_nearest_bins(value, mask, allowed):
    fallback = Fallback(lambda _: [value], spec_of(BOX, BOX, masked=True, bins=3))
    if allowed:
        assert fallback.action([0], mask, MISS) == [value]
    else:
        with pytest.raises(bdq.DeadlineError, match="no action, and the mask forbids"):
            fallback.action([0], mask, MISS)


@pytest.mark.parametrize(
    ("space", "action"),
    [(BOX, [2]), (BOX, np.ma.array([0.0], mask=True)), (spaces.Discrete(3), 0.5)],
)
def test_what_a_function_returns_is_checked_too(space, action):
    with pytest.raises(bdq.ConfigError, match="the fallback does not fit"):
        Fallback(lambda _: action, spec_of(BOX, space)).action([0], None, MISS)
