"""Which server's lane the client takes, and which replies are too late."""

import os
from pathlib import Path
from time import monotonic

import pytest

import bdq
from bdq.serve.client import sockets
from bdq.serve.client.lane import Lane
from bdq.serve.process import ServerProcess

UP = [1, 1, 7]


def on_lane(policy):
    return policy._transport._lane is not None


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_another_servers_lane_beside_a_link_is_not_taken(
    unix_server, contrary_file, socket_address, link
):
    """Both servers' sockets are named `s`, and the link to one lies beside the other."""
    beside = Path(socket_address.removeprefix("unix:")).with_name("current")
    link(unix_server.address.removeprefix("unix:"), beside)
    with (
        ServerProcess(contrary_file, listen=socket_address),
        bdq.connect(f"unix:{beside}", 10) as policy,
    ):
        assert policy.act(UP).tolist() == [1, 1]
        assert on_lane(policy) == (link is os.symlink)  # a symlink leads to the right lane


def test_a_restarted_servers_lane_is_taken_again(copy_file, contrary_file, socket_address):
    with ServerProcess(copy_file, listen=socket_address):
        policy = bdq.connect(socket_address, 10)
    with policy, ServerProcess(contrary_file, listen=socket_address):
        assert policy.act(UP).tolist() == [-1, -1]
        assert on_lane(policy)


def test_a_reply_that_is_read_after_the_deadline_is_a_miss(unix_server, monkeypatch):
    exchange = Lane.exchange

    def frozen_after_reading(*arguments):
        reply = exchange(*arguments)
        monkeypatch.setattr(sockets, "monotonic", lambda: monotonic() + 60)
        return reply

    with bdq.connect(unix_server.address, 10) as policy:
        monkeypatch.setattr(Lane, "exchange", frozen_after_reading)
        with pytest.raises(bdq.DeadlineError):
            policy.act(UP)
