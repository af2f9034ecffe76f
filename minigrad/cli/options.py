"""Options and output that several commands share."""

import argparse
import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from minigrad.backend.choice import NAMES, get_backend, use_backend
from minigrad.backend.precision import PRECISIONS, get_matmul_precision, use_matmul_precision


def positive(text: str) -> int:
    """An argument that is a whole number of at least 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a whole number of at least 1, not {text!r}")
    return int(text)


def fraction(text: str) -> float:
    """An argument that lies between 0 and 1."""
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a number between 0 and 1, not {text!r}")
    return float(text)


def add_json(parser: argparse.ArgumentParser) -> None:
    """The option for programs that read the result."""
    parser.add_argument("--json", action="store_true", help="end the output with one line of JSON")


def add_data_options(parser: argparse.ArgumentParser) -> None:
    """The options of every command that runs a model on data."""
    parser.add_argument("--backend", metavar="B", help=f"{', '.join(NAMES)} (default: MINIGRAD_BACKEND, or cpu)")
    parser.add_argument("--matmul-precision", choices=PRECISIONS, help="bfloat16 lets products round their inputs")
    add_json(parser)
    group = parser.add_argument_group("reading data")
    group.add_argument("--data-dir", metavar="DIR", help="the folder of the IDX files of fashion-mnist or mnist")
    group.add_argument("--inputs", metavar="NAME", help="the array of inputs in an .npz or HDF5 file (default: x)")
    group.add_argument("--encoding", help="a table's text encoding, if it is not UTF-8, UTF-16 or Windows-1252")
    group.add_argument("--decimal", choices=("point", "comma"), help="where a table leaves 1,234 ambiguous")
    group.add_argument(
        "--date-order", choices=("day-first", "month-first", "year-first"), help="where it leaves 01/02/2024 ambiguous"
    )


@contextmanager
def chosen_backend(args: argparse.Namespace) -> Iterator[None]:
    """A block in which `--backend` and `--matmul-precision` are in force."""
    precision = getattr(args, "matmul_precision", None) or get_matmul_precision()
    with use_backend(args.backend or get_backend()), use_matmul_precision(precision):
        yield


def print_notes(notes: Iterable[str]) -> None:
    """Print what was assumed about the data to standard error, apart from the result."""
    for note in dict.fromkeys(notes):
        print(f"note: {note}", file=sys.stderr)


def print_json(result: Mapping[str, Any]) -> None:
    """One line of strict JSON, in which a number that is not finite is null."""
    print(json.dumps(json.loads(json.dumps(result), parse_constant=lambda _: None)))
