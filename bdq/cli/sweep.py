import json
from argparse import Namespace
from pathlib import Path

from .arguments import Output, Parser


def add_arguments(parser: Parser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE.toml", help="the settings to try")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="new, or to resume")
    parser.add_argument(
        "--address", metavar="RAY_ADDRESS", help="a cluster; by default this machine"
    )


def run(arguments: Namespace, output: Output) -> None:
    from bdq.train.sweep.tune import sweep

    for variant in sweep(arguments.file, arguments.out, arguments.address):
        mean = "failed" if variant["mean_return"] is None else f"{variant['mean_return']:.5g}"
        output(f"{mean:>9}  {json.dumps(variant['settings'])}  {' '.join(variant['runs'])}")
