"""Policies with state, through the server and its client."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import bdq
from bdq.protos.policy_pb2 import ActReply, ActRequest, SpecRequest
from bdq.protos.policy_pb2_grpc import PolicyServicer, PolicyStub, add_PolicyServicer_to_server
from bdq.serve.process import ServerProcess
from helpers import open_channel
from toys import Toy

LOW, HIGH, NEUTRAL, LIMIT = [-1, 100], [1, 103], [0, 101.5], [0.1, 0.7]
ROW, MEASURED = [0.5, -0.5, 1, 40], [True, True, False, True]


def state_by_hand(actions, observations, history):
    """The layout that docs/export.md gives, from the start action and all the steps after it."""
    if history == 1:
        return np.float32([actions[-1]])
    past_actions, past = (
        [x[max(len(x) - age, 0)] for age in range(1, history)] for x in (actions, observations)
    )
    changes = [np.where(MEASURED, later - earlier, earlier) for later, earlier in pairwise(past)]
    return np.float32([np.hstack([*past_actions, past[0], *changes, 1])])


@pytest.mark.parametrize(("history", "lane"), [(1, False), (3, True)])
def test_torch_the_file_and_the_server_agree_and_keep_the_limit_through_any_trouble(
    stateful_runs, sense, socket_address, history, lane
):
    (run, file), rng = stateful_runs[history], np.random.default_rng(history)
    locals_ = run.snapshot().actor(), bdq.load(file)
    events = rng.permutation(["kill"] * 2 + ["restart"] + ["reload"] * 3 + ["step"] * 94)

    def fallback(_):
        return rng.uniform(LOW, HIGH).astype(rng.choice(["f4", "f8"]))

    with ExitStack() as stack:

        def start():
            return stack.enter_context(ServerProcess(file, listen=socket_address))

        server = start()
        client = stack.enter_context(bdq.connect(socket_address, 30, fallback=fallback, lane=lane))
        for episode in events.reshape(4, -1):
            pose = fallback(None) if rng.random() < 0.5 else None
            actions, observations = [NEUTRAL if pose is None else pose], []
            for actor in *locals_, client:
                actor.reset(pose)
            for event in episode:
                if event in ("kill", "restart"):
                    server.process.kill()
                    server.process.wait()
                    client.timeout = 0.01
                    for _ in range(rng.integers(1, 4) if event == "kill" else 0):
                        actions.append(client.act(observation := sense()))
                        observations.append(client.spec.observation.flatten(observation))
                        assert client.last.fallback
                        for actor in locals_:
                            actor.state = state_by_hand(actions, observations, history)
                            assert np.array_equal(actor.state, client.state)
                    server, client.timeout = start(), 30
                elif event == "reload":
                    server.process.send_signal(signal.SIGHUP)
                observation = sense()
                in_torch, loaded, served = (x.act(observation) for x in (*locals_, client))
                assert np.array_equal(served, loaded)
                assert in_torch == pytest.approx(served, abs=1e-4)
                assert (np.abs(served.astype(float) - actions[-1]) <= LIMIT).all()
                actions.append(served)
                observations.append(client.spec.observation.flatten(observation))
        assert client.misses >= 2


@pytest.mark.parametrize("history", [1, 3])
def test_no_array_of_the_callers_is_the_held_state(stateful_runs, socket_address, history):
    run, file = stateful_runs[history]
    pose, row = np.float32([0.5, 102]), np.float32([ROW])

    def check(actor, *arrays):
        assert not any(np.shares_memory(actor.state, array) for array in (pose, row, *arrays))

    with ServerProcess(file, listen=socket_address) as server:
        client = bdq.connect(server.address, 30, fallback=lambda _: pose)
        for actor in run.snapshot().actor(), bdq.load(file), client:
            actor.reset(pose)
            check(actor, actor.act_rows(row, None))
    with client:
        client.timeout, names = 0.01, client.spec.observation_names
        check(client, client.act(dict(zip(names, ROW, strict=True))))
        if history > 1:  # a bad reading must not get into the history during a miss
            with pytest.raises(bdq.InputError, match="gear is 5"):
                client.act(dict(zip(names, [0, 0, 5, 40], strict=True)))
            assert client.state[0, 4:8].tolist() == ROW


def test_a_vector_environments_rows_begin_their_episodes_apart(stateful_file, stateful_server):
    sensors = spaces.Dict(
        arm=spaces.Dict(angles=spaces.Box(-1, 1, (2,)), gear=spaces.Discrete(3)),
        state=spaces.Box(20, 60, (1,)),
    )
    joints = spaces.Box(np.float32(LOW), np.float32(HIGH))
    makers = [lambda length=length: Toy(sensors, joints, length) for length in (2, 3, 5)]
    envs = SyncVectorEnv(makers, autoreset_mode=AutoresetMode.SAME_STEP)
    alone, observations = [bdq.load(stateful_file) for _ in makers], envs.reset(seed=0)[0]
    with bdq.connect(stateful_server.address, 30) as policy:
        for actor, rows in (policy, [1]), (alone[1], None):
            actor.reset(action=[1, 103], rows=rows)
        for _ in range(12):
            actions = policy.act_batch(observations)
            rows = policy.spec.observation.flatten_batch(observations)
            expected = [
                actor.act_rows(row[None], None)[0] for actor, row in zip(alone, rows, strict=True)
            ]
            assert actions == pytest.approx(np.array(expected), abs=1e-4)
            observations, _, _, done, _ = envs.step(actions)
            policy.reset(rows=done)
            for index in np.flatnonzero(done):
                alone[index].reset()


def test_a_request_carries_its_state_or_says_that_it_begins(stateful_file, stateful_server, server):
    local = bdq.load(stateful_file)
    with open_channel(stateful_server.address) as channel, open_channel(server.address) as plain:
        act, fields = PolicyStub(channel).Act, {"episode_start": True}
        for _ in range(3):
            reply = act(ActRequest(observation=ROW, **fields))
            assert reply.action == local.act_rows(np.float32([ROW]), None)[0].tolist()
            fields = {"state": reply.next_state}
        size = PolicyStub(channel).GetSpec(SpecRequest()).state_size
        for fields, cause in [
            ({}, "has state, and the request has none"),
            ({"state": [0] * (size - 1), "episode_start": True}, f"expected 1 x {size}"),
            ({"state": [np.nan] * size}, "the state holds a value that is not finite"),
        ]:
            with pytest.raises(grpc.RpcError, match=cause):
                act(ActRequest(observation=ROW, **fields))
        with pytest.raises(grpc.RpcError, match="has no state"):
            PolicyStub(plain).Act(ActRequest(observation=[1, 1, 7], state=[0, 0]))


def test_open_inference_carries_the_state_and_takes_values_by_name(stateful_file, stateful_server):
    local = bdq.load(stateful_file)
    state = np.zeros((2, local.spec.state_size), np.float32)
    rows = np.float32([ROW, [0, 0, 2, 0]])
    by_key = {"state": rows[:, 3:], "arm/gear": rows[:, 2:3], "arm/angles": rows[:, :2]}
    by_key = {f"observation/{key}": x for key, x in {**by_key, "mass": rows[:, :1]}.items()}

    def infer(arrays):
        tensors = [triton.InferInput(name, x.shape, "FP32") for name, x in arrays.items()]
        for tensor, array in zip(tensors, arrays.values(), strict=True):
            tensor.set_data_from_numpy(array)
        return client.infer(stateful_file.stem, tensors)

    with triton.InferenceServerClient(stateful_server.address) as client:
        described = client.get_model_metadata(stateful_file.stem)
        assert described.inputs[-1].shape == described.outputs[-1].shape == [-1, state.shape[1]]
        for arrays in {"observation": rows}, by_key, by_key:
            result = infer({"state": state, **arrays})
            assert np.array_equal(result.as_numpy("action"), local.act_rows(rows, None))
            state = result.as_numpy("next_state")
        names = result.get_response().parameters["unfamiliar_names"].string_param
        assert json.loads(names) == ["tank °C"]
        with pytest.raises(triton.InferenceServerException, match="the request has none"):
            infer({"observation": rows})
        del by_key["observation/arm/gear"]
        with pytest.raises(triton.InferenceServerException, match="lacks 'arm/gear'"):
            infer({"state": state, **by_key})


def test_a_reply_without_its_state_is_a_miss_and_moves_nothing(stateful_server, sense):
    class Forgetful(PolicyServicer):
        def GetSpec(self, request, context):
            with open_channel(stateful_server.address) as channel:
                return PolicyStub(channel).GetSpec(request)

        def ActStream(self, requests, context):
            return (ActReply(sequence=x.sequence, raw_action=bytes(8)) for x in requests)

    mock = grpc.server(ThreadPoolExecutor(2))
    add_PolicyServicer_to_server(Forgetful(), mock)
    port = mock.add_insecure_port("127.0.0.1:0")
    mock.start()
    with bdq.connect(f"127.0.0.1:{port}", 30) as policy:
        with pytest.raises(bdq.UnavailableError, match="has no state that fits"):
            policy.act(sense())
        assert (policy.misses, policy.state.any()) == (1, False)
    mock.stop(0).wait()


def test_threads_can_take_turns_but_two_steps_never_follow_one_state(
    stateful_file, stateful_server, sense, monkeypatch
):
    local = bdq.load(stateful_file)
    with bdq.connect(stateful_server.address, 30) as client, ThreadPoolExecutor(1) as other:
        for observation in sense(), sense():
            assert np.array_equal(
                other.submit(client.act, observation).result(), local.act(observation)
            )
        for actor in local, client:
            state_for = actor.state_for

            def overtaken(rows, actor=actor, state_for=state_for):
                state = state_for(rows)
                monkeypatch.undo()
                other.submit(actor.act, observation).result()
                return state

            monkeypatch.setattr(actor, "state_for", overtaken)
            with pytest.raises(bdq.Error, match="another step or reset"):
                actor.act(sense())
        assert np.array_equal(client.state, local.state)
        assert client.state[0, 4:8].tolist() == local.spec.observation.flatten(observation).tolist()
