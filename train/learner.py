"""All that a run has learned and counted: what a checkpoint holds, and resuming restores."""

import copy
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from bdq import __version__
from bdq.errors import ConfigError, ModelError, TrainingError
from bdq.spec import Spec

from .agents import build_agent
from .agents.base import UpdateContext, polyak_update
from .agents.distillation import distil
from .agents.schedules import linear_schedule
from .checkpoint.run_dir import Run
from .checkpoint.snapshot import Snapshot
from .checkpoint.versions import read_checkpoint
from .config import Config
from .config.algorithms import ALGORITHMS
from .config.defaults import TABLE_COLUMNS, UPDATES_PER_ROUND
from .hardware import learning_device
from .inputs import stored_spec
from .means import Means
from .networks.policy import Policy, build_policy
from .replay.buffer import Replay, Rollout
from .replay.hindsight import Goals, Hindsight
from .replay.statistics import Statistics

SAMPLE_ROWS = 1_024  # kept with a policy, unless they would pass SAMPLE_BYTES
SAMPLE_BYTES = 2**20
# The weight average spans at most this share of the updates so far: early weights age quickly.
AVERAGED_SHARE = 0.1


@dataclass
class Counters:
    step: int = 0  # in the budget's unit: environment steps, or updates on a log
    updates: int = 0
    seconds: float = 0.0
    next_evaluation: int = 0  # a step
    compared_step: int = 0  # the last at which the policy was compared with the best one
    evaluation_seconds: float = 0.0  # that the last evaluation took
    metrics_bytes: int = 0  # of metrics.jsonl; later rows are from steps that a crash lost


class Learner:
    """`agent.policy` learns and explores. `policy`, the result, is that or its running average."""

    def __init__(
        self, spec: Spec, config: Config, stacked_frames: int = 0, goals: Goals | None = None
    ) -> None:
        self.spec, self.config, stored = spec, config, stored_spec(spec)
        self._hindsight = None
        if goals and config.hindsight:
            self._hindsight = Hindsight(goals, stored.observation, config.hindsight)
        device = learning_device(config, spec.observation.is_image)
        self._begin_with(build_policy(spec, config).to(device))
        self.replay = Replay(
            stored,
            config.replay_size,
            config.envs,
            config.rollout,
            config.priority_alpha,
            stacked_frames,
            device,
        )
        self.statistics = Statistics(stored.observation)
        self.rng = np.random.default_rng(config.seed)
        self.counters = Counters()

    def _begin_with(self, policy: Policy) -> None:
        self.agent = build_agent(policy, self.spec, self.config)
        self.agent.hindsight = self._hindsight
        self.policy = policy
        if self.config.averaged_updates:
            self.policy = Policy(policy.features, copy.deepcopy(policy.network), policy.spec)

    @property
    def progress(self) -> float:
        """The share of the budget that is spent. Schedules follow it."""
        if self.config.seconds:
            # Training ends early enough for the last evaluation to fit in the budget.
            return self.counters.seconds / (
                self.config.seconds - min(self.counters.evaluation_seconds, self.config.seconds / 5)
            )
        assert self.config.steps
        return self.counters.step / self.config.steps

    def add_rollout(self, rollout: Rollout) -> None:
        self.replay.add(rollout)
        self.statistics.add(rollout)
        if self.config.normalize:
            moments = self.statistics.observations.mean, self.statistics.observation_units
            self.agent.fit(*(self._hindsight.share_scale(*moments) if self._hindsight else moments))

    def learn(self, updates: int, interrupted: Callable[[], bool]) -> Means:
        """Run this many updates, in rounds of about equal size, and return their figures."""
        config, counters, figures = self.config, self.counters, Means()
        end = counters.updates + updates
        while (left := end - counters.updates) > 0 and not interrupted():
            rounds = 1 if self.agent.on_policy else math.ceil(left / UPDATES_PER_ROUND)
            count = math.ceil(left / rounds)
            context = UpdateContext(
                linear_schedule(config.learning_rate, self.progress),
                counters.step,
                counters.updates,
                self.statistics.reward_scale(config.value_scale, config.gamma),
                self.statistics.reward_limit(config.value_scale, config.gamma),
                needs_float32=not config.normalize and self.statistics.off_centre,
                progress=self.progress,
                typical_reward=self.statistics.typical_reward,
                reward_range=self.statistics.reward_range,
            )
            result = self.agent.learn(self.replay, count, context, self.rng)
            counters.updates += count
            if not math.isfinite(result["loss"]):
                raise TrainingError(
                    f"stopped at step {counters.step:,}: the loss is not finite. Lower "
                    "learning_rate, and leave normalize and value_scale on"
                )
            figures.add({**result, "learning_rate": context.learning_rate}, count)
            if span := min(config.averaged_updates, AVERAGED_SHARE * counters.updates):
                tau = -math.expm1(-count / span)
                polyak_update(self.policy.network, self.agent.policy.network, tau)
        return figures

    def snapshot(self, eval_return: float | None = None) -> Snapshot:
        config, seen = self.config, self.statistics.steps > 0
        size = self.spec.observation.size
        dataset = config.dataset
        provenance = {
            "bdq": __version__,
            "env": config.env,
            "dataset": Path(dataset).name if dataset and Path(dataset).is_absolute() else dataset,
            **{name: getattr(config, name) for name in ("algo", "preset", "seed")},
            # Only that there are some: arguments can hold paths and keys.
            "env_customised": bool(config.env_args or config.wrappers or config.max_episode_steps),
            "step": self.counters.step,
            "eval_return": eval_return,
        }
        if columns := config.model_dump(include=TABLE_COLUMNS, exclude_none=True):
            provenance["columns"] = columns  # so that `bdq eval` finds them in another table
        if config.bad_values:  # or it would take them for readings
            provenance["bad_values"] = config.bad_values
        spec = replace(
            self.spec,
            seen_low=tuple(self.statistics.observations.low[:size].tolist()) if seen else (),
            seen_high=tuple(self.statistics.observations.high[:size].tolist()) if seen else (),
            provenance=provenance,
        )
        arrays = self.replay.arrays
        steps = np.flatnonzero(arrays["is_step"][: self.replay.used_rows])
        most = min(SAMPLE_ROWS, max(32, SAMPLE_BYTES // (4 * (size + spec.state_size))))
        rows = np.random.default_rng(0).choice(steps, min(most, len(steps)), replace=False)
        masks = arrays["masks"][rows] if spec.masked else None
        observations, states = self.replay.observations(rows).numpy(force=True), None
        if rules := spec.state_rules:
            memory = observations[:, size : size + rules.memory_size]
            states = rules.state_behind(observations[:, :size], memory)
        if not spec.observation.is_image:
            observations = observations[:, :size]
        return Snapshot(self.policy, spec, config, observations, masks, states)

    def save(self, path: Path) -> None:
        self.snapshot().save(
            path,
            {"counters": asdict(self.counters), "rng": self.rng.bit_generator.state},
            agent=self.agent.state(),
            replay=self.replay.state(),
            statistics=self.statistics.state(),
        )

    def start_from(self, earlier: Run) -> None:
        """Take an earlier run's policy, and the statistics that its inputs and values rest on."""
        snapshot = earlier.snapshot()
        theirs, ours = snapshot.config, self.config
        # A log places its own bins, so weights that were learned with others cannot be copied.
        other_network = theirs.constants.logged_bins != ours.constants.logged_bins or (
            ALGORITHMS[theirs.algo].imitates != ALGORITHMS[ours.algo].imitates
        )
        terms = ["observation", "action", "bins", "masked", "privileged"]
        if other_network and not (self.spec.masked or self.spec.mask_in_observation):
            terms.remove("bins")
        changed = [t for t in terms if getattr(snapshot.spec, t) != getattr(self.spec, t)]
        if ours.constants.logged_bins and not other_network and theirs.bins != ours.bins:
            changed.append("bins")
        if not other_network and theirs.normalize != ours.normalize:
            changed.append("the values of normalize")  # the weights would load, and mean nothing
        if changed := changed or [
            t for t in snapshot.spec.conflicts(self.spec) if t.endswith("names")
        ]:
            raise ConfigError(f"cannot start from {earlier.path}: {', '.join(changed)} differ")
        try:
            if other_network:
                replay = read_checkpoint(earlier.latest_file, "replay")[1]["replay"]
                rows, masks = (replay[x][replay["is_step"]] for x in ("observations", "masks"))
                distil(self.policy, snapshot.policy, rows, masks, self.rng)
            else:
                self.policy.load_state_dict(snapshot.policy.state_dict())
        except RuntimeError:
            raise ConfigError(f"cannot start from {earlier.path}: its network differs") from None
        self._begin_with(self.policy)
        inherited = Statistics(stored_spec(self.spec).observation)
        inherited.restore(read_checkpoint(earlier.latest_file, "statistics")[1]["statistics"])
        if other_network:  # it took over no values, so the earlier rewards say nothing to it
            self.statistics.observations = inherited.observations
        else:
            self.statistics = inherited

    def restore(self, path: Path) -> None:
        description, parts = read_checkpoint(path, "policy", "agent", "replay", "statistics")
        try:
            self.policy.restore(parts["policy"])
            self.agent.restore(parts["agent"])
            self.replay.restore(parts["replay"])
            self.statistics.restore(parts["statistics"])
        except (RuntimeError, KeyError) as error:
            raise ModelError(f"{path} is damaged: {error}") from None
        self.replay.end_episodes()
        self.rng.bit_generator.state = description["rng"]
        self.counters = Counters(**description["counters"])
