"""Print a trained model's predictions for new data, as CSV."""

import argparse
import csv
import io
import itertools
import re
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from minigrad.cli.options import add_data_options, chosen_backend, print_json, print_notes
from minigrad.errors import ConfigError

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", help="a run directory of `minigrad train`")
    parser.add_argument(
        "data", metavar="DATA", help="a table, an .npz, .npy or HDF5 file, an image or a folder of them"
    )
    parser.add_argument(
        "--keep", metavar="COLUMN", nargs="+", action="extend", default=[], help="copy these columns to the output"
    )
    parser.add_argument("--probabilities", action="store_true", help="add a column for each class's probability")
    add_data_options(parser)


def run(args: argparse.Namespace) -> None:
    from minigrad.cli.datasets.new_data import load_new_data
    from minigrad.cli.run_directory import load_run
    from minigrad.cli.scoring import outputs
    from minigrad.train import rank

    if rank():  # under mpiexec, one process answers
        return
    with chosen_backend(args):
        trained = load_run(args.directory)
        target = trained.config["target"]
        if args.probabilities and target["task"] == "regression":
            raise ConfigError(
                f"--probabilities is for classes, but this model predicts {target['name']!r} as a number."
            )
        part, kept_columns, notes = load_new_data(args, trained.config, labelled=False)
        print_notes(notes)
        batches = (_predictions(target, output, args.probabilities) for output, _ in outputs(trained.model, part))
        header = [*kept_columns, *_unique_names(kept_columns, _header(target, args.probabilities))]
        predictions = zip(*kept_columns.values(), itertools.chain.from_iterable(batches), strict=True)
        rows = ([*texts, *prediction] for *texts, prediction in predictions)
        if args.json:
            print_json({"columns": header, "rows": list(rows)})
        else:
            _print_csv(itertools.chain([header], rows))


def _header(target: dict[str, Any], every_class: bool) -> list[str]:
    name = target["name"]
    if target["task"] == "classification":
        return [name, "probability", *(f"p({label})" for label in target["classes"] if every_class)]
    return [name] if len(target["mean"]) == 1 else [f"{name}_{place}" for place in range(len(target["mean"]))]


def _unique_names(kept: Iterable[str], names: list[str]) -> list[str]:
    """The names, prefixed where they clash with one another or with a kept column, such as the true target."""
    taken, distinct = set(map(str.casefold, kept)), []
    for name in names:
        while name.casefold() in taken and not name.startswith("p("):  # classes may differ in case alone
            name = f"predicted_{name}"
        taken.add(name.casefold())
        distinct.append(name)
    return distinct


def _predictions(target: dict[str, Any], output: np.ndarray, every_class: bool) -> list[list[Any]]:
    from minigrad.data.targets import unscale
    from minigrad.ops.softmax import softmax

    if target["task"] == "regression":
        # Float32 is good for six digits of the spread, however far from zero the numbers lie.
        digits = 5 - int(np.floor(np.log10(min(target["std"]))))
        return [[round(value, digits) for value in row] for row in unscale(target, output).tolist()]
    probabilities = softmax(output.astype(np.float64), 1).round(4).tolist()
    return [
        [target["classes"][best], row[best], *(row if every_class else ())]
        for best, row in zip(output.argmax(axis=1), probabilities, strict=True)
    ]


def _print_csv(rows: Iterable[list[Any]]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def as_text(cell: str) -> str:
    """A cell that no spreadsheet takes for a formula, not even one that splits lines at semicolons or tabs."""
    if _NUMBER.fullmatch(cell):
        return cell
    return re.sub(r"""(^|[;\t\r\n])(?=[\s"]*[=+@\-＝＋＠－])""", r"\1'", cell)
