"""A step's request as bytes, with one copy of its observations.

Serialised messages that are joined parse as one message with the fields of all. So what does not
change between steps is serialised once, and the arrays are appended as they are. protobuf would
copy them four times, which is most of the cost of a large batch.
"""

from functools import lru_cache

import numpy as np

from bdq.actor import Feedback
from bdq.protos.policy_pb2 import ActRequest

LENGTH_DELIMITED = 2  # protobuf's wire type for bytes and packed numbers
OBSERVATION, MASK = ActRequest.RAW_OBSERVATION_FIELD_NUMBER, ActRequest.RAW_MASK_FIELD_NUMBER
STATE, REWARD = ActRequest.RAW_STATE_FIELD_NUMBER, ActRequest.REWARD_FIELD_NUMBER
TERMINATED = ActRequest.TERMINATED_FIELD_NUMBER


def encode_request(
    header: bytes,
    sequence: int,
    observations: np.ndarray,
    masks: np.ndarray | None = None,
    state: np.ndarray | None = None,
    feedback: Feedback | None = None,
) -> bytes:
    """Serialise an ActRequest. `header` is a serialised one that has its other fields."""
    request = ActRequest()  # to set a field is quicker than to pass it
    request.sequence = sequence
    rows = np.ascontiguousarray(observations).data
    parts: list[bytes | memoryview] = [header, request.SerializeToString()]
    parts += _prefix(OBSERVATION, rows.nbytes), rows
    if masks is not None:
        parts += _prefix(MASK, masks.nbytes), masks.tobytes()
    if state is not None:
        parts += _prefix(STATE, state.nbytes), state.tobytes()
    if feedback:
        for field, values in zip((REWARD, TERMINATED), feedback, strict=True):
            if values is not None:
                parts += _prefix(field, values.nbytes), values.tobytes()
    return b"".join(parts)


@lru_cache
def _prefix(field: int, size: int) -> bytes:
    return _varint(field << 3 | LENGTH_DELIMITED) + _varint(size)


def _varint(number: int) -> bytes:
    """Seven bits to a byte, lowest first. The top bit says that another byte follows."""
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number // 128)
