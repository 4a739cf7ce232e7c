import weakref

import numpy as np
import pytest
import torch

import bdq
from bdq.export import export
from bdq.train import resume
from bdq.train.agents import build_agent
from bdq.train.agents.capture import Captured
from bdq.train.config.algorithms import ALGORITHMS, Q_LEARNING
from bdq.train.hardware import float32_convolutions
from bdq.train.networks.policy import build_policy
from helpers import config_of, needs_a_gpu, quick_train, spec_of
from toys import Copy
from worked import agent_for


@pytest.mark.parametrize(
    "settings",
    [{"algo": name} for name, algorithm in ALGORITHMS.items() if algorithm.agent == Q_LEARNING]
    + [{"conservatism": 1, "bins": [3, 5]}],
)
def test_an_update_reads_nothing_back_so_a_graph_can_record_it(settings):
    """Tensors on the meta device have no values, so reading one raises."""
    spec = spec_of(Copy().observation_space, Copy().action_space, **settings)
    config = config_of(**settings)
    agent = build_agent(build_policy(spec, config).to("meta"), spec, config)
    with torch.device("meta"):
        choices = torch.zeros(8, 2, dtype=torch.long if spec.bins else torch.float32)
        batch = torch.zeros(8, 3), choices, torch.zeros(8, 1), torch.ones(8)
    values, loss, *_ = agent._update(1e-3, *batch)
    assert (loss.shape, values.shape) in [((), (8, 1)), ((), (8, 2))]


def test_a_graph_is_freed_with_its_agent_and_not_later_during_another_capture(monkeypatch):
    """The GPU's parts are stood in for. A cycle would keep the graph until a collection."""
    for name in ("Stream", "CUDAGraph"):
        monkeypatch.setattr(torch.cuda, name, object)
    agent = agent_for([2])
    agent._captured = Captured(agent.device)
    graph = weakref.ref(agent._captured)
    del agent
    assert graph() is None


def test_convolutions_on_a_gpu_are_in_float32():
    with float32_convolutions(torch.device("cuda")):
        assert not torch.backends.cudnn.allow_tf32


@needs_a_gpu
@pytest.mark.parametrize(
    "settings",
    [{}, {"window": 1, "priority_alpha": 0.6}, {"advantage_learning": 0.9}, {"history": 3}],
)
def test_captured_updates_learn_what_plain_ones_do(tmp_path, monkeypatch, settings):
    def losses(name):
        random_steps = {"steps": 1024, "epsilon": 1, **settings}  # the same ones in both runs
        run = quick_train(Copy, tmp_path / name, device="cuda", **random_steps)
        return [row["loss"] for row in run.metrics() if "loss" in row]

    captured = losses("captured")
    monkeypatch.setattr("bdq.train.agents.q_learning.Captured", lambda device: None)
    assert captured
    assert captured == pytest.approx(losses("plain"), rel=0.1)


@needs_a_gpu
@pytest.mark.parametrize(
    "settings", [{}, {"threads": 2}, {"boltzmann": 0.6, "advantage_learning": 0.9}]
)
def test_a_gpu_run_learns_across_a_resume_and_exports(tmp_path, observations, settings):
    settings = {"steps": 4000, "device": "cuda", **settings}
    run = quick_train(Copy, tmp_path, callback=lambda x: x.counters.updates > 50, **settings)
    policy = bdq.load(export(resume(run, Copy, progress=False), tmp_path / "policy.onnx"))
    right = np.sign(policy.act_batch(observations)) == np.sign(observations[:, :2])
    assert right.mean() > 0.95
