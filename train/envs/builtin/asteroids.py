"""Asteroids from pixels, with 18 joint actions or with 3 + 3 + 2 factored ones."""

from typing import Any

import gymnasium
from gymnasium.spaces import MultiDiscrete
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation, TransformAction

from bdq.errors import needs_extra

HORIZONTAL, VERTICAL, FIRE = ("", "LEFT", "RIGHT"), ("", "UP", "DOWN"), ("", "FIRE")


def asteroids(factored: bool, **settings: Any) -> gymnasium.Env:
    """Four 84 x 84 frames, as DQN sees them. A factored action is horizontal, vertical, fire."""
    with needs_extra("atari"):
        import ale_py
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    # The game's default set has only 14 of the 18 actions.
    game = ale_py.AtariEnv("asteroids", frameskip=1, full_action_space=True, **settings)
    env: gymnasium.Env = AtariPreprocessing(game)
    if factored:
        names = game.get_action_meanings()

        def joint(action: Any) -> int:
            return names.index(
                VERTICAL[action[1]] + HORIZONTAL[action[0]] + FIRE[action[2]] or "NOOP"
            )

        env = TransformAction(env, joint, MultiDiscrete([3, 3, 2]))
    return FrameStackObservation(env, 4)
