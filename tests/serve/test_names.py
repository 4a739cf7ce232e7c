"""Observations by name, and the names of unfamiliar values."""

from dataclasses import replace

import grpc
import numpy as np
import pytest
from gymnasium import spaces

import bdq
from bdq.protos.policy_pb2 import ActRequest, ObservationField, SpecRequest
from bdq.protos.policy_pb2_grpc import PolicyStub
from bdq.serve.model import Model
from helpers import open_channel, spec_of
from toys import UNIT

ROWS = np.float32([[0.5, -0.5, 1, 40], [-0.9, 0.9, 2, 25]])
BY_KEY = [("state", [40, 25]), ("arm/gear", [1, 2]), ("arm/angles", [0.5, -0.5, -0.9, 0.9])]
BY_NAME = [("tank °C", [40, 25]), ("knee", [-0.5, 0.9]), ("gear", [1, 2]), ("hip", [0.5, -0.9])]


@pytest.fixture
def stub(stateful_server):
    with open_channel(stateful_server.address) as channel:
        yield PolicyStub(channel)


def request_with(pairs, **fields):
    named = [{"name": name, "values": values} for name, values in pairs]
    return ActRequest(named_observation=named, batch=2, episode_start=True, **fields)


def test_the_spec_has_typed_fields(stub):
    reply = stub.GetSpec(SpecRequest())
    assert list(reply.observation_fields) == [
        ObservationField(name="arm/angles", kind="BOX", shape=[2], low=[-1, -1], high=[1, 1]),
        ObservationField(name="arm/gear", kind="DISCRETE", offset=2, low=[0], high=[2]),
        ObservationField(name="state", kind="BOX", shape=[1], offset=3, low=[20], high=[60]),
    ]
    assert reply.observation_names == ["hip", "knee", "gear", "tank °C"]
    assert (reply.state_size, [branch.max_change for branch in reply.branches]) == (13, [0.1, 0.7])


@pytest.mark.parametrize("pairs", [BY_KEY, [*BY_KEY, ("mass", [1, 1])], BY_NAME])
def test_values_by_name_may_come_in_any_order(stub, pairs):
    flat = stub.Act(ActRequest(observation=ROWS.ravel(), batch=2, episode_start=True))
    assert stub.Act(request_with(pairs)) == flat  # its next state holds the observations


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (request_with(BY_KEY[1:]), "lacks 'state'"),
        (request_with(BY_NAME[2:]), "lacks 'knee', 'tank °C'"),
        (request_with([*BY_NAME, BY_NAME[1]]), "the name 'knee' more than once"),
        (request_with([*BY_NAME[:3], ("hips", [0, 0])]), "named 'hips'; did you mean 'hip'"),
        (request_with([*BY_KEY, BY_NAME[1]]), "no part named 'knee'"),
        (request_with([*BY_NAME[:3], ("hip", [])]), "'hip' has 0 values, expected 2 x 1"),
        (request_with(BY_KEY, observation=ROWS.ravel()), "both by name"),
    ],
)
def test_a_name_that_does_not_fit_is_named(stub, request_, cause):
    with pytest.raises(grpc.RpcError) as refusal:
        stub.Act(request_)
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert cause in refusal.value.details()


def test_python_takes_a_dict_of_the_observation_names(copy_file, local, with_spec):
    policy = Model(with_spec(copy_file, observation_names=("LT1", "LT2", "SP")))
    assert policy.act({"SP": 7, "LT2": -1, "LT1": 1}).tolist() == [1, -1]
    stacked = {"SP": np.full(2, 7), "LT2": np.array([-1, 1]), "LT1": np.array([1, 1])}
    listed = [{name: values[row] for name, values in stacked.items()} for row in (0, 1)]
    for batch in stacked, listed, tuple(listed), [[1, -1, 7], [1, 1, 7]]:
        assert policy.act_batch(batch).tolist() == [[1, -1], [1, 1]]
    with pytest.raises(bdq.InputError, match="lacks the key 'LT2' and has an extra key 'LT3'"):
        policy.act({"SP": 7, "LT3": -1, "LT1": 1})
    with pytest.raises(bdq.InputError, match=r"\['LT1'\] must hold real numbers"):
        policy.act({"SP": 7, "LT2": -1, "LT1": None})


def test_a_tuple_that_begins_with_a_dict_is_not_taken_for_names():
    spec = spec_of(spaces.Tuple([spaces.Dict(x=UNIT), UNIT]), UNIT)
    spec, stacked = replace(spec, observation_names=tuple("xyzw")), ({"x": ROWS}, ROWS)
    assert spec.layout_of(stacked) is spec.layout_of_batch(stacked) is spec.observation


def test_a_key_with_a_slash_cannot_be_taken_for_a_nested_one():
    space = spaces.Dict({"a": spaces.Dict(b=UNIT), "a/b": UNIT})
    names = spec_of(space, UNIT).observation.field_names
    assert names == ("observation['a']['b']", "observation['a/b']")


def test_a_dead_sensor_is_flagged_by_its_name(stateful_file, stateful_server):
    with bdq.connect(stateful_server.address, 30) as client:
        for policy in client, bdq.load(stateful_file):
            policy.act_batch(dict(BY_NAME) | {"tank °C": [62, 0]})
            assert (policy.last.unfamiliar, policy.last.unfamiliar_names) == ([1], ["tank °C"])
            policy.act_batch(dict(BY_NAME))
            assert not policy.last.unfamiliar_names
