import numpy as np
import onnxruntime
import pytest
from gymnasium import Wrapper, spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import bdq
from bdq.export import export
from bdq.serve.process import ServerProcess
from helpers import quick_train, spec_of
from toys import UNIT, Toy


class Doors(Toy):
    """Two of four actions are allowed, and higher ones pay more. A terminal state allows none."""

    def __init__(self, observation_space=UNIT):
        super().__init__(observation_space, spaces.Discrete(4))

    def terminated(self):
        return self.time == 4

    def observe(self):
        self.allowed = self.np_random.permutation(np.int8([1, 1, 0, 0])) * (self.time < 4)
        return np.zeros(2, np.float32)

    def reward(self, action):
        assert self.allowed[action], "a forbidden action was taken"
        return float(action)


class ByMethod(Doors):
    def action_masks(self):
        return self.allowed.astype(bool)


class InObservation(Doors):
    def __init__(self):
        super().__init__(spaces.Dict(a=UNIT, action_mask=spaces.MultiBinary(4), z=UNIT))

    def observe(self):
        return {"a": (rest := super().observe()), "action_mask": self.allowed, "z": rest}


class Nested(Toy):
    """Its masks are those that its action space takes for sampling."""

    def __init__(self):
        super().__init__(UNIT, spaces.Dict(gear=spaces.Discrete(3), valves=spaces.MultiBinary(2)))

    def info(self):
        gear = self.np_random.permutation(np.int8([1, 1, 0]))
        self.mask = {"valves": self.np_random.integers(3, size=2, dtype=np.int8), "gear": gear}
        return {"action_mask": self.mask}

    def reward(self, action):
        assert self.mask["gear"][action["gear"]]
        assert ((self.mask["valves"] == 2) | (self.mask["valves"] == action["valves"])).all()
        return 0.0


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize("kind", [lambda: Wrapper(ByMethod()), InObservation, Nested])
def test_no_forbidden_action_is_taken_wherever_the_mask_is(tmp_path, kind, mode):
    make = (lambda: SyncVectorEnv([kind] * 3, autoreset_mode=mode)) if mode else kind
    run = quick_train(make, tmp_path, envs=3, rollout=8)  # the toys fail on a forbidden action
    assert run.metrics()[-1]["updates"]
    assert run.spec().masked or run.spec().mask_in_observation


def test_a_mask_in_the_observation_is_honoured_in_the_graph_and_on_the_wire(tmp_path):
    file = export(quick_train(InObservation, tmp_path / "run", steps=3000), tmp_path / "p.onnx")
    row = np.float32([[0, 0, 1, 1, 0, 0, 0, 0], [0] * 8])
    _, indices = onnxruntime.InferenceSession(file).run(None, {"observation": row})
    assert indices.tolist() == [[1], [-1]]

    observation = {"a": [0, 0], "action_mask": [1, 0, 1, 0], "z": [0, 0]}
    with ServerProcess(file) as server, bdq.connect(server.address, 10, fallback=1) as policy:
        assert policy.act(observation) == policy.act(observation, [1, 0, 1, 0]) == 2
        with pytest.raises(bdq.InputError, match="reads its mask from observation"):
            policy.act(observation, [1, 0, 0, 0])
        with pytest.raises(bdq.InputError, match="forbids every bin"):
            policy.act(observation | {"action_mask": [0] * 4})
        server.stop()
        policy.timeout = 0.01
        with pytest.raises(bdq.DeadlineError, match="mask forbids the fallback"):
            policy.act(observation)


def test_a_key_named_as_a_mask_that_does_not_fit_is_refused():
    with pytest.raises(bdq.ConfigError, match="one flag for each bin"):
        spec_of(spaces.Dict(action_mask=spaces.MultiBinary(3)), spaces.Discrete(4))


@pytest.mark.parametrize(
    ("space", "mask", "flags"),
    [
        (spaces.MultiBinary(3), np.int8([0, 1, 2]), [1, 0, 0, 1, 1, 1]),
        (spaces.MultiBinary(2), [True, False, True, True], [1, 0, 1, 1]),
        (
            spaces.MultiDiscrete([[2, 1], [1, 2]]),
            (([0, 1], [1]), ([1], [1, 0])),
            [0, 1, 1, 1, 1, 0],
        ),
        (
            spaces.Tuple([spaces.Box(0, 1, (1,)), spaces.Discrete(2)]),
            (None, [0, 1]),
            [1, 1, 1, 0, 1],
        ),
        (spaces.MultiDiscrete([2, 3]), ([1, 0, 1], [1, 0]), None),
        (spaces.MultiBinary(2), [True, False], None),
        (spaces.MultiBinary(2), [0, 3], None),
        (spaces.Discrete(2), np.ma.array([1, 1], mask=[0, 1]), None),
    ],
)
def test_the_forms_of_a_mask(space, mask, flags):
    spec = spec_of(UNIT, space, masked=True, bins=3)
    if flags:
        assert spec.flatten_mask(mask).tolist() == flags
    else:
        with pytest.raises(bdq.InputError, match="mask"):
            spec.flatten_mask(mask)
