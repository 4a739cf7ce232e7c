"""d3rlpy's IQL or TD3+BC at its defaults: LOG.npz ALGO SEED UPDATES SECONDS POLICY.pt2.

It trains for at least that many updates and CPU seconds, and prints how many of each it took.
"""

import sys
import time

import d3rlpy
import numpy as np
import torch
from d3rlpy.preprocessing import (
    MinMaxActionScaler,
    ReturnBasedRewardScaler,
    StandardObservationScaler,
)

EPOCH = 250  # updates

log, algo, seed, fewest_updates, fewest_seconds, policy = sys.argv[1:]
torch.set_num_threads(1)
d3rlpy.seed(int(seed))
start, arrays = time.process_time(), dict(np.load(log))
scalers = {
    "observation_scaler": StandardObservationScaler(),
    "action_scaler": MinMaxActionScaler(*arrays.pop("bounds")),
}
if algo == "iql":  # with the reward scale of its paper
    config = d3rlpy.algos.IQLConfig(
        reward_scaler=ReturnBasedRewardScaler(multiplier=1000), **scalers
    )
else:
    config = d3rlpy.algos.TD3PlusBCConfig(**scalers)
learner = config.create(device="cpu")
epochs = learner.fitter(
    d3rlpy.dataset.MDPDataset(**arrays, action_space=d3rlpy.ActionSpace.CONTINUOUS),
    n_steps=10**9,
    n_steps_per_epoch=EPOCH,
    logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
    show_progress=False,
    save_interval=10**9,
)
for epoch, _ in epochs:
    updates, seconds = epoch * EPOCH, time.process_time() - start
    if updates >= int(fewest_updates) and seconds >= float(fewest_seconds):
        break


class Greedy(torch.nn.Module):
    """In place of `save_policy`, which needs the TorchScript that torch has dropped."""

    def __init__(self):
        super().__init__()
        self.policy = learner.impl.policy

    def forward(self, observations):
        actions = learner.impl.predict_best_action(
            config.observation_scaler.transform(observations)
        )
        return config.action_scaler.reverse_transform(actions)


rows = arrays["observations"][:8]
expected = learner.predict(rows)
program = torch.export.export(
    Greedy(), (torch.tensor(rows),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)
)
np.testing.assert_allclose(program.module()(torch.tensor(rows)).detach(), expected, atol=1e-5)
torch.export.save(program, policy)
print(updates, seconds)
