"""Turn an ONNX model into Python source and weights."""

import argparse
from pathlib import Path

from minigrad.cli.options import add_json, print_json
from minigrad.errors import FileError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an .onnx file; its external data, if it has any, lies beside it")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="gets model.py and model.h5")
    parser.add_argument("--overwrite", "--force", action="store_true", help="replace a model.py and model.h5 in DIR")
    parser.add_argument(
        "--fixed", metavar="NAME", nargs="+", action="extend", default=[], help="initializers that must not learn"
    )
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    from minigrad.cli.run_directory import CONFIG, EXAMPLE
    from minigrad.onnx import convert

    if all((args.output / name).exists() for name in (CONFIG, EXAMPLE)):
        raise FileError(f"{args.output} is a training run, which needs its own model.h5. Choose another folder.")
    convert(args.model, args.output, args.overwrite, fixed=args.fixed)
    source, weights = args.output / "model.py", args.output / "model.h5"
    print(f"Wrote {source} and {weights}.")
    if args.json:
        print_json({"source": str(source), "weights": str(weights)})
