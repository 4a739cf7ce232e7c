from argparse import Namespace
from pathlib import Path

from bdq.errors import ConfigError
from bdq.train.config import Config

from .arguments import Output, Parser, add_settings, given_settings


def add_arguments(parser: Parser) -> None:
    parser.add_argument("task", nargs="?", metavar="ENV", help="the same as --env")
    parser.add_argument("--out", required=True, metavar="RUN", help="the new run folder")
    parser.add_argument("--config", metavar="FILE.toml", help="settings; flags override them")
    add_settings(parser, Config, skip={"constants"})


def run(arguments: Namespace, output: Output) -> None:
    from bdq.train import train

    settings = given_settings(arguments, Config)
    if arguments.task and settings.setdefault("env", arguments.task) != arguments.task:
        raise ConfigError(f"give one environment, not both {arguments.task} and {settings['env']}")
    train(out=arguments.out, config=arguments.config, **settings)
    output(Path(arguments.out))
