import os
from argparse import Namespace

from bdq.serve.addresses import DEFAULT_ADDRESS
from bdq.serve.client.health import check_health

from .arguments import Output, Parser, add_tls, tls_of


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "address",
        nargs="?",
        metavar="ADDRESS",
        default=os.getenv("BDQ_LISTEN") or DEFAULT_ADDRESS,
        help="HOST:PORT or unix:/path; by default where `bdq serve` would listen",
    )
    parser.add_argument("--timeout", type=float, default=2.0, help="seconds [2]")
    add_tls(parser)


def run(arguments: Namespace, output: Output) -> None:
    check_health(arguments.address, arguments.timeout, **tls_of(arguments))
    output("SERVING")
