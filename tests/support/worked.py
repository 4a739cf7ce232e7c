"""For worked examples: agents with chosen outputs, and a replay of one chosen step."""

import numpy as np
import torch
from gymnasium import spaces

from bdq.train.agents import build_agent
from bdq.train.agents.base import UpdateContext
from bdq.train.networks.policy import build_policy
from bdq.train.replay.buffer import Replay, Rollout
from helpers import config_of, over, spec_of

STATE = spaces.Box(-1, 1, (1,))
START = UpdateContext(learning_rate=1e-4, step=0, updates=0, reward_scale=1.0)
SMALL = {
    "preset": "paper",
    "precision": "float32",
    "hidden": [4],
    "head_hidden": 0,
    "batch_size": 1,
    "gamma": 0.9,
    "knots": 0,
}


def agent_for(actions, masked=False, **settings):
    space = spaces.MultiDiscrete(actions) if isinstance(actions, list) else actions
    spec = spec_of(STATE, space, masked, **over({"bins": 5}, {"algo": settings.get("algo", "bdq")}))
    config = config_of(**over(SMALL, settings))
    return build_agent(build_policy(spec, config), spec, config)


@torch.no_grad()
def fix(layer, outputs):
    """Make a layer give these numbers in every state."""
    layer.weight.zero_()
    layer.bias.copy_(torch.tensor(outputs).view_as(layer.bias))


def pin(network, value, advantages, knots=()):
    fix(network.heads.outputs, [value, *advantages, *knots])


def replay_with(agent, choice, reward, terminated=False, next_mask=(), replay=None):
    replay = replay or Replay(agent.spec, 16, 1, 1, agent.config.priority_alpha)
    mask = np.array(next_mask, bool)
    step = [0.0], np.ones_like(mask), choice, reward, terminated, terminated, [0.5], mask, True
    replay.add(Rollout(*(np.array([[value]]) for value in step)))
    return replay


def target_of(agent, replay):
    windows = replay.sample(1, 1, np.random.default_rng(0))
    return agent._with_targets(windows, START).targets[0].tolist()


def figures_of(agent, replay, done=0, updates=1):
    context = START._replace(learning_rate=agent.config.learning_rate[0], updates=done)
    return agent.learn(replay, updates, context, np.random.default_rng(0))


def learn(agent, replay, done=0):
    return figures_of(agent, replay, done)["loss"]
