"""The two papers' claims, each with equal settings and equal steps on all sides."""

import argparse
import itertools
import json
import sys
import tempfile
import timeit
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from matplotlib.figure import Figure

from bdq.train import train
from bdq.train.agents.base import UpdateContext
from bdq.train.config.algorithms import ALGORITHMS
from bdq.train.config.defaults import UPDATES_PER_ROUND
from bdq.train.hardware import torch_set_up
from bdq.train.learner import Learner
from bdq.train.reporting.plot import draw_curves, save_figure

from .jobs import run_jobs
from .results import Results

HELD_OUT = 9_000  # the first seed of the scored episodes
LQR_STEPS = 50
CURVE_POINTS = 25  # at most


class Study(NamedTuple):
    panels: dict[str, dict[str, Any]]  # the settings that all sides of one comparison share
    sides: dict[str, dict[str, Any]]
    episodes: int
    seeds: int = 3


def algorithms(*names: str, **shared: Any) -> dict[str, dict[str, Any]]:
    return {name: {"algo": name, **shared} for name in names}


def lqr(**steps: int) -> dict[str, dict[str, Any]]:
    return {
        f"{size[1:]}-D": {
            "env": "bdq/LQR-v0",
            "env_args": {"dimensions": int(size[1:])},
            "steps": n,
        }
        for size, n in steps.items()
    }


ONE_STEP = {"gamma": 0.95, "trace_decay": 0}
FINE = {"bins": 17, "epsilon": 0.35, **ONE_STEP}
ON_THE_GRID = {"double_q": True, "trace_decay": 0.8, "steps_per_update": 32, "batch_size": 128}
STUDIES = {
    "pendulum": Study(
        {"InvertedPendulum": {"env": "InvertedPendulum-v5", "steps": 100_000}},
        algorithms(*(name for name in ALGORITHMS if not ALGORITHMS[name].imitates)),
        episodes=10,
        seeds=1,
    ),
    "lqr": Study(
        lqr(d1=60_000, d2=100_000, d4=250_000, d16=700_000),
        algorithms("bdq", knots=5, **FINE) | algorithms("additive-q", **FINE),
        episodes=200,
    ),
    "lqr-wires": Study(
        lqr(d1=60_000, d2=100_000),
        algorithms("wire-fit", wires=24, noise=0.5, **ONE_STEP),
        episodes=200,
    ),
    "reachers": Study(
        {
            f"{joints} joints, {bins} bins": {
                "env": f"bdq/Reacher{joints}DOF-v0",
                "bins": bins,
                "steps": 100_000 if bins**joints < 10_000 else 40_000,
            }
            for bins, joints in itertools.product((5, 9), (3, 4, 5))
        },
        # Without knots, which only one side could use.
        algorithms("bdq", knots=0, **ON_THE_GRID) | algorithms("dueling-ddqn", **ON_THE_GRID),
        episodes=100,
    ),
    "baselines": Study(
        {
            n: {"env": f"{n}-v5", "steps": 150_000}
            for n in ("Reacher", "Hopper", "Walker2d", "Humanoid")
        },
        algorithms("bdq", "idq", "ddpg"),
        episodes=10,
    ),
    "asteroids": Study(
        {"Asteroids": {"algo": "additive-q", "steps": 50_000, "eval_episodes": 0}},
        {"joint": {"env": "bdq/Asteroids-v0"}, "factored": {"env": "bdq/AsteroidsFactored-v0"}},
        episodes=10,
    ),
}


@torch_set_up(1)
def update_seconds(learner: Learner) -> float:
    """With its targets, and with no simulating: the quickest of three rounds."""
    arguments = learner.replay, UPDATES_PER_ROUND, UpdateContext(1e-4, 0, 0, 1), learner.rng
    rounds = timeit.repeat(lambda: learner.agent.learn(*arguments), number=1, repeat=3)
    return min(rounds) / UPDATES_PER_ROUND


def measure(settings: dict[str, Any], episodes: int) -> dict[str, Any]:
    """Train on one core, then play the best policy on held-out seeds."""
    learners: list[Learner] = []
    with tempfile.TemporaryDirectory() as folder:
        run = train(out=folder, threads=1, progress=False, callback=learners.append, **settings)
        rows, actor = run.metrics(), run.snapshot().actor()
    env: Any = gymnasium.make(settings["env"], **settings.get("env_args", {}))
    total, steps, shots = 0.0, 0, 0
    starts = []
    for episode in range(episodes):
        observation, done = env.reset(seed=HELD_OUT + episode)[0], False
        starts.append(observation)
        while not done:
            observation, reward, *ends, _ = env.step(action := actor.act(observation))
            total, steps, done = total + reward, steps + 1, any(ends)
            if "Asteroids" in settings["env"]:
                joint = env.get_wrapper_attr("func")(action) if np.ndim(action) else action
                shots += "FIRE" in env.unwrapped.get_action_meanings()[joint]
    result = {
        "return": total / episodes,
        "length": steps / episodes,
        "seconds": rows[-1]["seconds"],
    }
    if "DOF" in settings["env"]:
        result["ms an update"] = 1000 * update_seconds(learners[0])
    if "Asteroids" in settings["env"]:
        result["share of steps firing"] = shots / steps
    if "LQR" in settings["env"]:
        system = env.unwrapped
        optimum = sum(system.optimal_cost(start, LQR_STEPS) for start in starts)
        drifts = [
            np.array(starts) @ np.linalg.matrix_power(system.A.T, t) for t in range(LQR_STEPS)
        ]
        result["cost / optimum"] = -total / optimum
        result["doing nothing / optimum"] = np.square(drifts).sum() / optimum
    curve = [(row["step"], round(row["return"], 2)) for row in rows if "return" in row]
    curve = curve[:: -(1 + len(curve) // CURVE_POINTS)][::-1]
    return {**{key: float(f"{value:.4g}") for key, value in result.items()}, "curve": curve}


def run_study(name: str, scale: float, folder: Path, cores: list[int] | None) -> None:
    study, results = STUDIES[name], Results(folder / f"{name}.json")
    commands = {}
    for seed, panel, side in itertools.product(range(study.seeds), study.panels, study.sides):
        settings = {**study.panels[panel], **study.sides[side], "seed": seed}
        settings["steps"] = round(settings["steps"] * scale)
        job = json.dumps([settings, study.episodes])
        commands[f"{panel}, {side}, seed {seed}"] = [
            sys.executable,
            "-m",
            __spec__.name,
            "--job",
            job,
        ]
    run_jobs(results, commands, cores)

    columns = min(len(study.panels), 2 if len(study.panels) == 4 else 3)
    lines = len(study.panels) // columns
    figure = Figure(figsize=(1 + 3.4 * columns, 3 * lines), layout="constrained")
    for axes, panel in zip(
        figure.subplots(lines, columns, squeeze=False).flat, study.panels, strict=True
    ):
        curves = {}
        for side in study.sides:
            runs = [results.all()[f"{panel}, {side}, seed {seed}"] for seed in range(study.seeds)]
            curves[side] = [tuple(zip(*run.pop("curve"), strict=True)) for run in runs]
            print(f"{name}, {panel}, {side}:", {key: [run[key] for run in runs] for key in runs[0]})
        draw_curves(axes, curves)
        axes.set(title=panel, xlabel="steps", ylabel="return while exploring")
    figure.axes[0].legend()
    save_figure(figure, folder / f"{name}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"from {', '.join(STUDIES)}; by default all")
    parser.add_argument("--scale", type=float, default=1, help="of every budget; use a new --out")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results/studies"))
    parser.add_argument("--cores", nargs="+", type=int, help="by default, all")
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.job:
        print(json.dumps(measure(*given.job)))
    else:
        given.out.mkdir(parents=True, exist_ok=True)
        for name in given.names or STUDIES:
            run_study(name, given.scale, given.out, given.cores)
