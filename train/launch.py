"""Starting and resuming a run: where its parts are wired together."""

import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from bdq.errors import ConfigError, TrainingError
from bdq.recordings import is_recording
from bdq.spec import Spec

from .checkpoint.run_dir import Run
from .checkpoint.versions import read_checkpoint
from .config import Config, resolve
from .config.algorithms import ALGORITHMS
from .config.defaults import default_algo
from .config.file import config_text, overridden, read_chosen, read_settings
from .envs.make import EnvSource
from .hardware import float32_convolutions, torch_set_up
from .learner import Learner
from .loop import Loop
from .reporting.report import Reporter
from .signals import DeferredSignals
from .sources.base import Feed, Source
from .sources.offline import OfflineSource
from .sources.online import online_source

log = logging.getLogger(__name__)
AnyPath = str | os.PathLike[str]
Callback = Callable[[Learner], bool | None]

MAY_CHANGE_ON_RESUME = {"steps", "seconds", "threads", "device", "precision"}
MAY_CHANGE_ON_RESUME |= {"workers", "address", "step_timeout"}
# These give a policy's weights their meaning, so a run with `init` takes them from the earlier run.
INTERFACE = {"action_bounds", "smoothing", "max_change", "history", "privileged", "normalize"}
INHERITED = INTERFACE | {"algo", "bins", "bin_power", "hidden", "head_hidden", "layer_norm"}
INHERITED |= {"knots", "wires", "edges", "gamma", "value_scale", "constants"}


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
    chosen = overridden(read_chosen(Path(config)) if config else {}, given)
    if "constants" in chosen:
        raise ConfigError("unknown setting 'constants'")
    named = Config.parse(chosen)
    if named.dataset and (os.path.isfile(named.dataset) or is_recording(named.dataset)):
        chosen["dataset"] = os.path.abspath(named.dataset)  # to resume from any folder
    earlier = Run(named.init) if named.init else None
    inherited = _inherited(earlier.snapshot().config, chosen) if earlier else {}
    before_traits = resolve(chosen, inherited=inherited)
    run.refuse_if_taken()
    with _source_of(env, before_traits) as source, _memory_errors():
        resolved = resolve(chosen, source.traits, inherited)
        learner = Learner(source.spec, resolved, source.traits.stacked_frames, source.goals)
        if earlier:
            learner.start_from(earlier)
        with source.open(learner) as feed, run.locked():
            run.refuse_if_taken()
            run.save(learner.save, run.latest_file)  # first, so that a killed run can resume
            run.write_config(config_text(resolved, chosen))
            _drive(run, learner, feed, progress, callback)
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
        description, _ = read_checkpoint(checkpoint)
        spec, before = Spec.from_dict(description["spec"]), Config.parse(description["config"])
        if not run.config_file.exists():
            run.write_config(config_text(before, Config.model_fields))
        config = _edited(before, run.config_file)
        with _source_of(env, config, spec) as source, _memory_errors():
            learner = Learner(
                _continued(spec, source, config), config, source.traits.stacked_frames, source.goals
            )
            learner.restore(checkpoint)
            if learner.progress >= 1:
                log.info("the run is complete; raise the budget in %s to go on", run.config_file)
                return run
            with source.open(learner) as feed:
                _drive(run, learner, feed, progress, callback)
    return run


def _inherited(earlier: Config, chosen: dict[str, Any]) -> dict[str, Any]:
    """Between a log's algorithms and the others, only the policy's interface is handed down."""
    algo = chosen.get("algo") or default_algo(chosen)
    if ALGORITHMS[algo].imitates != ALGORITHMS[earlier.algo].imitates:
        return earlier.model_dump(include=INTERFACE | {"gamma"})
    return earlier.model_dump(include=INHERITED)


def _continued(spec: Spec, source: Source, config: Config) -> Spec:
    """A resumed run's spec, if its source is still the same task."""
    if spec.wrappers is None:  # bdq 0.1.0 did not look for them
        spec = replace(spec, wrappers=source.spec.wrappers)
    changed = spec.conflicts(source.spec)
    changed += ["number of environments"] * (
        source.traits.fixed.get("envs", config.envs) != config.envs
    )
    if changed:
        task = "log" if config.dataset else "environment"
        raise ConfigError(f"the {task} has changed since the run began: {', '.join(changed)}")
    return spec


def _edited(config: Config, file: Path) -> Config:
    """A checkpoint's settings, with the changes in the run's config file that a run can take."""
    stored = read_settings(file)
    kept = config.model_dump(exclude=MAY_CHANGE_ON_RESUME)
    edited = Config.parse(kept | stored)
    changed = {name for name, value in edited if value != getattr(config, name)}
    if fixed := sorted(changed - MAY_CHANGE_ON_RESUME):
        raise ConfigError(f"{file} was edited, and a run cannot change {fixed}")
    if not (edited.steps or edited.seconds):
        raise ConfigError(f"{file} has no budget: give it steps or seconds")
    return edited


def _source_of(
    env: EnvSource | None, config: Config, known: Spec | None = None
) -> AbstractContextManager[Source]:
    if not config.dataset:
        return online_source(env, config, known)
    if env is not None:
        raise ConfigError("learn from an environment or from a dataset, not both")
    return nullcontext(OfflineSource(config))


@contextmanager
def _memory_errors() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:  # torch has no class of its own for the CPU's
        if not (isinstance(error, MemoryError) or "memory" in str(error)):
            raise
        raise TrainingError(
            "the run does not fit in memory: lower hidden, bins, batch_size, envs or replay_size"
        ) from error


def _drive(
    run: Run, learner: Learner, feed: Feed, progress: bool, callback: Callback | None
) -> None:
    with DeferredSignals() as signals, float32_convolutions(learner.policy.device):
        try:
            with closing(Reporter(learner, run, progress)) as reporter:
                Loop(run, learner, feed, reporter, lambda: signals.caught_at).train(callback)
        except OSError as error:
            raise TrainingError(
                f"cannot write to {run.path}: {error.strerror}. The last checkpoint is whole: "
                "make room, then continue with `bdq resume`"
            ) from error
        if signals.caught_at < math.inf:
            log.info("saved at step %d; continue with `bdq resume`", learner.counters.step)
        elif not learner.counters.updates:
            log.warning("the policy is untrained: the budget ended before the first update")
