"""Running a sweep's trials on Ray Tune. Each trial is an ordinary run folder."""

import json
import logging
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from bdq.errors import ConfigError, TrainingError, needs_extra
from bdq.files import replacing
from bdq.train.checkpoint.run_dir import Run
from bdq.train.config import resolve
from bdq.train.envs.make import Factory
from bdq.train.envs.trial import examine
from bdq.train.evaluate import evaluate_on
from bdq.train.launch import resume, train
from bdq.train.sources.ray_setup import private_ray

from .plan import Trial, read_trials

log = logging.getLogger(__name__)
PLAN_FILE, RESULT_FILE = "sweep.json", "result.json"
SCORED_EPISODES = 10  # on seeds that neither training nor the choice of the best policy used
RETRIES = 5  # of a trial whose worker was lost


def sweep(file: Path, out: Path, address: str | None = None) -> list[dict[str, Any]]:
    """Run the trials that `out` lacks, and return the variants, best first."""
    trials, out = read_trials(file), out.absolute()
    first = trials[0].settings
    config = resolve(first)
    examine(Factory(first["env"], config), config)  # a mistake shows here, not in every trial
    _claim(out, trials)
    if waiting := [trial for trial in trials if not (out / trial.name / RESULT_FILE).exists()]:
        log.info("%d of %d trials to run", len(waiting), len(trials))
        _run_on_ray(waiting, out, address)
    ranking = _rank(trials, out)
    with replacing(out / "ranking.json") as ranking_file:
        ranking_file.write(json.dumps(ranking, indent=1).encode())
    return ranking


def _run_on_ray(trials: list[Trial], out: Path, address: str | None) -> None:
    home, folder = None if address else str(Path.home()), os.getcwd()
    with (
        private_ray(local=not address),
        tempfile.TemporaryDirectory() as scratch,
    ):
        with needs_extra("ray"):
            import ray
            from ray import tune

        # Finding a TPU would make Ray ask Google's metadata service about it.
        own: dict[str, Any] = (
            {} if address else {"include_dashboard": False, "resources": {"TPU": 0}}
        )
        try:
            ray.init(address or "local", logging_level=logging.ERROR, **own)
        except (ConnectionError, ValueError) as error:
            raise ConfigError(f"cannot reach Ray at {address}: {error}") from None

        def run_one(point: dict[str, int]) -> None:
            if home:
                os.environ["HOME"] = home
            if os.path.isdir(folder):
                os.chdir(folder)  # paths and modules in the settings mean what they did to the user
            _run_trial(trials[point["trial"]], out)

        def cores(point: dict[str, int]) -> Any:
            return {"cpu": trials[point["trial"]].settings["threads"]}

        try:
            tune.Tuner(
                tune.with_resources(run_one, cores),
                param_space={"trial": tune.grid_search(range(len(trials)))},
                tune_config=tune.TuneConfig(reuse_actors=True),  # or each trial imports torch
                run_config=tune.RunConfig(
                    storage_path=scratch, failure_config=tune.FailureConfig(RETRIES), verbose=0
                ),
            ).fit()
        finally:
            ray.shutdown()


def _run_trial(trial: Trial, out: Path) -> None:
    if not (out / PLAN_FILE).exists():
        raise ConfigError(f"this node cannot see {out}: put the sweep on storage that all share")
    run = Run(out / trial.name)
    result: dict[str, Any]
    try:
        if run.latest_file.exists():
            resume(run, progress=False)
        else:
            train(out=run, progress=False, **trial.settings)
        snapshot = run.snapshot()
        result = {
            "return": evaluate_on(snapshot.actor(), snapshot.config, SCORED_EPISODES, 0).mean_return
        }
    except TrainingError as error:
        if isinstance(error.__cause__, OSError):
            raise  # such as a full disk, which says nothing about the settings
        result = {"error": str(error)}
    with replacing(run.path / RESULT_FILE) as file:
        file.write(json.dumps(result).encode())
    print(trial.name, json.dumps(result), file=sys.stderr)


def _claim(out: Path, trials: list[Trial]) -> None:
    plan = json.dumps(trials)
    if not (out / PLAN_FILE).exists():
        Run(out).refuse_if_taken()
        out.mkdir(parents=True, exist_ok=True)
        with replacing(out / PLAN_FILE) as file:
            file.write(plan.encode())
    elif (out / PLAN_FILE).read_text() != plan:
        raise ConfigError(f"{out} holds a sweep with other settings: choose another folder")


def _rank(trials: list[Trial], out: Path) -> list[dict[str, Any]]:
    """A variant with a failed seed has no mean: leaving that seed out would flatter it."""
    variants: dict[str, dict[str, Any]] = {}
    for trial in trials:
        if not (file := out / trial.name / RESULT_FILE).exists():
            raise TrainingError(f"{trial.name} did not finish: run the sweep again to go on")
        variant = variants.setdefault(
            trial.name.partition("-")[0], {"settings": trial.varied, "runs": {}}
        )
        variant["runs"][trial.name] = json.loads(file.read_text())
    for variant in variants.values():
        returns = [result.get("return") for result in variant["runs"].values()]
        variant["mean_return"] = None if None in returns else float(np.mean(returns))
    return sorted(
        variants.values(), key=lambda v: (v["mean_return"] is None, -(v["mean_return"] or 0))
    )
