"""Write the model of a run as an ONNX file."""

import argparse
from pathlib import Path

from minigrad.cli.options import add_json, print_json
from minigrad.errors import FileError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIR", help="a run of `minigrad train --out DIR`")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: DIR/model.onnx")
    parser.add_argument("--overwrite", "--force", action="store_true", help="replace the file if it exists")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    from minigrad.backend.choice import use_backend
    from minigrad.cli.run_directory import CONFIG, load_run
    from minigrad.onnx import export

    target = args.output or args.directory / "model.onnx"
    if target.is_dir():
        raise FileError(f"{target} is a folder. Name a file, such as {target / 'model.onnx'}.")
    if target.is_file() and not args.overwrite:
        raise FileError(f"{target} exists. Pass --overwrite to replace it.")
    with use_backend("numpy"):  # a few small batches are not worth compiling kernels for
        trained = load_run(args.directory)
        export(trained.model, trained.example, target)
    shape = ["batch", *trained.example.shape[1:]]
    print(f"Wrote {target}. It takes {trained.example.dtype} of shape ({', '.join(map(str, shape))}).")
    print(f"{args.directory / CONFIG} says how to encode the inputs, and what the outputs stand for.")
    if args.json:
        print_json({"path": str(target), "input_shape": shape, "classes": trained.classes})
