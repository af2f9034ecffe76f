"""Flat dicts of weights in other formats: safetensors and NumPy's npz."""

import json
import math
import zipfile
import zlib
from collections.abc import Callable, Mapping
from typing import IO, Any, BinaryIO, TypeAlias

import numpy as np

from minigrad.backend.arrays import Array
from minigrad.errors import import_extra
from minigrad.records.deferred import blocks
from minigrad.records.tags import ParseError

ArrayFilter: TypeAlias = Callable[[str, tuple[int, ...]], bool]  # given an array's name and shape

_CHECKSUM = "minigrad.crc32"  # the format has none of its own, so minigrad's files carry one in their metadata
_DTYPES = {"BOOL": "?", "BF16": "<u2", "F16": "<f2", "F32": "<f4", "F64": "<f8"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)
}


def write_safetensors(file: BinaryIO, arrays: Mapping[str, Array]) -> None:
    library = import_extra("safetensors.numpy", "safetensors", "Writing a .safetensors file")
    packed = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    file.write(library.save(packed, metadata={_CHECKSUM: _checksum(packed)}))


def read_safetensors(file: BinaryIO) -> dict[str, Array]:
    """The library checks each declared size against the bytes that it is given."""
    library = import_extra("safetensors", "safetensors", "Reading a .safetensors file")
    data = file.read()
    tensors = dict(library.deserialize(data))
    arrays = {
        name: from_bytes(name, tensor["dtype"], tensor["data"]).reshape(tensor["shape"])
        for name, tensor in sorted(tensors.items())
    }
    verify(json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).get("__metadata__"), arrays)
    return arrays


def is_safetensors(start: bytes) -> bool:
    """Whether a file's first bytes are the length and the start of a JSON header."""
    return start[8:9] == b"{"


def stored_dtype(name: str, kind: str) -> np.dtype[Any]:
    """How the numbers of a safetensors dtype lie in the file."""
    if kind not in _DTYPES:
        raise ParseError(f"{name!r} holds {kind}, and minigrad reads only {', '.join(_DTYPES)}")
    return np.dtype(_DTYPES[kind])


def from_bytes(name: str, kind: str, data: Any) -> Array:
    """The flat array of a safetensors dtype. NumPy lacks bfloat16, which is the upper half of a float32."""
    flat = np.frombuffer(data, stored_dtype(name, kind))
    return np.left_shift(flat, 16, dtype=np.uint32).view(np.float32) if kind == "BF16" else flat


def verify(metadata: Mapping[str, str] | None, arrays: Mapping[str, Any]) -> None:
    """Refuse the arrays of a safetensors file that has a checksum and fails it."""
    if metadata and _CHECKSUM in metadata and metadata[_CHECKSUM] != _checksum(arrays):
        raise ParseError("it is damaged: it fails its checksum")


def _checksum(arrays: Mapping[str, Any]) -> str:
    crc = 0
    for name in sorted(arrays):
        crc = zlib.crc32(name.encode(), crc)
        for rows in blocks(arrays[name]):
            crc = zlib.crc32(arrays[name][rows].reshape(-1).data, crc)
    return f"{crc:08x}"


def write_npz(file: BinaryIO, arrays: Mapping[str, Array]) -> None:
    """As `numpy.savez`, which cannot take an array named `file`."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_npz(file: BinaryIO, wanted: ArrayFilter) -> dict[str, Array]:
    """A small archive can unpack to any size, so an array that is not `wanted` is left unread.

    It is replaced by a broadcast zero of the same shape and dtype, which takes no memory.
    """
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        if any(name.endswith(".pkl") for name in archive.namelist()):
            raise ParseError("it is a pickle, as `torch.save` writes, and could run code. Convert it to safetensors")
        for entry in archive.infolist():
            if not entry.filename.endswith(".npy"):
                raise ParseError(f"it is a zip archive but no .npz file, since it holds {entry.filename!r}")
            name = entry.filename.removesuffix(".npy")
            with archive.open(entry) as member:
                shape, dtype = _npy_header(member, name, entry.file_size)
                if dtype.kind in "biuf" and wanted(name, shape):
                    member.seek(0)
                    arrays[name] = np.lib.format.read_array(member, allow_pickle=False)
                else:
                    arrays[name] = np.broadcast_to(np.zeros((), dtype if dtype.kind in "biufc" else "S1"), shape)
    return arrays


def _npy_header(member: IO[bytes], name: str, size: int) -> tuple[tuple[int, ...], np.dtype[Any]]:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(member)
    if dtype.hasobject:
        raise ParseError(f"{name!r} holds pickled objects, which could run code")
    declared, held = math.prod(shape) * dtype.itemsize, size - member.tell()
    if declared != held:
        raise ParseError(f"it is damaged: {name!r} declares a size of {declared:,} bytes, but has {held:,}")
    return shape, dtype
