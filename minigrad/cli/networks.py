"""The networks that `--model` names: mlp, cnn, or a function in the user's own file."""

import importlib.util
import inspect
import math
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from minigrad.core.module import Module
from minigrad.errors import ConfigError, MinigradError, MissingFileError
from minigrad.nn.activations import ReLU
from minigrad.nn.batch_norm import BatchNorm2d
from minigrad.nn.conv import Conv2d
from minigrad.nn.linear import Linear
from minigrad.nn.pool import MaxPool2d
from minigrad.nn.reshape import Flatten
from minigrad.nn.sequential import Sequential

_CALL_FORM = " The function takes no arguments, or (input_shape, outputs): a tuple such as (1, 28, 28) and a number."


class Network(NamedTuple):
    """A model, and the source that it takes to build it again."""

    model: Module
    code: dict[str, bytes]  # by path from the folder of the user's file
    file: Path | None = None  # the user's

    def try_on(self, x: Any) -> Any:
        """The model's output. An error in the user's layers becomes one message with its line."""
        with _reporting_errors_in(self.file) if self.file else nullcontext():
            return self.model(x)


def mlp(input_shape: Sequence[int], outputs: int) -> Module:
    """Two hidden layers, of 256 and 128 units."""
    flatten = [Flatten()] if len(input_shape) > 1 else []
    first = Linear(math.prod(input_shape), 256)
    return Sequential(*flatten, first, ReLU(), Linear(256, 128), ReLU(), Linear(128, outputs))


def cnn(input_shape: Sequence[int], outputs: int) -> Module:
    """Two blocks of convolution, BatchNorm, ReLU and pooling, with 32 and 64 channels, then 128 hidden units."""
    if len(input_shape) != 3 or min(input_shape[1:]) < 4:
        raise ConfigError(
            f"The cnn needs images of at least 4 × 4 pixels, but a sample has shape {tuple(input_shape)}. "
            "Use --model mlp."
        )
    channels, height, width = input_shape
    layers: list[Module] = []
    for before, after in ((channels, 32), (32, 64)):
        layers += [Conv2d(before, after, 3, padding=1), BatchNorm2d(after), ReLU(), MaxPool2d(2)]
    head = Linear(64 * (height // 4) * (width // 4), 128)
    return Sequential(*layers, Flatten(), head, ReLU(), Linear(128, outputs))


# Run directories name these, so a change to one of them needs a new name.
BUILT_IN = {"mlp": mlp, "cnn": cnn}


def short_name(name: str) -> str:
    """`--model` as a run directory holds it: without the folder that the file was in."""
    file, _, function = name.rpartition(":")
    return f"{Path(file).name}:{function}" if file else name


def build(name: str, input_shape: Sequence[int], outputs: int, folder: Path = Path()) -> Network:
    """The network `mlp`, `cnn` or `file.py:function`, with the file taken from `folder`."""
    if name in BUILT_IN:
        return Network(BUILT_IN[name](input_shape, outputs), {})
    file, _, function_name = name.rpartition(":")
    if not file.endswith(".py") or not function_name.isidentifier():
        raise ConfigError(f"There is no model {name!r}. Choose mlp, cnn, or your own as file.py:function.")
    path = (folder / Path(file).expanduser()).absolute()
    if not path.is_file():
        raise MissingFileError(f"There is no file {folder / file} for the model {name}.")

    with _neighbours_importable(path) as sources, _reporting_errors_in(path, _CALL_FORM):
        function = getattr(_import(path), function_name, None)
        if not callable(function):
            raise ConfigError(f"{file} has no function {function_name!r}.")
        takes_sizes = bool(inspect.signature(function).parameters)
        model = function(tuple(input_shape), outputs) if takes_sizes else function()
    if not isinstance(model, Module):
        raise ConfigError(f"{name} must return an nn.Module, but returned {type(model).__name__}.")
    code = {source.relative_to(path.parent).as_posix(): source.read_bytes() for source in sources}
    return Network(model, code, path)


def _import(path: Path) -> object:
    spec = importlib.util.spec_from_file_location("minigrad_user_model", path)
    assert spec is not None and spec.loader is not None  # the name ends in .py
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextmanager
def _neighbours_importable(path: Path) -> Iterator[list[Path]]:
    """Let a file import from its own folder. Afterwards the list holds it and all the files that it found there."""
    sources, known, folder = [path], set(sys.modules), path.parent
    sys.path.insert(0, str(folder))
    try:
        yield sources
    finally:
        sys.path.remove(str(folder))
        for name in set(sys.modules) - known:
            source, top = Path(getattr(sys.modules[name], "__file__", None) or ""), name.partition(".")[0]
            if top != "minigrad" and (source == folder / f"{top}.py" or source.is_relative_to(folder / top)):
                sources.append(source)
                del sys.modules[name]  # another run's file of this name must not get this one


@contextmanager
def _reporting_errors_in(path: Path, hint: str = "") -> Iterator[None]:
    """Turn an error in the user's code into one message with its line."""
    try:
        yield
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        if isinstance(error, MinigradError) and not lines:
            raise
        where = f"{path}, line {lines[-1]}" if lines else path
        message = f"{where}: {type(error).__name__}: {str(error).rstrip('.')}."
        raise ConfigError(message + hint * isinstance(error, TypeError | ConfigError)) from error
