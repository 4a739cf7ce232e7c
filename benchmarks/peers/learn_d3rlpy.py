"""d3rlpy's IQL or TD3+BC at its defaults: LOG.npz ALGO SEED UPDATES POLICY.pt. Prints CPU time."""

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

log, algo, seed, updates, policy = sys.argv[1:]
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
learner.fit(
    d3rlpy.dataset.MDPDataset(**arrays, action_space=d3rlpy.ActionSpace.CONTINUOUS),
    n_steps=int(updates),
    n_steps_per_epoch=int(updates),
    logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
    show_progress=False,
)
seconds = time.process_time() - start
learner.save_policy(policy)
print(seconds)
