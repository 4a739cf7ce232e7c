import atexit
import gc
import sys
from argparse import Namespace

from bdq.export import export

from .arguments import Output, Parser


def add_arguments(parser: Parser) -> None:
    parser.add_argument("run", metavar="RUN", help="the run folder")
    parser.add_argument("--out", required=True, metavar="FILE.onnx", help="the file to write")
    parser.add_argument("--checkpoint", choices=["best", "latest"], default="best")
    parser.add_argument(
        "--wrapped", action="store_true", help="the controller applies the run's wrappers itself"
    )


def run(arguments: Namespace, output: Output) -> None:
    atexit.register(gc.freeze)  # or a last collection spends a second on the exporter's objects
    # The exporter does not need this GPU compiler, which would report the frozen objects as leaks.
    sys.modules.setdefault("triton", None)  # type: ignore[arg-type]
    output(export(arguments.run, arguments.out, arguments.checkpoint, arguments.wrapped))
