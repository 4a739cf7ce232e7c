"""The server as a client in any language sees it."""

import json

import grpc
import numpy as np
import pytest
from grpc import StatusCode
from grpc_reflection.v1alpha import reflection_pb2
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import bdq
from bdq.protos.policy_pb2 import ActRequest, SpecRequest
from bdq.protos.policy_pb2_grpc import PolicyStub
from bdq.serve.process import ServerProcess
from helpers import open_channel

GOOD = [1, -1, 7]
REFUSED = [
    ({}, StatusCode.INVALID_ARGUMENT, "0 values, expected 1 x 3"),
    ({"observation": GOOD * 2}, StatusCode.INVALID_ARGUMENT, "6 values, expected 1 x 3"),
    ({"observation": [1, np.nan, 7]}, StatusCode.INVALID_ARGUMENT, "observation[1] is not finite"),
    ({"raw_observation": bytes(13)}, StatusCode.INVALID_ARGUMENT, "13 bytes"),
    ({"observation": GOOD, "raw_observation": bytes(12)}, StatusCode.INVALID_ARGUMENT, "both"),
    ({"observation": GOOD, "mask": [True]}, StatusCode.INVALID_ARGUMENT, "without action masks"),
    ({"observation": GOOD * 301, "batch": 301}, StatusCode.RESOURCE_EXHAUSTED, "limit of 300"),
    ({"observation": GOOD, "model": "x\n" * 9999}, StatusCode.NOT_FOUND, "has ['copy']"),
    ({"observation": GOOD, "contract": "other"}, StatusCode.FAILED_PRECONDITION, "changed"),
]


@pytest.fixture
def channel(server):
    with open_channel(server.address) as opened:
        yield opened


@pytest.mark.parametrize("rows", [1, 33, 300])
def test_numbers_and_raw_bytes_give_the_local_actions(channel, local, observations, rows):
    stub, expected = PolicyStub(channel), local.act_batch(observations[:rows])
    typed = stub.Act(ActRequest(observation=observations[:rows].ravel(), batch=rows, sequence=9))
    raw = stub.Act(ActRequest(raw_observation=observations[:rows].tobytes(), batch=rows))
    assert typed.action == expected.ravel().tolist()
    assert raw.raw_action == expected.tobytes()
    assert (typed.sequence, typed.digest, typed.unfamiliar) == (9, local.digest, [])


@pytest.mark.parametrize(("fields", "code", "cause"), REFUSED)
def test_a_bad_request_gets_its_status_and_cause(channel, fields, code, cause):
    with pytest.raises(grpc.RpcError) as refusal:
        PolicyStub(channel).Act(ActRequest(**fields))
    assert refusal.value.code() == code
    assert cause in refusal.value.details()


def test_a_stream_stays_usable_after_every_refusal(channel):
    requests = [ActRequest(sequence=5, **fields) for fields, _, _ in REFUSED]
    *refusals, last = PolicyStub(channel).ActStream(iter([*requests, ActRequest(observation=GOOD)]))
    for reply, (_, code, cause) in zip(refusals, REFUSED, strict=True):
        assert (reply.sequence, reply.error.code) == (5, code.value[0])
        assert cause in reply.error.message
        assert (reply.action, reply.raw_action) == ([], b"")
    assert last.action == [1, -1]


def test_the_spec_is_readable_with_and_without_json(channel, local):
    reply = PolicyStub(channel).GetSpec(SpecRequest())
    assert (reply.model, reply.observation_size, reply.max_batch) == ("copy", 3, 300)
    assert [(b.name, b.low, b.high) for b in reply.branches][1] == ("action[1]", -1, 1)
    assert tuple(reply.branches[0].bins) == local.spec.bins[0]
    assert json.loads(reply.spec_json)["format_version"] == 1


def test_reflection_describes_every_service(channel):
    database = ProtoReflectionDescriptorDatabase(channel)
    services = set(database.get_services())
    assert {"bdq.v1.Policy", "inference.GRPCInferenceService", "grpc.health.v1.Health"} < services
    for service in services:
        assert database.FindFileContainingSymbol(service).service


def test_reflection_answers_under_its_current_name(channel):
    method = channel.stream_stream("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo")
    request = reflection_pb2.ServerReflectionRequest(list_services="")  # v1 has the same messages
    (answer,) = method(iter([request.SerializeToString()]))
    listed = reflection_pb2.ServerReflectionResponse.FromString(answer).list_services_response
    assert {"bdq.v1.Policy", "grpc.reflection.v1.ServerReflection"} < {
        service.name for service in listed.service
    }


def test_several_models_answer_by_name(copy_file, contrary_file, masked_file):
    with ServerProcess(copy_file, contrary_file, masked_file) as server:
        for name, action in (("copy", [1, -1]), ("contrary", [-1, 1])):
            with bdq.connect(server.address, 10, model=name) as policy:
                assert policy.act(GOOD).tolist() == action
        with pytest.raises(bdq.ConfigError, match="names no model"):
            bdq.connect(server.address)

        mask = [0, 1, 0, 0, 1, 0, 0, 0, 0]
        with bdq.connect(server.address, 10, model="masked") as policy:
            assert policy.act([0, 0], mask=mask) == (2, [-1])
        with open_channel(server.address) as channel:
            request = {"model": "masked", "observation": [0, 0]}
            act = PolicyStub(channel).Act
            assert act(ActRequest(**request, mask=map(bool, mask))).action == [2, -1]
            for fields, cause in (({}, "needs a mask"), ({"raw_mask": b"\2" * 9}, "from 0 to 1")):
                with pytest.raises(grpc.RpcError, match=cause):
                    act(ActRequest(**request, **fields))
