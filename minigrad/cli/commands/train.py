"""Train a network on a named data set, a table, arrays or folders of images."""

import argparse

from minigrad.cli.options import add_data_options, chosen_backend, fraction, positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # The settings default to None, so that `--resume` can tell what was typed from what the run holds.
    add = parser.add_argument
    add("data", metavar="DATA", help="digits, fashion-mnist, mnist, a table of text, .npz, HDF5 or class folders")
    add("--model", help="mlp, cnn or file.py:function (default: cnn for folders of images, else mlp)")
    add("--epochs", type=positive, metavar="N", help="default: 30, or fewer for large data")
    add("--batch-size", type=positive, metavar="N", help="over all MPI ranks together (default: 32 to 128)")
    add("--lr", type=float, metavar="X", help="Adam's first rate, which falls to 0 along a cosine (default: 0.001)")
    add("--seed", type=int, metavar="N", help="decides the first weights and the order of batches (default: 0)")
    add("--augment", nargs="+", choices=("flip", "shift"), help="change training images at random")
    add("--patience", type=positive, metavar="N", help="stop after N epochs without a better held-out loss")
    add("--out", metavar="DIR", help="the run directory (default: a new one in runs/)")
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument("--resume", action="store_true", help="go on from the last checkpoint in DIR, if it has one")
    existing.add_argument("--overwrite", action="store_true", help="replace the run that DIR holds")
    add("--checkpoint-every", type=positive, default=60, metavar="SECONDS", help="within an epoch (default: 60)")
    add("--tensorboard", action="store_true", help="also write TensorBoard events")
    add("--film", metavar="FILE", help="film the loss curve beside the weights, as a .gif or (with ffmpeg) an .mp4")
    add_data_options(parser)

    add = parser.add_argument_group("your own data").add_argument
    add("--target", metavar="NAME", help="the column or array to predict")
    add("--no-header", action="store_true", default=None, help="the table has none: its columns are 1, 2, 3, ...")
    add("--task", choices=("classification", "regression"), help="default: told from the target")
    add("--holdout", type=fraction, metavar="X", help="the share of samples that scores the model (default: 0.2)")
    add("--ignore", metavar="COLUMN", nargs="+", action="extend", help="columns to leave out")
    add("--categorical", metavar="COLUMN", nargs="+", action="extend", help="columns that hold categories")
    add("--dates", metavar="COLUMN", nargs="+", action="extend", help="columns of a spreadsheet's day numbers")
    add("--match-case", action="store_true", default=None, help="keep the categories Aa and AA apart")
    add("--no-scaling", action="store_true", default=None, help="hand arrays to the model exactly as they are stored")
    add("--image-size", type=positive, metavar="N", help="resize images to N × N (default: the first one's, up to 64)")


def run(args: argparse.Namespace) -> None:
    from minigrad.cli.training import train

    with chosen_backend(args):
        train(args)
