"""IDX, the format of MNIST: two zero bytes, a type code, the number of axes, their lengths, then big-endian values."""

import gzip
import math
import struct
import zlib
from typing import Any

import numpy as np

from minigrad.errors import DataError, FileError
from minigrad.records.atomic import PathLike
from minigrad.records.files import reading

DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
MAX_BYTES = 4 * 2**30


def read_idx(path: PathLike) -> np.ndarray:
    """The array in an IDX file, which may be gzipped whatever its name says."""
    with reading(path, "IDX", EOFError, zlib.error) as file:
        zipped = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        stream: Any = gzip.GzipFile(fileobj=file) if zipped else file
        dtype, shape = _header(stream, path)
        size = math.prod(shape) * dtype.itemsize
        if size > MAX_BYTES:
            raise DataError(f"{path} claims the shape {shape}, past the limit of {MAX_BYTES >> 30} GiB for IDX.")
        values = np.empty(size, np.uint8)
        found = stream.readinto(values)
        if found < size:
            raise FileError(f"{path} is cut short: shape {shape} needs {size:,} bytes, but it has {found:,}.")
        if stream.read(1):  # this read also makes gzip compare its checksum
            raise FileError(f"{path} is damaged: it goes on after the {size:,} bytes of shape {shape}.")
    return values.view(dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def _header(stream: Any, path: PathLike) -> tuple[np.dtype, tuple[int, ...]]:
    magic = stream.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in DTYPES or not 1 <= magic[3] <= 32:
        raise FileError(f"{path} is not an IDX file: it begins with {magic!r}.")
    lengths = stream.read(4 * magic[3])
    if len(lengths) < 4 * magic[3]:
        raise FileError(f"{path} is cut short inside its header.")
    return np.dtype(DTYPES[magic[2]]), struct.unpack(f">{magic[3]}I", lengths)
