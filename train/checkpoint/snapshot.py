"""A policy at one moment of a run, with all that evaluating and exporting it need."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bdq.errors import ModelError, TrainingError
from bdq.spec import Spec
from bdq.train.config import Config
from bdq.train.networks.policy import Policy, TorchActor, build_policy

from .versions import read_checkpoint, write_checkpoint


@dataclass(frozen=True)
class Snapshot:
    policy: Policy
    spec: Spec
    config: Config
    observations: np.ndarray  # some that the run saw, for the export to check itself on
    masks: np.ndarray | None
    states: np.ndarray | None

    def samples(self, rows: Any = slice(None)) -> tuple[Any, ...]:
        """Some of the samples, as the policy's inputs: observations, masks and states."""
        return tuple(
            x if x is None else x[rows] for x in (self.observations, self.masks, self.states)
        )

    def actor(self) -> TorchActor:
        return TorchActor(self.policy, self.spec)

    def check_finite(self) -> None:
        for name, weight in self.policy.state_dict().items():
            if not weight.isfinite().all():
                raise ModelError(f"the policy's weights are not finite ({name})")

    def save(self, path: Path, more: dict[str, Any] | None = None, **parts: Any) -> None:
        try:
            self.check_finite()
        except ModelError as error:
            raise TrainingError(
                f"stopped at step {self.spec.provenance['step']:,}: {error}"
            ) from None
        samples = {"observations": self.observations, "masks": self.masks, "states": self.states}
        write_checkpoint(
            path,
            {"spec": self.spec.to_dict(), "config": self.config.model_dump(), **(more or {})},
            {
                "policy": self.policy.state(),
                "samples": {name: rows for name, rows in samples.items() if rows is not None},
                **parts,
            },
        )

    @classmethod
    def load(cls, path: Path) -> Snapshot:
        description, parts = read_checkpoint(path, "policy", "samples")
        spec = Spec.from_dict(description["spec"])
        config = Config.parse(description["config"])
        policy = build_policy(spec, config)
        try:
            policy.restore(parts["policy"])
            observations = parts["samples"]["observations"]
            masks = parts["samples"]["masks"] if spec.masked else None
            states = parts["samples"]["states"] if spec.state else None
        except (RuntimeError, KeyError) as error:
            raise ModelError(f"{path} is damaged: {error}") from None
        return cls(policy.eval(), spec, config, observations, masks, states)
