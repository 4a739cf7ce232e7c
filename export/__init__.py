"""Exporting a run's policy as one ONNX file."""

import os
from pathlib import Path
from typing import Literal

from bdq.errors import ConfigError, ModelError, needs_extra
from bdq.files import replacing

__all__ = ["export"]


def export(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    checkpoint: Literal["best", "latest"] = "best",
    wrapped: bool = False,
) -> Path:
    """Write the policy to `out`, but only if the file then acts as the torch policy does.

    `wrapped` confirms that the controller applies the wrappers that the policy was trained through.
    """
    with needs_extra("train"):
        from bdq.serve.model import Model
        from bdq.train.checkpoint.run_dir import Run

        from .graph import build_graph, seal
        from .verify import check_parity, self_test_cases

    folder, out = Run(run), Path(out)
    own_files = folder.config_file, folder.metrics_file, folder.latest_file, folder.best_file
    if out.is_dir() or out.resolve() in [file.resolve() for file in own_files]:
        raise ConfigError(f"{out} is a folder or a part of the run: name an .onnx file")
    snapshot = folder.snapshot(checkpoint)
    if snapshot.spec.wrappers and not wrapped:
        raise ConfigError(
            f"the policy was trained through {', '.join(snapshot.spec.wrappers)}, and would give "
            "the bare robot wrong actions. Train without that or, if your controller applies the "
            "same, export with --wrapped"
        )
    if not len(snapshot.observations):
        raise ModelError(f"{folder.path} has not saved a trained policy yet")
    snapshot.check_finite()
    data = seal(build_graph(snapshot), snapshot.spec, self_test_cases(snapshot))
    check_parity(snapshot, Model(data))
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as file:
        file.write(data)
    return out
