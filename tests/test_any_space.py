"""Random nested spaces, through training, export and the wire."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array

import bdq
from bdq.export import export
from bdq.serve.process import ServerProcess
from helpers import quick_train
from toys import Toy


def random_space(rng, depth=2):
    kind = rng.integers(8 if depth else 5)
    shape = tuple(rng.integers(1, 4, rng.integers(3)).tolist())
    if kind == 0:
        dtype = rng.choice(["float16", "float32", "float64"])
        low = (rng.normal(size=shape) * 10.0 ** rng.integers(-3, 4)).astype(dtype)
        width = rng.random(shape) * (rng.random(shape) < 0.8)  # some are fixed
        return spaces.Box(np.asarray(low), np.asarray(low + width.astype(dtype)), shape, dtype)
    if kind == 1:
        return spaces.Box(3, int(rng.choice([4, 100])), shape, rng.choice(["uint8", "int64"]))
    if kind == 2:
        return spaces.Discrete(rng.integers(1, 9), start=rng.integers(-9, 9))
    if kind == 3:
        shape = shape or (4,)
        return spaces.MultiDiscrete(rng.integers(1, 12, shape), start=rng.integers(-9, 9, shape))
    if kind == 4:
        return spaces.MultiBinary(shape or 3)
    children = [random_space(rng, depth - 1) for _ in range(rng.integers(1, 5))]
    if kind == 5:
        return spaces.Tuple(children)
    return spaces.Dict(list(zip(["z", "é", "0", "a b"], children, strict=False)))


@pytest.mark.filterwarnings("ignore:.*(Casting input|equal)")
@pytest.mark.parametrize("seed", range(14))
def test_the_action_is_always_inside_the_space(tmp_path, seed):
    rng = np.random.default_rng(seed)
    observation_space, action_space = random_space(rng), random_space(rng)
    preset = "paper" if seed % 4 == 3 else "fast"
    run = quick_train(lambda: Toy(observation_space, action_space), tmp_path / "run", preset=preset)
    path = export(run, tmp_path / "p.onnx")
    observations = [observation_space.sample() for _ in range(20)]
    stacked = concatenate(
        observation_space, observations, create_empty_array(observation_space, 20)
    )
    local = bdq.load(path)
    with ServerProcess(path) as server, bdq.connect(server.address, 10) as remote:
        flatten = remote.spec.action.flatten
        for observation in observations:
            action = remote.act(observation)
            assert action_space.contains(action)
            assert np.array_equal(flatten(action), flatten(local.act(observation)))
        assert [action_space.contains(a) for a in remote.act_batch(observations)] == [True] * 20
        assert batch_space(action_space, 20).contains(remote.act_batch(stacked))
