import numpy as np
import pytest
import torch
from gymnasium import spaces

from bdq.train.agents.weighting import noise_weights
from bdq.train.networks.policy import build_policy
from helpers import config_of, quick_train, spec_of
from toys import Copy


def test_a_weight_is_the_inverse_of_its_states_noise_whatever_its_own_error():
    torch.manual_seed(0)
    noisy = torch.arange(20_000) >= 10_000
    errors = torch.randn(20_000) * torch.where(noisy, 3, 1)
    hidden, steps = noisy.float()[:, None].expand(-1, 4), torch.arange(20_000)
    weights = noise_weights(hidden, errors, steps, 1.0)
    assert weights.mean() == pytest.approx(1)
    assert len(weights.unique()) == 2
    assert 2.2 < weights[0] / weights[-1] < 3  # a little under 3, because of the errors' floor
    assert noise_weights(hidden, 0 * errors, steps, 1.0) == pytest.approx(1)


def test_the_weights_reach_the_update(tmp_path):
    runs = (quick_train(Copy, tmp_path / str(n), steps=1500, noise_weighting=n) for n in (0, 1))
    plain, weighted = (run.snapshot("latest").policy.weights()[-1] for run in runs)
    assert not np.allclose(plain, weighted)


@pytest.mark.parametrize("bins", [[7, 7], [2, 9], [7, 600]])
def test_the_quick_values_equal_those_of_the_whole_output(bins):
    spec = spec_of(spaces.Box(-1, 1, (3,)), spaces.Box(-1, 1, (2,)), bins=bins)
    network = build_policy(spec, config_of(hidden=[8])).network
    torch.manual_seed(0)
    torch.nn.init.normal_(network.heads.outputs.weight)
    features = torch.randn(50, 3)
    choices = torch.stack([torch.randint(count, (50,)) for count in bins], 1)
    outputs = network(features)
    best = network.value(outputs, network.greedy(outputs, None))
    assert torch.allclose(network.best_value(features, None), best, atol=1e-5)
    chosen = network.value(outputs, choices)
    assert torch.allclose(network.value_at(features, choices), chosen, atol=1e-5)
