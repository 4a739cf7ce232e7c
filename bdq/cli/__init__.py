"""The `bdq` command. Each subcommand is a module, imported only when it is the one to run."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module

from bdq import __version__
from bdq.errors import Error, needs_extra, suggestion
from bdq.logs import flush_or_discard, log_to_stderr, open_standard_streams, take_stdout

from .arguments import Parser

# name: (the extra that it needs, what it does)
COMMANDS = {
    "demo": ("train", "train, export, serve, and drive a simulator over gRPC"),
    "train": ("train", "train a policy into a new run folder"),
    "resume": ("train", "continue a run from its last checkpoint"),
    "export": ("train", "write a run's policy as one ONNX file"),
    "serve": ("serve", "serve ONNX policies over gRPC"),
    "eval": ("train", "judge a run, a file or a server in a simulator or on a log"),
    "inspect": ("serve", "show a policy's contract, provenance and digest"),
    "health": ("serve", "exit with 0 if a server is serving"),
    "plot": ("train", "draw the learning curves of runs"),
    "sweep": ("ray", "try seeds and settings on Ray Tune, and rank them"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. With no `argv` the process is ours, and so are its signals and streams."""
    own_process = argv is None
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name == "serve" and sys.platform == "win32":
        print("bdq serve: the server does not run on Windows; use its container", file=sys.stderr)
        return 1
    if own_process:
        if name == "serve":
            # These wait until the server can handle them. As PID 1 of a container it would
            # otherwise lose a SIGTERM during its imports, and elsewhere a SIGHUP would kill it.
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGHUP])
        open_standard_streams()
    if name in ("help", "-h", "--help", "--version"):
        print(f"bdq {__version__}" if name == "--version" else _overview())
        return 0
    if name not in COMMANDS:
        print(f"bdq: no command {name!r}{suggestion(name, COMMANDS)}", file=sys.stderr)
        return 2
    # numpy's thread pool would be idle, and gRPC's own log lines repeat what our errors say.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    if name != "serve":  # the server has a log of its own
        log_to_stderr()
    extra, summary = COMMANDS[name]
    if extra != "serve":  # importing torch makes many objects, and collecting them finds nothing
        gc.set_threshold(100_000)
    results = sys.stdout
    try:
        with needs_extra(extra):
            command = import_module(f"{__name__}.{name}")
            parser = Parser(prog=f"bdq {name}", description=summary, allow_abbrev=False)
            command.add_arguments(parser)
            parsed = parser.parse_args(arguments)
            if own_process:
                results = take_stdout()
            with redirect_stdout(sys.stderr):  # whatever an environment prints is not a result
                command.run(parsed, partial(print, file=results, flush=True))
    except BrokenPipeError:  # as under `| head`
        flush_or_discard(results)
        return 141
    except (Error, OSError, MemoryError) as error:
        print(f"bdq {name}: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        flush_or_discard(sys.stderr)
    return 0


def _overview() -> str:
    lines = [f"  {name:<9}{summary}" for name, (_, summary) in COMMANDS.items()]
    return "\n".join(["usage: bdq COMMAND ...", "", *lines, "", "bdq COMMAND --help says more."])
