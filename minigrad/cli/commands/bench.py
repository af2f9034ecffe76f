"""Time training steps and single ops on this machine, beside PyTorch and JAX if they are installed."""

import argparse
import importlib


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "arguments", nargs=argparse.REMAINDER, metavar="SUITE ...", help="without one, lists the suites"
    )


def run(args: argparse.Namespace) -> None:
    raise SystemExit(importlib.import_module("minigrad.bench.__main__").main(args.arguments or ["--help"]))
