"""Loaders, splits, augmentation, file readers and the named data sets."""

from minigrad.data.augment import RandomErase, RandomFlip, RandomShift
from minigrad.data.datasets import Dataset, digits
from minigrad.data.loader import Loader
from minigrad.data.splits import split

__all__ = ["Dataset", "Loader", "RandomErase", "RandomFlip", "RandomShift", "digits", "split"]
