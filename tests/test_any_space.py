"""Random nested spaces, through training, export and the wire."""

import numpy as np
import pytest
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array

import bdq
from bdq.export import export
from bdq.serve.process import ServerProcess
from helpers import quick_train
from toys import Toy, random_space


@pytest.mark.filterwarnings("ignore:.*(Casting input|equal)")
@pytest.mark.parametrize("seed", range(10))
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
