import numpy as np
import pytest

from bdq.actor import Feedback
from bdq.protos.policy_pb2 import ActRequest
from bdq.serve.client.encoding import encode_request


@pytest.mark.parametrize("size", [1, 127, 128, 129, 2**14 - 1, 2**14, 2**21 + 1])
def test_protobuf_reads_back_what_was_encoded(size):
    rows = np.random.default_rng(0).integers(256, size=(1, 2 * size), dtype=np.uint8)[:, ::2]
    masks = np.array([[True, False]])
    header = ActRequest(model="é", contract="c", batch=1).SerializeToString()
    feedback = Feedback(np.array(0.1), np.array(True))
    message = encode_request(header, 9, rows, masks, np.float32([[1, 2]]), feedback)
    assert ActRequest.FromString(message) == ActRequest(
        sequence=9,
        model="é",
        contract="c",
        batch=1,
        raw_observation=rows.tobytes(),
        raw_mask=b"\1\0",
        raw_state=np.float32([1, 2]).tobytes(),
        reward=[0.1],
        terminated=[True],
    )


def test_a_transposed_batch_is_sent_row_after_row():
    rows = np.arange(6, dtype="<f4").reshape(3, 2).T
    request = ActRequest.FromString(encode_request(b"", 1, rows))
    assert np.frombuffer(request.raw_observation, "<f4").tolist() == [0, 2, 4, 1, 3, 5]
