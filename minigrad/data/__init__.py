"""Loaders, splits, augmentation, file readers and the named data sets."""

from minigrad.data.array_files import read_hdf5, read_npz
from minigrad.data.augment import RandomErase, RandomFlip, RandomShift
from minigrad.data.datasets import Dataset, digits, fashion_mnist, mnist
from minigrad.data.idx import read_idx
from minigrad.data.images import ImageFolder
from minigrad.data.loader import Loader
from minigrad.data.splits import split
from minigrad.data.synthetic import moons, spirals
from minigrad.data.tables.values import read_table

__all__ = [
    "Dataset",
    "ImageFolder",
    "Loader",
    "RandomErase",
    "RandomFlip",
    "RandomShift",
    "digits",
    "fashion_mnist",
    "mnist",
    "moons",
    "read_hdf5",
    "read_idx",
    "read_npz",
    "read_table",
    "spirals",
    "split",
]
