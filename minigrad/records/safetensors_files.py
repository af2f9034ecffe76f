"""Opening safetensors files, alone or as the shards of one model, without reading their numbers yet."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from minigrad.backend.arrays import Array
from minigrad.errors import FileError, import_extra
from minigrad.records import files, foreign
from minigrad.records.deferred import Deferred

_IN_A_FOLDER = ("model.safetensors.index.json", "model.safetensors")


def find(path: Path) -> Path | None:
    """The safetensors file or the index of shards that a path stands for. None if it is of another format."""
    if path.is_dir():
        for name in _IN_A_FOLDER:
            if (path / name).is_file():
                return path / name
        raise FileError(f"Cannot read {path}: it is a directory that holds neither {' nor '.join(_IN_A_FOLDER)}.")
    if path.name.endswith(".index.json"):
        return path
    with files.reading(path, "saved weights or state") as file:
        return path if foreign.is_safetensors(file.read(16)) else None


@contextmanager
def opened(path: Path) -> Iterator[dict[str, Deferred]]:
    """The arrays of a file or of an index's shards. All the files are checked first, and stay open inside the block."""
    with ExitStack() as stack:
        if not path.name.endswith(".index.json"):
            yield _arrays(path, stack)
            return
        homes = _read_index(path)
        shards = {name: _arrays(path.with_name(name), stack) for name in sorted(set(homes.values()))}
        for name, home in homes.items():
            if name not in shards[home]:
                raise FileError(f"Cannot read {path}: it says that {home} holds {name!r}, which it does not.")
        yield {name: shards[home][name] for name, home in homes.items()}


def _read_index(path: Path) -> dict[str, str]:
    """The name of the file that holds each array."""
    with files.reading(path, "an index of shards", ValueError, RecursionError) as file:
        index = json.load(file)
        homes = index.get("weight_map") if isinstance(index, dict) else None
        if not isinstance(homes, dict):
            raise ValueError("it has no `weight_map`")
        for home in homes.values():
            if not isinstance(home, str) or home in ("", "..") or Path(home).name != home:
                raise ValueError(f"{home!r} is not the name of a file beside it")
        return homes


def _arrays(path: Path, stack: ExitStack) -> dict[str, Deferred]:
    library = import_extra("safetensors", "safetensors", "Reading a .safetensors file")
    file = stack.enter_context(files.reading(path, "saved weights or state"))
    with files.parsing(str(path)):
        with library.safe_open(path, "numpy"):  # it checks each declared size and place against the file
            size = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(size))
        metadata, arrays = header.pop("__metadata__", None), {}
        for name, tensor in sorted(header.items()):
            shape, kind, start = tuple(tensor["shape"]), tensor["dtype"], 8 + size + tensor["data_offsets"][0]
            dtype = foreign.from_bytes(name, kind, b"").dtype
            arrays[name] = Deferred(shape, dtype, partial(_read, file, name, kind, shape, start))
        foreign.verify(metadata, arrays)
    return arrays


def _read(file: BinaryIO, name: str, kind: str, shape: tuple[int, ...], start: int, rows: Any) -> Array:
    itemsize = foreign.stored_dtype(name, kind).itemsize
    if rows is not ...:
        start, shape = start + rows.start * prod(shape[1:]) * itemsize, (rows.stop - rows.start, *shape[1:])
    data = np.empty(prod(shape) * itemsize, np.uint8)
    file.seek(start)
    if file.readinto(data) != len(data):  # type: ignore[attr-defined]
        raise FileError(f"Cannot read {file.name}: it became shorter while it was being read.")
    return foreign.from_bytes(name, kind, data).reshape(shape)
