from argparse import Namespace

from .arguments import Parser


def add_arguments(parser: Parser) -> None:
    parser.add_argument("run", metavar="RUN", help="the run folder")


def run(arguments: Namespace) -> None:
    from bdq.train import resume

    print(resume(arguments.run).path)
