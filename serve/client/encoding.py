"""A step's request as bytes, with one copy of its observations."""

import numpy as np

from bdq.protos.policy_pb2 import ActRequest

LENGTH_DELIMITED = 2  # protobuf's wire type for bytes
OBSERVATION_KEY = bytes([ActRequest.RAW_OBSERVATION_FIELD_NUMBER << 3 | LENGTH_DELIMITED])


def encode_request(
    sequence: int, model: str, contract: str, observations: np.ndarray, masks: np.ndarray | None
) -> bytes:
    """Serialise an ActRequest.

    protobuf would copy the observations four times, which is most of the cost of a large batch. A
    message's fields may come in any order, so that field is appended here.
    """
    request = ActRequest()  # to set its fields is quicker than to pass them
    request.sequence, request.batch = sequence, len(observations)
    request.model, request.contract = model, contract
    if masks is not None:
        request.raw_mask = masks.tobytes()
    rows = np.ascontiguousarray(observations).data
    return b"".join((request.SerializeToString(), OBSERVATION_KEY, _varint(rows.nbytes), rows))


def _varint(number: int) -> bytes:
    """Seven bits to a byte, lowest first. The top bit says that another byte follows."""
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number // 128)
