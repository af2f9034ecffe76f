"""Files of named arrays: NumPy's .npz and .npy, and HDF5."""

import zipfile
import zlib
from typing import Any

import numpy as np

from minigrad.errors import DataError
from minigrad.records.atomic import PathLike, as_path
from minigrad.records.files import reading

MAX_NPZ_BYTES = 4 * 2**30


def read_npz(path: PathLike) -> dict[str, np.ndarray]:
    """The arrays of an .npz file by name, in memory. Pickled objects are refused."""
    errors = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, MemoryError)
    with reading(path, "an .npz file", *errors) as file, zipfile.ZipFile(file) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        if sum(member.file_size for member in members) > MAX_NPZ_BYTES:
            raise DataError(
                f"{path} unpacks to more than the limit of {MAX_NPZ_BYTES >> 30} GiB. "
                "Save it as HDF5, which is read piece by piece."
            )
        return {
            member.filename.removesuffix(".npy"): np.lib.format.read_array(archive.open(member), allow_pickle=False)
            for member in members
        }


def read_hdf5(path: PathLike) -> dict[str, Any]:
    """The datasets of an HDF5 file by their path in it. They stay on disk; the file closes with the last of them."""
    import h5py

    with reading(path, "HDF5", RuntimeError, KeyError):
        found: dict[str, Any] = {}
        h5py.File(as_path(path), "r").visititems(found.__setitem__)
    return {name: item for name, item in found.items() if isinstance(item, h5py.Dataset)}


def read_arrays(path: PathLike) -> dict[str, Any] | None:
    """The arrays of any of these files, known by its first bytes. None if it is of another kind."""
    with reading(path, "data", ValueError, EOFError) as file:
        start, suffix = file.read(6), as_path(path).suffix.lower()
        if start == b"\x93NUMPY":
            return {"x": np.load(as_path(path), mmap_mode="r")}
    if start.startswith(b"\x89HDF") or suffix in (".h5", ".hdf5"):
        return read_hdf5(path)
    return read_npz(path) if suffix == ".npz" else None
