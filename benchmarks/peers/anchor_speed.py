"""The CPU seconds that one step of an anchor's training takes here.

Usage: anchor_speed.py ENV ALGORITHM SETTINGS_JSON
"""

import json
import sys
import time

import sbx
import torch
from torch import nn

WARM_STEPS, SECONDS = 256, 4
# Box2D is built from source. These have about the same sizes, and the updates take nearly all time.
STAND_INS = {"LunarLanderContinuous-v3": "Swimmer-v5", "BipedalWalker-v3": "HalfCheetah-v5"}


def zoo(env, algorithm, settings):
    """It runs on SBX, the quicker port of the Zoo's library, with one update for each step."""
    network = {"net_arch": settings.pop("net_arch", [256, 256])}
    env = STAND_INS.get(env, env)
    model = getattr(sbx, algorithm)(
        "MlpPolicy", env, learning_starts=0, policy_kwargs=network, **settings
    )
    model.learn(WARM_STEPS)
    began, first = time.process_time(), model.num_timesteps
    model.learn(10**6, lambda *_: time.process_time() - began < SECONDS, reset_num_timesteps=False)
    return (time.process_time() - began) / (model.num_timesteps - first)


def simba():
    """A lower bound: only the gradient of the critic's two blocks, once for each step."""
    critic = nn.Sequential(*[nn.Linear(*sizes) for sizes in [(512, 2048), (2048, 512)] * 2])
    rows, steps, began = torch.randn(256, 512), 0, time.process_time()
    while time.process_time() - began < SECONDS:
        torch.autograd.grad(critic(rows).sum(), list(critic.parameters()))
        steps += 1
    return (time.process_time() - began) / steps


if __name__ == "__main__":
    torch.set_num_threads(1)
    env, algorithm, settings = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
    print(round(simba() if algorithm == "SimbaV2" else zoo(env, algorithm, settings), 5))
