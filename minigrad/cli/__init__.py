"""The `minigrad` command.

Each subcommand is a module in `commands/`, with its help as its docstring, `add_arguments(parser)` and
`run(args)`. All are imported to build the help, so heavy imports go inside `run`.
"""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import minigrad
from minigrad.core import console
from minigrad.errors import MinigradError

__all__ = ["main"]

COMMANDS = (
    "train",
    "predict",
    "evaluate",
    "report",
    "inspect",
    "import-onnx",
    "export-onnx",
    "bench",
    "course",
    "grade",
    "info",
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """One line, as for all other bad input, in place of a screen of usage."""
        self.exit(2, f"{self.prog}: {message.rstrip('.')}. See `{self.prog} --help`.\n")


def build_parser() -> argparse.ArgumentParser:
    """The parser of the whole command line."""
    parser = _Parser(prog="minigrad", description="Train, use and look into neural networks.")
    parser.add_argument("--version", action="version", version=f"minigrad {minigrad.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.commands.{name.replace('-', '_')}")
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=summary)
        module.add_arguments(command)
        command.set_defaults(run_command=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 0, 1 for less than full marks, 2 for bad input, 130 if interrupted."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors in ("strict", "surrogateescape"):
        sys.stdout.reconfigure(errors=console.ERRORS)  # printing must not fail in an ASCII locale or a Windows pipe
    parser = build_parser()
    try:
        args = parser.parse_args(argv)
        if "run_command" in args:
            args.run_command(args)
        else:
            parser.print_help()
        sys.stdout.flush()
    except SystemExit as stop:
        if not isinstance(stop.code, int):
            raise
        return stop.code
    except BrokenPipeError:
        # The reader closed the pipe, as `head` does. Without this, Python would raise again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (MinigradError, OSError) as error:
        print(f"minigrad: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("minigrad: interrupted.", file=sys.stderr)
        return 130
    except MemoryError as error:
        error.__traceback__ = error.__context__ = None  # which hold on to all that filled the memory
        print("minigrad: out of memory. Use less data, or save it as HDF5, which stays on disk.", file=sys.stderr)
        return 2
    return 0
