"""The named data sets."""

from importlib import resources
from typing import Any, NamedTuple

import numpy as np


class Dataset(NamedTuple):
    """Two pairs of inputs and labels, each ready for a `Loader`, and the name of each class."""

    train: Any
    test: Any
    classes: list[str]


def digits() -> Dataset:
    """1,797 handwritten digits as (N, 1, 8, 8) float32 in [0, 1], of which 360 are held out. Needs no network.

    Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (CC BY 4.0): see digits.txt.
    """
    with resources.files(__package__).joinpath("digits.npz").open("rb") as file, np.load(file) as stored:
        x = stored["images"][:, None].astype(np.float32) / 16
        y, held_out = stored["labels"].astype(np.int64), stored["held_out"]
    kept = np.setdiff1d(np.arange(len(y)), held_out)
    return Dataset((x[kept], y[kept]), (x[held_out], y[held_out]), list("0123456789"))
