"""The `bdq` command. Each subcommand is a module, imported only when it is the one to run."""

import gc
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module

from bdq import __version__
from bdq.errors import Error, needs_extra, suggestion
from bdq.logs import log_to_stderr

from .arguments import Parser

# name: (the extra that it needs, what it does)
COMMANDS = {
    "demo": ("train", "train, export, serve, and drive a simulator over gRPC"),
    "train": ("train", "train a policy into a new run folder"),
    "resume": ("train", "continue a run from its last checkpoint"),
    "export": ("train", "write a run's policy as one ONNX file"),
    "serve": ("serve", "serve ONNX policies over gRPC"),
    "eval": ("train", "run greedy episodes with a run, a file or a server"),
    "inspect": ("serve", "show a policy's contract, provenance and digest"),
    "health": ("serve", "exit with 0 if a server is serving"),
    "plot": ("train", "draw the learning curves of runs"),
    "sweep": ("ray", "try seeds and settings on Ray Tune, and rank them"),
}


def main(argv: Sequence[str] | None = None) -> int:
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("help", "-h", "--help", "--version"):
        print(f"bdq {__version__}" if name == "--version" else _overview())
        return 0
    if name not in COMMANDS:
        print(f"bdq: no command {name!r}{suggestion(name, COMMANDS)}", file=sys.stderr)
        return 2
    # We multiply no matrices in numpy, and gRPC's own log lines repeat what our errors say.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    log_to_stderr()
    extra, summary = COMMANDS[name]
    if extra != "serve":  # importing torch makes many objects and no garbage
        gc.set_threshold(100_000)
    try:
        with needs_extra(extra):
            command = import_module(f"{__name__}.{name}")
            parser = Parser(prog=f"bdq {name}", description=summary, allow_abbrev=False)
            command.add_arguments(parser)
            parsed, results = parser.parse_args(arguments), sys.stdout
            with redirect_stdout(sys.stderr):  # whatever an environment prints is not a result
                command.run(parsed, partial(print, file=results, flush=True))
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (Error, OSError, MemoryError) as error:
        print(f"bdq {name}: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _overview() -> str:
    lines = [f"  {name:<9}{summary}" for name, (_, summary) in COMMANDS.items()]
    return "\n".join(["usage: bdq COMMAND ...", "", *lines, "", "bdq COMMAND --help says more."])
