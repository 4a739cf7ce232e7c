from argparse import Namespace
from pathlib import Path

from .arguments import Output, Parser


def add_arguments(parser: Parser) -> None:
    parser.epilog = "To train for longer, raise the budget in the run's config.toml first."
    parser.add_argument("run", metavar="RUN", help="the run folder")


def run(arguments: Namespace, output: Output) -> None:
    from bdq.train import resume

    resume(arguments.run)
    output(Path(arguments.run))
