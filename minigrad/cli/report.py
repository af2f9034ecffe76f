"""Write one HTML page about a run, or comparing several."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directories", metavar="DIR", nargs="+", help="of `minigrad train`, or of a Learner")
    add("--out", metavar="FILE", help="default: report.html in DIR, or for several runs in the current folder")


def run(args: argparse.Namespace) -> None:
    from minigrad.viz import report

    print(f"The report is in {report(*args.directories, file=args.out)}.")
