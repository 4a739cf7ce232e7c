"""Telling the server which steps follow one another, so that a recording holds true episodes."""

import secrets
from threading import get_ident
from typing import Any

import numpy as np

from bdq.actor import row_indices
from bdq.protos.policy_pb2 import ActRequest


class EpisodeTracker:
    """A step continues the one before if that got its action, in the same thread and batch size.

    Another thread's step, or a batch of another size, may be another robot's.
    """

    def __init__(self, common: ActRequest) -> None:
        """`common` has the fields that are the same in every request."""
        client = ActRequest(client=secrets.token_hex(8))
        self._common = common.SerializeToString() + client.SerializeToString()
        self._starting = True
        self._restarted: list[int] = []
        self._rows = 0
        self._continuing = b""  # the header of most steps
        self._answered: tuple[int, int] | None = None  # the last step's sequence and thread

    def reset(self, rows: Any) -> None:
        if rows is None:
            self._starting = True
        elif self._rows:
            self._restarted += row_indices(rows, self._rows).tolist()

    def header(self, sequence: int, rows: int) -> bytes:
        """The fields of a step's ActRequest, apart from its sequence and its arrays."""
        follows = self._answered == (sequence - 1, get_ident()) and not self._starting
        if rows != self._rows:
            self._rows, self._restarted, follows = rows, [], False
            self._continuing = self._encode(continues=[True] * rows)
        if follows and not self._restarted:
            return self._continuing
        continues = np.full(rows, follows)
        continues[self._restarted] = False
        starting, self._starting, self._restarted = self._starting, False, []
        return self._encode(continues=continues.tolist(), episode_start=starting)

    def answered(self, sequence: int) -> None:
        self._answered = sequence, get_ident()

    def missed(self) -> None:
        self._answered = None

    def _encode(self, **fields: Any) -> bytes:
        return self._common + ActRequest(batch=self._rows, **fields).SerializeToString()
