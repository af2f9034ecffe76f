"""Records in HDF5, as docs/file-format.md specifies: dicts are groups, arrays datasets, and scalars attributes.

Every byte that matters is under a checksum. The pinned version of HDF5 checks its own structures and the attributes in
them, as long as no string has a variable length; each dataset has two checksums of its own.
"""

import math
import zlib
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO
from urllib.parse import unquote

import h5py
import numpy as np

from minigrad.backend.arrays import Array, on_gpu, to_numpy
from minigrad.errors import InputTypeError
from minigrad.records.tags import ParseError, Record

FORMAT = "minigrad"
VERSION = 1

_LIBVER = ("v110", "v110")
_LIST = "%list"  # marks a group as a list. No escaped name looks like this.
_CHUNK_BYTES = 2**24
_SHORT_BYTES = 1024  # HDF5 keeps much longer names and attributes outside its checksums
_MAX_LEVELS = 32


def write(file: BinaryIO, sections: Mapping[str, Mapping[str, Any]]) -> None:
    """Write to an open file one array at a time, so a section may be a lazy mapping that is larger than memory."""
    wrapped = _DeferredErrors(file)
    try:
        with h5py.File(wrapped, "w", libver=_LIBVER, track_order=True) as root:
            _write_branch(root, {"format": FORMAT, "version": VERSION, **sections}, 0)
    finally:
        if wrapped.error is not None:
            raise wrapped.error


class _DeferredErrors:
    """A file that stores its first `OSError` and ignores later calls. HDF5 cannot close a file after a failed write."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self.file, name)

        def call(*arguments: Any) -> Any:
            try:
                return 0 if self.error else method(*arguments)
            except OSError as error:
                self.error = error
                return 0

        return call


def _write_branch(group: h5py.Group, branch: Any, level: int) -> None:
    if level > _MAX_LEVELS:
        raise InputTypeError(f"A record has at most {_MAX_LEVELS} levels, but this one goes on below {group.name}.")
    if not isinstance(branch, Mapping):
        group.attrs[_LIST] = len(branch)
        branch = {str(i): item for i, item in enumerate(branch)}
    for key, item in branch.items():
        name = _escaped(key)
        if isinstance(item, Mapping | list | tuple):
            _write_branch(group.create_group(name, track_order=True), item, level + 1)
        elif isinstance(item, np.ndarray) or on_gpu(item):
            _write_array(group, name, to_numpy(item))
        elif isinstance(item, str):
            _write_text(group, name, item.encode(errors="surrogatepass"))
        else:
            group.attrs[name] = _scalar(item, f"{group.name}/{name}")


def _escaped(key: object) -> str:
    if not isinstance(key, str) or len(key.encode(errors="replace")) > _SHORT_BYTES:
        raise InputTypeError(f"The keys of a record are strings of at most {_SHORT_BYTES} bytes, not {key!r:.60}.")
    unsafe = {c: c.encode(errors="surrogatepass") for c in key if c in "%/\0" or "\ud800" <= c <= "\udfff"}
    name = "".join("%" + unsafe[c].hex("%").upper() if c in unsafe else c for c in key)
    return {"": "%", ".": "%2E"}.get(name, name)


def _unescaped(name: str) -> str:
    return "" if name == "%" else unquote(name, errors="surrogatepass")


def _scalar(item: Any, where: str) -> Any:
    item = item.item() if isinstance(item, np.generic) else item
    if item is None:
        return h5py.Empty("u1")
    if isinstance(item, bool | float):
        return item
    if isinstance(item, int) and -(2**63) <= item < 2**64:
        return np.int64(item) if item < 2**63 else np.uint64(item)
    raise InputTypeError(
        f"A record holds dicts, lists, arrays, 64-bit numbers, strings and None, but {where} is {item!r:.60}."
    )


def _write_text(group: h5py.Group, name: str, text: bytes) -> None:
    if len(text) <= _SHORT_BYTES and b"\0" not in text:
        group.attrs[name] = np.array(text, h5py.string_dtype("utf-8", max(len(text), 1)))
    else:
        _write_array(group, name, np.frombuffer(text, np.uint8)).attrs["text"] = True


def _write_array(group: h5py.Group, name: str, array: Array) -> h5py.Dataset:
    if not _is_number(array.dtype):
        raise InputTypeError(f"A record's arrays hold real numbers, but {group.name}/{name} holds {array.dtype}.")
    array = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
    chunks = list(array.shape)
    while math.prod(chunks) * array.itemsize > _CHUNK_BYTES:
        chunks[chunks.index(max(chunks))] = (max(chunks) + 1) // 2
    checked = {"chunks": tuple(chunks), "fletcher32": True} if array.ndim and array.size else {}
    dataset = group.create_dataset(name, data=array, track_times=False, **checked)
    # HDF5 has no checksum for an array without axes, and Fletcher's passes a chunk that was wiped to zeros.
    dataset.attrs["crc32"] = np.uint32(zlib.crc32(array.reshape(-1).data))
    return dataset


def _is_number(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" and dtype.itemsize <= 8


def decode(file: BinaryIO, size: int) -> tuple[int, dict[str, Record]]:
    """The version and the sections of a file of `size` bytes."""
    with h5py.File(file, "r") as root:
        if "format" not in root.attrs or _read_attribute(root, "format") != FORMAT:
            raise ParseError("it is an HDF5 file, but not one of minigrad's")
        version = _read_attribute(root, "version") if "version" in root.attrs else None
        if type(version) is int and version > max(READERS):
            raise ParseError(
                f"it has format version {version}, newer than the {max(READERS)} known here. Upgrade minigrad"
            )
        if version not in READERS:
            raise ParseError(f"it is damaged: its format version is {version!r}")
        return version, READERS[version](root, size)


def _read_version_1(root: h5py.Group, size: int) -> dict[str, Record]:
    tree = _Reader(size).read(root)
    return {name: section for name, section in tree.items() if isinstance(section, dict)}


# A new version of the format adds a reader here, and none is ever removed.
READERS: dict[int, Callable[[h5py.Group, int], dict[str, Record]]] = {1: _read_version_1}


class _Reader:
    """Reads groups as trees, and allocates no more for arrays than the file's size.

    Each dataset is closed before the next is opened, since HDF5 keeps a chunk cache for every open one.
    """

    def __init__(self, size: int) -> None:
        self.size, self.allocated = size, 0
        self.addresses: set[int] = set()

    def read(self, group: h5py.Group, level: int = 0) -> Any:
        if level > _MAX_LEVELS:
            raise ParseError(f"its groups are nested more than {_MAX_LEVELS} deep")
        tree = {_unescaped(name): _read_attribute(group, name) for name in group.attrs if name != _LIST}
        tree |= {_unescaped(name): self._read_child(group, name, level) for name in group}
        if _LIST not in group.attrs:
            return tree
        if _read_attribute(group, _LIST) != len(tree):
            raise ParseError(f"it is damaged: the list {group.name} has not the length that it declares")
        return [tree[str(i)] for i in range(len(tree))]

    def _read_child(self, group: h5py.Group, name: str, level: int) -> Any:
        link = group.id.links.get_info(name.encode())
        if link.type != h5py.h5l.TYPE_HARD:
            raise ParseError(f"{name!r} in {group.name} is a link to another place or file, which is not allowed")
        if link.u in self.addresses:  # of a hard link, `u` is its target's address
            raise ParseError(f"{name!r} in {group.name} is a second link to one object, which is not allowed")
        self.addresses.add(link.u)
        child = group[name]
        if isinstance(child, h5py.Group):
            return self.read(child, level + 1)
        self.allocated += _checked_size(child, self.size)
        if self.allocated > self.size:
            raise ParseError(f"it declares {self.allocated:,} bytes of arrays or more, but has only {self.size:,}")
        return _read_dataset(child)


def _read_attribute(owner: h5py.HLObject, name: str) -> Any:
    declared = owner.attrs.get_id(name)
    if declared.shape is None:
        return None
    if declared.shape != () or not (_is_number(declared.dtype) or declared.dtype.kind == "S"):
        raise ParseError(f"it is not a minigrad file: {name!r} in {owner.name} is no number or fixed-length string")
    value = owner.attrs[name].item()
    return value.decode(errors="surrogatepass") if isinstance(value, bytes) else value


def _checked_size(dataset: h5py.Dataset, file_size: int) -> int:
    """How many bytes reading a dataset will allocate. Refuses one that is compressed or stored elsewhere."""
    if not isinstance(dataset, h5py.Dataset) or dataset.shape is None or not _is_number(dataset.dtype):
        raise ParseError(f"{dataset.name} is no array of real numbers")
    storage = dataset.id.get_create_plist()
    if storage.get_external_count() or storage.get_layout() == h5py.h5d.VIRTUAL:
        raise ParseError(f"{dataset.name} is a link to data in another file, which is not allowed")
    declared = math.prod(dataset.shape) * dataset.dtype.itemsize
    filters = {storage.get_filter(i)[0] for i in range(storage.get_nfilters())}
    if filters - {h5py.h5z.FILTER_FLETCHER32}:
        raise ParseError(f"{dataset.name} is compressed, so its declared size, {declared:,} bytes, cannot be checked")
    stored = min(dataset.id.get_storage_size(), file_size)
    needed = max(declared, math.prod(dataset.chunks or [0]) * dataset.dtype.itemsize)
    if needed > stored:
        raise ParseError(f"{dataset.name} declares a size of {needed:,} bytes, but the file holds {stored:,} for it")
    return declared


def _read_dataset(dataset: h5py.Dataset) -> Array | str:
    try:
        array = dataset[...]
    except OSError as error:
        raise ParseError(f"it is damaged: {dataset.name} fails its checksum") from error
    if "crc32" in dataset.attrs and _read_attribute(dataset, "crc32") != zlib.crc32(array.reshape(-1).data):
        raise ParseError(f"it is damaged: {dataset.name} fails its checksum")
    return array.tobytes().decode(errors="surrogatepass") if "text" in dataset.attrs else array
