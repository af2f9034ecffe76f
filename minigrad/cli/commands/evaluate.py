"""Score a trained model on data whose targets are known."""

import argparse

from minigrad.backend.choice import get_backend
from minigrad.cli.options import add_data_options, chosen_backend, print_json, print_notes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", help="a run directory of `minigrad train`")
    parser.add_argument(
        "data", metavar="DATA", help="a named data set, a table, an .npz or HDF5 file, or class folders"
    )
    add_data_options(parser)


def run(args: argparse.Namespace) -> None:
    from minigrad.cli.datasets.new_data import load_new_data
    from minigrad.cli.run_directory import load_run
    from minigrad.cli.scoring import format_scores, score
    from minigrad.train import rank

    if rank():  # under mpiexec, one process answers
        return
    with chosen_backend(args):
        trained = load_run(args.directory)
        part, _, notes = load_new_data(args, trained.config, labelled=True)
        print_notes(notes)
        scores = score(trained.model, part, trained.config["target"])
        print(f"{part.rows:,} samples: {format_scores(scores)}")
        if args.json:
            print_json({**scores, "samples": part.rows, "backend": get_backend()})
