"""Write one HTML page about a run, or comparing several."""

import argparse

from minigrad.cli.options import add_json, print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directories", metavar="DIR", nargs="+", help="of `minigrad train`, or of a Learner")
    add("-o", "--out", metavar="FILE", help="default: report.html in DIR, or for several runs in the current folder")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    from minigrad.viz import report

    path = report(*args.directories, file=args.out)
    print(f"The report is in {path}.")
    if args.json:
        print_json({"path": str(path)})
