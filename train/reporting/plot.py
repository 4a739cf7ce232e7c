"""Learning curves. Runs that differ only in their seed are one line, with a band for the range."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from bdq.errors import ConfigError
from bdq.files import replacing
from bdq.train.checkpoint.run_dir import Run
from bdq.train.config.file import read_settings
from bdq.train.envs.info import PREFIX

Curve = tuple[Sequence[float], Sequence[float]]
POINTS = 400
NOT_A_DIFFERENCE = {"seed", "threads"}
MOST_SETTINGS_IN_A_LABEL = 3
AXIS_NAMES = {"return": "return while exploring", "eval_return": "greedy return", "step": "steps"}


def plot(
    runs: Sequence[Run], out: Path, x: Literal["step", "seconds"] = "step", y: str | None = None
) -> None:
    """`y` is a key of metrics.jsonl; by default the return, or the loss for logged data."""
    metrics = [run.metrics() for run in runs]
    keys = {key for rows in metrics for row in rows for key in row}
    y = y or ("return" if "return" in keys else "loss")
    y = PREFIX + y if y not in keys and PREFIX + y in keys else y
    lines: dict[str, list[Curve]] = {}
    for run, rows, label in zip(runs, metrics, _labels(runs), strict=True):
        if not (points := [row for row in rows if y in row]):
            known = ", ".join(dict.fromkeys(key for row in rows for key in row)) or "no rows yet"
            raise ConfigError(f"{run.metrics_file} has no {y!r}; it has {known}")
        lines.setdefault(label, []).append(([p[x] for p in points], [p[y] for p in points]))
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    draw_curves(axes, lines)
    axes.set_xlabel(AXIS_NAMES.get(x, x))
    axes.set_ylabel(AXIS_NAMES.get(y, y), parse_math=False)
    legend = axes.legend(axes.lines, [f"{name} (n={len(c)})" for name, c in lines.items()])
    for text in legend.get_texts():
        text.set_parse_math(False)  # a label is the user's text
    save_figure(figure, out)


def draw_curves(axes: Axes, lines: dict[str, list[Curve]]) -> None:
    """Each line is the mean of its curves, wherever at least one of them has data."""
    for label, curves in lines.items():
        grid = np.unique(np.concatenate([xs for xs, _ in curves]))
        grid = grid[np.unique(np.linspace(0, len(grid) - 1, POINTS).astype(int))]
        values = np.array([np.interp(grid, *curve, left=np.nan, right=np.nan) for curve in curves])
        marker = "o" if len(grid) == 1 else ""
        (line,) = axes.plot(grid, np.nanmean(values, 0), label=label, marker=marker)
        band = np.nanmin(values, 0), np.nanmax(values, 0)
        axes.fill_between(grid, *band, color=line.get_color(), alpha=0.2, linewidth=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)


def save_figure(figure: Figure, out: Path) -> None:
    if out.suffix not in (".png", ".svg", ".pdf"):
        raise ConfigError(f"a plot is a .png, an .svg or a .pdf, not {out.name!r}")
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as file:
        figure.savefig(file, format=out.suffix[1:], dpi=110)


def _labels(runs: Sequence[Run]) -> list[str]:
    """Each run's task and the settings in which the runs differ."""
    configs: list[dict[str, Any]] = [read_settings(run.config_file) for run in runs]
    keys = [
        key for key in dict.fromkeys(k for c in configs for k in c) if key not in NOT_A_DIFFERENCE
    ]
    differing = [key for key in keys if len({str(config.get(key)) for config in configs}) > 1]
    groups = [str([config.get(key) for key in differing]) for config in configs]
    shown = [key for key in differing if key not in ("env", "dataset")]
    labels: dict[str, str] = {}
    for run, config, group in zip(runs, configs, groups, strict=True):
        task = config.get("env") or config.get("dataset") or run.path.name
        settings = [f"{key}={config.get(key)}" for key in shown[:MOST_SETTINGS_IN_A_LABEL]]
        label = " ".join([task, *settings])
        labels.setdefault(group, f"{label} ({run.path})" if label in labels.values() else label)
    return [labels[group] for group in groups]
