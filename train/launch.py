"""Starting and resuming a run: where its parts are wired together."""

import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

from bdq.errors import ConfigError, TrainingError
from bdq.settings import read_toml
from bdq.spec import Spec

from .checkpoint.archive import read_archive
from .checkpoint.run_dir import Run
from .config import Config
from .envs.make import EnvSource
from .hardware import is_large, torch_set_up, usable_cores
from .learner import Learner
from .loop import Loop
from .reporting.report import Reporter
from .sources.online import Task

if TYPE_CHECKING:
    from .sources.offline import DatasetTask

log = logging.getLogger(__name__)
AnyPath = str | os.PathLike[str]
Callback = Callable[[Learner], bool | None]

MAY_CHANGE_ON_RESUME = {"steps", "seconds", "threads", "device", "precision"}
# What a policy's weights mean, which a run that starts from them takes unless told otherwise.
INHERITED = {"algo", "bins", "bin_power", "action_bounds", "hidden", "head_hidden", "layer_norm"}
INHERITED |= {"normalize", "knots", "wires", "edges", "gamma", "value_scale"}


@torch_set_up(1)
def train(
    env: EnvSource | None = None,
    out: AnyPath | None = None,
    *,
    config: AnyPath | None = None,
    progress: bool = True,
    callback: Callback | None = None,
    **settings: Any,
) -> Run:
    """Train a policy into the new folder `out`.

    Args:
        env: a Gymnasium id, a function that makes an environment or a vector environment, or a
            ready vector environment (which leaves nothing to evaluate on).
        config: a TOML file of settings.
        progress: show progress on stderr.
        callback: called with the learner after each round. Return True to save and stop.
        settings: any of `bdq.train.config.Config`'s, such as `steps`, `seconds` or `seed`.
    """
    if out is None:
        raise ConfigError("give `out`, the folder for the run")
    run = Run(out)
    given = {name: value for name, value in settings.items() if value is not None}
    if env is not None:
        given["env"] = env if isinstance(env, str) else None
    stored = read_toml(Path(config)) if config else {}
    chosen = Config.resolve(stored, given)
    run.refuse_if_taken()
    if chosen.init:
        earlier = Run(chosen.init).snapshot().config.model_dump(include=INHERITED)
        chosen = Config.resolve({}, {**earlier, **chosen.model_dump(include={*stored, *given})})
    task = _task_of(env, chosen)
    learner = Learner(task.spec, task.config, task.stacked_frames)
    if chosen.init:
        learner.start_from(Run(chosen.init))
    task.prepare(learner)
    with run.locked():
        run.refuse_if_taken()
        learner.save(run.latest_file)  # first, so that a run killed at any moment can resume
        run.write_config(task.config)
        _drive(run, learner, task, progress, callback)
    return run


@torch_set_up(1)
def resume(
    run: AnyPath,
    env: EnvSource | None = None,
    *,
    progress: bool = True,
    callback: Callback | None = None,
) -> Run:
    """Continue from the last checkpoint. A run trained from a factory needs it again as `env`.

    To train for longer, raise the budget in the run's config.toml first.
    """
    run = Run(run)
    checkpoint = run.policy_file("latest")
    with run.locked():
        description, _ = read_archive(checkpoint)
        spec, before = Spec.from_dict(description["spec"]), Config.parse(description["config"])
        if not run.config_file.exists():
            run.write_config(before)
        config = Config.resolve(read_toml(run.config_file), {})
        changed = {name for name, value in config if value != getattr(before, name)}
        if fixed := sorted(changed - MAY_CHANGE_ON_RESUME):
            raise ConfigError(f"{run.config_file} was edited, and a run cannot change {fixed}")
        task = _task_of(env, config)
        now = task.spec.contract, task.spec.bins, task.config.envs
        if now != (spec.contract, spec.bins, config.envs):
            raise ConfigError("the environment's spaces or count have changed since the run began")
        learner = Learner(spec, task.config, task.stacked_frames)
        learner.restore(checkpoint)
        if learner.progress >= 1:
            log.info("the run is complete; raise the budget in %s to go on", run.config_file)
        else:
            _drive(run, learner, task, progress, callback)
    return run


def _task_of(env: EnvSource | None, config: Config) -> "Task | DatasetTask":
    if not config.dataset:
        return Task(env, config)
    if env is not None:
        raise ConfigError("learn from an environment or from a dataset, not both")
    from .sources.offline import DatasetTask  # needs the `offline` extra

    return DatasetTask(config)


def _drive(
    run: Run,
    learner: Learner,
    task: "Task | DatasetTask",
    progress: bool,
    callback: Callback | None,
) -> None:
    with ExitStack() as stack:
        signals = stack.enter_context(_deferred_signals())
        spare_cores = max(usable_cores(task.config) - task.workers, 1)
        stack.enter_context(torch_set_up(spare_cores if is_large(learner.policy) else 1))
        experience, evaluator = task.experience(learner, stack), task.evaluator(learner, stack)
        try:
            with closing(Reporter(learner, run, progress)) as reporter:
                Loop(run, learner, experience, evaluator, reporter).train(
                    lambda _: bool(signals or (callback and callback(learner)))
                )
        except OSError as error:
            raise TrainingError(
                f"cannot write to {run.path}: {error.strerror}. The last checkpoint is whole: "
                "make room, then continue with `bdq resume`"
            ) from error
        if signals:
            log.info("saved at step %d; continue with `bdq resume`", learner.counters.step)
        elif not learner.counters.updates:
            log.warning("the policy is untrained: the budget ended before the first update")


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Hold Ctrl-C and SIGTERM until the run is saved. A later one ends it at once."""
    caught: list[int] = []
    first_at = 0.0

    def leave() -> None:
        raise KeyboardInterrupt if caught[0] == signal.SIGINT else SystemExit(128 + caught[0])

    def hold(number: int, _: object) -> None:
        nonlocal first_at
        first_at = first_at if caught else monotonic()
        caught.append(number)
        if monotonic() - first_at > 1:  # `timeout` and the like send one signal twice
            leave()

    numbers = (signal.SIGINT, signal.SIGTERM)
    main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, hold) for number in numbers if main}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if caught:
        leave()
