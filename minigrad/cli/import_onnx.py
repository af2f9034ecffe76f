"""Turn an ONNX model into Python source and weights."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an .onnx file; its external data, if it has any, lies beside it")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="gets model.py and model.h5")
    parser.add_argument("--overwrite", "--force", action="store_true", help="replace a model.py and model.h5 in DIR")


def run(args: argparse.Namespace) -> None:
    from minigrad.onnx import convert

    convert(args.model, args.output, args.overwrite)
    print(f"Wrote {args.output / 'model.py'} and {args.output / 'model.h5'}.")
