"""Steps a second of Tianshou's BDQ at the paper's sizes. Usage: speed_tianshou.py ENV SECONDS"""

import sys
import time

import gymnasium
import torch
from tianshou.algorithm import BDQN
from tianshou.algorithm.modelfree.bdqn import BDQNPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import ContinuousToDiscrete, DummyVectorEnv
from tianshou.utils.net.common import BranchingNet
from tianshou.utils.torch_utils import policy_within_training_step

name, seconds = sys.argv[1], float(sys.argv[2])
torch.set_num_threads(1)
torch.set_flush_denormal(True)  # as we do
env = ContinuousToDiscrete(gymnasium.make(name), 33)
network = BranchingNet(
    state_shape=env.observation_space.shape,
    num_branches=env.action_space.shape[0],
    action_per_branch=33,
    common_hidden_sizes=[512, 256],
    value_hidden_sizes=[128],
    action_hidden_sizes=[128],
)
policy = BDQNPolicy(model=network, action_space=env.action_space, eps_training=0.1)
algorithm = BDQN(policy=policy, optim=AdamOptimizerFactory(lr=1e-4), target_update_freq=1_000)
replay = VectorReplayBuffer(1_000_000, 1)  # uniform, which is quicker than its prioritised one
collector = Collector(algorithm, DummyVectorEnv([lambda: env]), replay, exploration_noise=True)
collector.reset()
with policy_within_training_step(policy):
    collector.collect(n_step=1_000)
    steps, began = 0, time.monotonic()
    while time.monotonic() - began < seconds:
        collector.collect(n_step=1)
        algorithm.update(replay, 64)
        steps += 1
print(round(steps / seconds))
