"""The papers' tasks. Importing `bdq.train` registers them with Gymnasium."""

import gymnasium

from .reacher_arms import ARMS

for joints, arm in ARMS.items():
    gymnasium.register(
        f"bdq/Reacher{joints}DOF-v0",
        f"{__name__}.reacher:Reacher",
        max_episode_steps=arm.steps,
        kwargs={"joints": joints},
    )
gymnasium.register("bdq/LQR-v0", f"{__name__}.lqr:LQR", max_episode_steps=50)
for name, factored in (("Asteroids", False), ("AsteroidsFactored", True)):
    gymnasium.register(
        f"bdq/{name}-v0",
        f"{__name__}.asteroids:asteroids",
        max_episode_steps=27_000,
        kwargs={"factored": factored},
    )
