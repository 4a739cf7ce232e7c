from queue import SimpleQueue

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import bdq
import bdq.serve.server.open_inference  # it must load in one process with tritonclient
from bdq.serve.process import ServerProcess
from helpers import open_channel


def inputs(**arrays):
    return [
        triton.InferInput(name, a.shape, np_to_triton_dtype(a.dtype)).set_data_from_numpy(a)
        for name, a in arrays.items()
    ]


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as opened:
        yield opened


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert [client.is_model_ready(name) for name in ("copy", "other")] == [True, False]
    assert client.get_server_metadata().name == "bdq"
    model = client.get_model_metadata("copy")
    assert model.platform == "onnx_onnxv1"
    assert [(t.name, t.datatype, t.shape) for t in [*model.inputs, *model.outputs]] == [
        ("observation", "FP32", [-1, 3]),
        ("action", "FP32", [-1, 2]),
        ("indices", "INT64", [-1, 2]),
    ]


def test_model_config(client):
    assert client.get_model_config("copy", as_json=True)["config"] == {
        "name": "copy",
        "platform": "onnx_onnxv1",
        "max_batch_size": 300,
        "input": [{"name": "observation", "data_type": "TYPE_FP32", "dims": ["3"]}],
        "output": [
            {"name": "action", "data_type": "TYPE_FP32", "dims": ["2"]},
            {"name": "indices", "data_type": "TYPE_INT64", "dims": ["2"]},
        ],
    }
    with pytest.raises(InferenceServerException, match="NOT_FOUND"):
        client.get_model_config("copy", "2")


def test_class_count_and_shared_memory_are_refused(client, observations):
    shared_output = triton.InferRequestedOutput("action")
    shared_output.set_shared_memory("region", 64)
    shared_input = triton.InferInput("observation", [1, 3], "FP32").set_shared_memory("region", 12)
    plain = inputs(observation=observations)
    for tensors, outputs, cause in [
        (plain, [triton.InferRequestedOutput("action", class_count=1)], "uses class_count"),
        (plain, [shared_output], "'action' uses shared memory"),
        ([shared_input], None, "'observation' uses shared memory"),
    ]:
        with pytest.raises(InferenceServerException, match=cause):
            client.infer("copy", tensors, outputs=outputs)


def test_unary_beside_our_own_client(client, server, local, observations):
    result = client.infer("copy", inputs(observation=observations), parameters={"unknown": 1})
    with bdq.connect(server.address, 10) as ours:
        assert np.array_equal(result.as_numpy("action"), ours.act_batch(observations))
    bins = np.float32(local.spec.bins[0])
    assert np.array_equal(bins[result.as_numpy("indices")], result.as_numpy("action"))
    assert result.get_response().parameters["digest"].string_param == local.digest
    wanted = [triton.InferRequestedOutput("indices")]
    only = client.infer("copy", inputs(observation=observations), outputs=wanted)
    assert [tensor.name for tensor in only.get_response().outputs] == ["indices"]


def test_a_reply_says_whether_a_row_was_unfamiliar(client):
    for row, unfamiliar in (([1, 1, 7], False), ([99, 1, 7], True)):
        reply = client.infer("copy", inputs(observation=np.float32([row]))).get_response()
        assert reply.parameters["unfamiliar"].bool_param == unfamiliar


@pytest.mark.parametrize("names", [["value"], ["action", "action"]])
def test_an_unknown_or_repeated_output_is_refused(client, observations, names):
    outputs = list(map(triton.InferRequestedOutput, names))
    with pytest.raises(InferenceServerException, match="each output once at most"):
        client.infer("copy", inputs(observation=observations), outputs=outputs)


def test_a_stream_reports_an_error_and_goes_on(client, local, observations):
    replies = SimpleQueue()
    client.start_stream(lambda result, error: replies.put((result, error)))
    for number, rows in enumerate([observations * np.nan, observations]):
        client.async_stream_infer("copy", inputs(observation=rows), request_id=str(number))
    assert "not finite" in str(replies.get(timeout=30)[1])
    result, _ = replies.get(timeout=30)
    assert result.get_response().id == "1"
    assert result.get_response().parameters["triton_final_response"].bool_param
    assert np.array_equal(result.as_numpy("action"), local.act_batch(observations))


def test_typed_contents(server):
    tensor = {"name": "observation", "datatype": "FP32", "shape": [1, 3]}
    request = service_pb2.ModelInferRequest(
        model_name="copy", inputs=[{**tensor, "contents": {"fp32_contents": [1, -1, 7]}}]
    )
    with open_channel(server.address) as channel:
        reply = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
    assert np.frombuffer(reply.raw_output_contents[0], "<f4").tolist() == [1, -1]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"observation": np.zeros((3, 1), "f4")}, "shape"),
        ({"observation": np.zeros((1, 3), "i4")}, "must be FP32"),
        ({"observation": np.zeros((0, 3), "f4")}, "shape"),
        ({"observation": np.zeros((301, 3), "f4")}, "RESOURCE_EXHAUSTED"),
        ({"input": np.zeros((1, 3), "f4")}, "inputs must be"),
        ({"observation": np.zeros((1, 3), "f4"), "state": np.zeros((1, 2), "f4")}, "has no state"),
    ],
)
def test_a_wrong_tensor_is_refused(client, arrays, cause):
    with pytest.raises(InferenceServerException, match=cause):
        client.infer("copy", inputs(**arrays))


def test_masks(masked_file):
    mask = np.array([[0, 1, 0, 0, 1, 0, 0, 0, 0]], bool)
    with (
        ServerProcess(masked_file) as server,
        triton.InferenceServerClient(server.address) as client,
    ):
        result = client.infer("masked", inputs(mask=mask, observation=np.zeros((1, 2), "f4")))
    assert result.as_numpy("action").tolist() == [[2, -1]]
