"""Opening a SOURCE: a run folder, an ONNX file or a server."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import bdq
from bdq.actor import Actor
from bdq.errors import ConfigError, needs_extra

from .arguments import Parser, add_tls, tls_of

if TYPE_CHECKING:
    from bdq.train.checkpoint.run_dir import Run

SERVER_PREFIXES = "grpc://", "grpcs://", "http://", "https://", "dns:", "unix:"
STEP_TIMEOUT = 10.0  # seconds; a simulator can wait


def add_source(parser: Parser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="RUN, FILE.onnx or grpc://ADDRESS")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--model", default="", help="its name, on a server with several")
    parser.add_argument("--checkpoint", choices=["best", "latest"], default="best", help="of a run")
    add_tls(parser)


def open_source(arguments: Namespace) -> Actor:
    source = arguments.source
    if source.startswith(SERVER_PREFIXES):
        return bdq.connect(source, STEP_TIMEOUT, model=arguments.model, **tls_of(arguments))
    if folder := run_folder(arguments):
        with needs_extra("train"):
            return folder.snapshot(arguments.checkpoint).actor()
    if not Path(source).exists():
        raise ConfigError(f"there is no run folder or file {source}; a server is grpc://ADDRESS")
    return bdq.load(source)


def run_folder(arguments: Namespace) -> Run | None:
    if not Path(arguments.source).is_dir():
        return None
    with needs_extra("train"):
        from bdq.train.checkpoint.run_dir import Run
    return Run(arguments.source)
