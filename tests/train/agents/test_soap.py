import copy

import numpy as np
import torch
from torch import nn

from bdq.train.agents.optimizer import Optimizer
from bdq.train.agents.soap import LONGEST_SIDE, Basis, Soap
from helpers import arrays_of, quick_train
from toys import Copy


def regress(network, optimizer, updates):
    """Inputs that mostly move together, and a target that depends on their faint differences."""
    draws = torch.randn(256, 9, generator=torch.Generator().manual_seed(0))
    inputs, targets = draws[:, :1] + 0.03 * draws[:, 1:], 0.03 * draws[:, 1:].diff()[:, :4]
    for _ in range(updates):
        loss = (network(inputs) - targets).square().mean()
        optimizer.step(loss, 0.02)
    return loss.item() / targets.var().item()


def test_a_refresh_finds_the_gradients_directions_and_carries_the_moments_over():
    basis, means, squares = Basis(2), torch.tensor([[3.0, 4.0]]), torch.tensor([[25.0, 50.0]])
    basis.sample(means)
    basis.refresh(means, squares)
    torch.testing.assert_close(basis.vectors.abs(), torch.tensor([[0.8, 0.6], [0.6, 0.8]]))
    torch.testing.assert_close(means.abs(), torch.tensor([[0.0, 5.0]]))
    torch.testing.assert_close(squares, torch.tensor([[34.0, 41.0]]))  # 0.64 * 25 + 0.36 * 50


def test_soap_learns_the_faint_directions_that_adam_leaves():
    torch.manual_seed(0)
    ours = nn.Linear(8, 4)
    adams = copy.deepcopy(ours)
    assert regress(ours, Soap(ours, 0), 200) < 0.05
    assert regress(adams, Optimizer(adams, 0), 200) > 0.3


def test_soap_goes_on_from_its_saved_state_as_if_it_had_not_stopped():
    first = nn.Sequential(nn.Linear(8, LONGEST_SIDE + 1), nn.Linear(LONGEST_SIDE + 1, 4))
    regress(first, optimizer := Soap(first, 0), 40)
    second = copy.deepcopy(first)
    (restored := Soap(second, 0)).load_state_dict(optimizer.state_dict())
    assert regress(first, optimizer, 40) == regress(second, restored, 40)
    assert max(x.numel() for x in optimizer.buffers()) < LONGEST_SIDE**2


def test_a_run_with_soap_keeps_its_bases_in_the_checkpoint(tmp_path):
    arrays = arrays_of(quick_train(Copy, tmp_path, optimizer="soap"))
    vectors = arrays["agent", "optimizer.rotations.0.rows.vectors"]
    assert np.allclose(vectors.T @ vectors, np.eye(32), atol=1e-5)
    assert not np.allclose(vectors, np.eye(32))
