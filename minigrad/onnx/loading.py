"""An ONNX model as a module, or as a folder. Both come from the same generated source."""

from __future__ import annotations

import hashlib
import linecache
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from minigrad.backend.arrays import Array, beside
from minigrad.core.module import Module
from minigrad.core.parameter import undrawn
from minigrad.errors import ConfigError, FileError, InputTypeError, import_extra
from minigrad.records.atomic import PathLike, as_path, atomic_file, replace, sync_folder, write_atomic

if TYPE_CHECKING:
    import onnx

    from minigrad.onnx.importer.translation import Translation


def load(path: PathLike | onnx.ModelProto, *, fixed: Sequence[str] = ()) -> Module:
    """An ONNX model as a module, on the backend in force. Several inputs or outputs are tuples, in graph order.

    `fixed` names initializers that must not learn, such as a filter bank. Patterns such as "stft.*" work too.
    """
    return instantiate(_translate(path, fixed))


def convert(
    path: PathLike | onnx.ModelProto, directory: PathLike, overwrite: bool = False, *, fixed: Sequence[str] = ()
) -> None:
    """Write an ONNX model as `model.py` and `model.h5` in a directory. Nothing is written if it cannot be imported.

    `fixed` is as for `load`.
    """
    from minigrad.records import hdf5  # h5py takes a while to import

    folder = as_path(directory)
    code, weights = folder / "model.py", folder / "model.h5"
    for existing in (file for file in (code, weights) if os.path.lexists(file) and not overwrite):
        raise FileError(f"{existing} exists, and may have been edited. Choose another folder, or pass --overwrite.")
    for blocked in filter(Path.is_dir, (code, weights)):
        raise FileError(f"Cannot write {blocked}: it is a folder.")
    translation = _translate(path, fixed)
    text = translation.source
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"Cannot make the folder {folder}: {error.strerror}.") from error
    code, weights = code.resolve(), weights.resolve()  # a link stays a link
    new_code, new_weights = (path.with_name(f"{path.name}.incoming") for path in (code, weights))
    try:
        write_atomic(new_code, text)
        with atomic_file(new_weights) as file:
            hdf5.write(file, {"model": _Lazily(translation.weights)})
        _swap_in(new_code, new_weights, code, weights)
    finally:
        new_code.unlink(missing_ok=True)
        new_weights.unlink(missing_ok=True)


def _swap_in(new_code: Path, new_weights: Path, code: Path, weights: Path) -> None:
    """The old source steps aside first, so that a kill never leaves it beside weights that are not its own."""
    old_code = code.with_name(f"{code.name}.outgoing")
    try:
        if code.is_file():
            replace(code, old_code)
        replace(new_weights, weights)
        replace(new_code, code)
    except OSError as error:
        if old_code.exists() and new_weights.exists():
            replace(old_code, code)
        raise FileError(f"Cannot write {error.filename2 or code}: {error.strerror}.") from error
    sync_folder(code.parent)
    old_code.unlink(missing_ok=True)


def instantiate(translation: Translation) -> Module:
    """Run the source, and fill its model with the weights, one at a time."""
    source = translation.code
    name = f"<imported model {hashlib.sha256(source.encode()).hexdigest()[:8]}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)  # for tracebacks and debuggers
    namespace: dict[str, Any] = {"__name__": "model"}
    exec(compile(source, name, "exec", dont_inherit=True), namespace)
    with undrawn():
        model: Module = namespace["Model"]()
    for path, owned in (model.parameters() | model.buffers()).items():
        if path not in translation.weights:
            raise ConfigError(f"A registered generator builds a layer with {path}, but names no input for it.")
        values = translation.weights[path]()
        if values.shape != owned.shape:
            raise FileError(f"The ONNX model gives {path} the shape {values.shape}, where {owned.shape} belongs.")
        owned.data = beside(values.astype(owned.dtype, copy=False), owned.data)
    return model


def _translate(path: PathLike | onnx.ModelProto, fixed: Sequence[str]) -> Translation:
    proto = import_extra("onnx", "onnx", "Importing an ONNX model").ModelProto
    if not isinstance(path, str | os.PathLike | proto):
        raise InputTypeError(f"Expected the path of an ONNX file or a ModelProto, but got a {type(path).__name__}.")
    from minigrad.onnx.importer.translation import translate

    return translate(path if isinstance(path, proto) else as_path(path), fixed)


class _Lazily(Mapping[str, Array]):
    """Weights that are read as they are asked for, and not kept."""

    def __init__(self, readers: Mapping[str, Callable[[], Array]]) -> None:
        self.readers = readers

    def __getitem__(self, path: str) -> Array:
        return self.readers[path]()

    def __iter__(self) -> Iterator[str]:
        return iter(self.readers)

    def __len__(self) -> int:
        return len(self.readers)
