"""Every error that a user can cause. Each is a `MinigradError`, and also the built-in that fits."""

import importlib
from types import ModuleType

__all__ = [
    "BackendError",
    "ConfigError",
    "DataError",
    "FileError",
    "GradientError",
    "InputTypeError",
    "LabelError",
    "MinigradError",
    "MissingExtraError",
    "MissingFileError",
    "ShapeError",
    "StateError",
    "UnsupportedError",
]


class MinigradError(Exception):
    """The base of every error that bad input can cause. The command line prints it as one message."""


class ConfigError(MinigradError, ValueError):
    """A setting that cannot work, such as groups that do not divide the channels."""


class ShapeError(MinigradError, ValueError):
    """An array whose shape does not fit."""


class InputTypeError(MinigradError, TypeError):
    """An argument of the wrong kind, such as float ids or a class in place of a module."""


class LabelError(MinigradError, IndexError, ValueError):
    """A class label or an id that is out of range."""


class StateError(MinigradError, ValueError):
    """Weights, gradients or a record that do not fit the object that they are given to."""


class DataError(MinigradError, ValueError):
    """A data set that cannot be read or used."""


class FileError(MinigradError, OSError):
    """A file that cannot be opened or written, or is damaged, foreign or too new."""


class MissingFileError(FileError, FileNotFoundError):
    """A file or folder that does not exist."""


class BackendError(MinigradError, RuntimeError):
    """A backend that cannot run here."""


class GradientError(MinigradError, AssertionError):
    """A gradient that disagrees with finite differences, or a layer that breaks the contract."""


class UnsupportedError(MinigradError, NotImplementedError):
    """Something that minigrad does not do, such as a NumPy function without a derivative."""


class MissingExtraError(MinigradError, ImportError):
    """An optional package that is not installed."""


def import_extra(package: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional package, or say in one line how to install it."""
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise MissingExtraError(
            f'{purpose} needs {package.partition(".")[0]}: run `pip install ".[{extra}]"` in the minigrad checkout.'
        ) from error
