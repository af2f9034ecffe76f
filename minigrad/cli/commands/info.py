"""Show the backends, the CPU's features, the threads and the caches."""

import argparse
import platform
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import minigrad
from minigrad.cli.options import add_json, chosen_backend, print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", metavar="B", help="fail, with the remedy, unless this backend works here")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    from minigrad.backend.info import describe
    from minigrad.data.datasets import cache_folder

    versions = {"minigrad": minigrad.__version__, "python": platform.python_version()}
    with chosen_backend(args) if args.backend else nullcontext():
        facts = {**versions, **describe(), "data_cache": str(cache_folder())}
    _print_facts(facts)
    if args.json:
        print_json(facts)


def _print_facts(facts: Mapping[str, Any], indent: str = "") -> None:
    width = max(map(len, facts), default=0)
    for name, value in facts.items():
        label = f"{indent}{name.replace('_', ' '):{width}}"
        if isinstance(value, Mapping):
            print(label.rstrip())
            _print_facts(value, indent + "  ")
        else:
            print(f"{label}  {', '.join(map(str, value)) if isinstance(value, list | tuple) else value}")
