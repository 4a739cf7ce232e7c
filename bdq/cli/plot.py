from argparse import Namespace
from pathlib import Path

from .arguments import Output, Parser


def add_arguments(parser: Parser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="run folders, or a sweep's folder")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.png")
    parser.add_argument("--x", choices=["step", "seconds"], default="step")
    parser.add_argument("--y", help="a key of metrics.jsonl, such as eval_return [return]")


def run(arguments: Namespace, output: Output) -> None:
    from bdq.train.checkpoint.run_dir import Run
    from bdq.train.reporting.plot import plot

    runs: list[Run] = []
    for path in map(Path, arguments.runs):
        inside = sorted(file.parent for file in path.glob("*/metrics.jsonl"))
        runs += map(Run, [path] if Run(path).metrics_file.exists() or not inside else inside)
    plot(runs, arguments.out, arguments.x, arguments.y)
    output(arguments.out)
