"""Signal handlers, run at each point of a step at which Python could run one."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import bdq

UP, DOWN = [1, 1, 7], [-1, -1, 7]


def act_with_handler(policy, point, handler):
    """Run `handler` at the given entry to a function or return from C. Returns whether it ran."""
    points, ran = itertools.count(), []

    def profile(frame, event, _):
        # Polling would add any number of points, and they are all alike.
        counts = event in ("call", "c_return") and frame.f_code.co_name != "receive"
        if counts and next(points) == point:
            ran.append(True)
            handler()

    try:
        sys.setprofile(profile)
        action = policy.act(UP)
        sys.setprofile(None)
        assert action.tolist() == [1, 1]
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return bool(ran)


def ctrl_c():
    raise KeyboardInterrupt


@pytest.mark.parametrize("lane", [True, False])
def test_the_client_works_after_ctrl_c_anywhere_in_a_step(unix_server, lane):
    with bdq.connect(unix_server.address, 10, lane=lane) as policy, ThreadPoolExecutor(1) as other:
        for point in itertools.count():
            if not act_with_handler(policy, point, ctrl_c):
                break
            assert other.submit(policy.act, DOWN).result().tolist() == [-1, -1], point
        assert point > 30
        assert policy.misses == 0


def test_a_handler_can_close_the_client_anywhere_in_a_step(unix_server):
    for point in itertools.count():
        policy = bdq.connect(unix_server.address, 10)
        with suppress(bdq.Error):  # it was closed before the step began
            if not act_with_handler(policy, point, policy.close):
                break
        with pytest.raises(bdq.Error, match="closed"):
            policy.act(UP)
        assert policy.misses == 0
    policy.close()
    assert point > 30


def test_a_step_inside_a_step_never_takes_the_others_reply(unix_server):
    def step():
        assert policy.act(DOWN).tolist() == ([0, 0] if policy.last.fallback else [-1, -1])

    with bdq.connect(unix_server.address, 10, fallback=[0, 0]) as policy:
        point = 0
        while act_with_handler(policy, point, step):
            point += 1
        assert 0 < policy.misses < point
