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
from h5py import h5, h5a, h5d, h5g, h5i, h5l, h5o, h5s, h5t, h5z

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
_CACHE_BYTES = 2**17  # of HDF5's structures as they lie in the file. In memory they take many times that.


def write(file: BinaryIO, sections: Mapping[str, Mapping[str, Any]]) -> None:
    """Write to an open file one array at a time, so a section may be a lazy mapping that is larger than memory."""
    wrapped = _DeferredErrors(file)
    try:
        with h5py.File(wrapped, "w", libver=_LIBVER, track_order=True) as root:
            _limit_cache(root)
            _write_branch(root, {"format": FORMAT, "version": VERSION, **sections}, 0)
    finally:
        if wrapped.error is not None:
            raise wrapped.error


def _limit_cache(root: h5py.File) -> None:
    """Each object is visited once, so HDF5 gains nothing by keeping those that are done."""
    config = root.id.get_mdc_config()
    config.set_initial_size = True
    config.initial_size = config.min_size = config.max_size = _CACHE_BYTES
    root.id.set_mdc_config(config)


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
        _limit_cache(root)
        reader, top = _Reader(size), root["/"].id
        if "format" not in root.attrs or reader.attribute(top, h5a.open(top, b"format")) != FORMAT:
            raise ParseError("it is an HDF5 file, but not one of minigrad's")
        version = reader.attribute(top, h5a.open(top, b"version")) if "version" in root.attrs else None
        if type(version) is int and version > max(READERS):
            raise ParseError(
                f"it has format version {version}, newer than the {max(READERS)} known here. Upgrade minigrad"
            )
        if version not in READERS:
            raise ParseError(f"it is damaged: its format version is {version!r}")
        return version, READERS[version](root, size)


def _read_version_1(root: h5py.Group, size: int) -> dict[str, Record]:
    tree = _Reader(size).read(root["/"].id)
    return {name: section for name, section in tree.items() if isinstance(section, dict)}


# A new version of the format adds a reader here, and none is ever removed.
READERS: dict[int, Callable[[h5py.Group, int], dict[str, Record]]] = {1: _read_version_1}


class _Reader:
    """Reads groups as trees, and allocates no more for arrays than the file's size.

    Each dataset is closed before the next is opened, since HDF5 keeps a chunk cache for every open one. This uses
    h5py's low-level API, as the objects of the other cost several times as much as reading a small array.
    """

    def __init__(self, size: int) -> None:
        self.size, self.allocated = size, 0
        self.addresses: set[int] = set()
        self._types: dict[bytes, tuple[np.dtype[Any], h5t.TypeID]] = {}

    def read(self, group: h5g.GroupID, level: int = 0) -> Any:
        if level > _MAX_LEVELS:
            raise ParseError(f"its groups are nested more than {_MAX_LEVELS} deep")
        settings = group.get_create_plist()
        attributes = self._attributes(group, _order(settings.get_attr_creation_order()))
        names: list[bytes] = []
        group.links.iterate(names.append, idx_type=_order(settings.get_link_creation_order()))
        tree = {_unescaped(name): value for name, value in attributes.items() if name != _LIST}
        tree |= {_unescaped(name.decode()): self._read_child(group, name, level) for name in names}
        if _LIST not in attributes:
            return tree
        if attributes[_LIST] != len(tree):
            raise ParseError(f"it is damaged: the list {_path(group)} has not the length that it declares")
        return [tree[str(i)] for i in range(len(tree))]

    def _read_child(self, group: h5g.GroupID, name: bytes, level: int) -> Any:
        link = group.links.get_info(name)
        if link.type != h5l.TYPE_HARD or link.u in self.addresses:  # of a hard link, `u` is its target's address
            kind = "a second link to one object" if link.type == h5l.TYPE_HARD else "a link to another place or file"
            raise ParseError(f"{name.decode()!r} in {_path(group)} is {kind}, which is not allowed")
        self.addresses.add(link.u)
        child = h5o.open(group, name)
        return self.read(child, level + 1) if isinstance(child, h5g.GroupID) else self._read_dataset(child)

    def _read_dataset(self, dataset: h5d.DatasetID) -> Array | str:
        shape = dataset.shape if isinstance(dataset, h5d.DatasetID) else None
        dtype, in_memory = (np.dtype(object), None) if shape is None else self._type(dataset)
        if shape is None or not _is_number(dtype):
            raise ParseError(f"{_path(dataset)} is no array of real numbers")
        self.allocated += _checked_size(dataset, shape, dtype, self.size)
        if self.allocated > self.size:
            raise ParseError(f"it declares {self.allocated:,} bytes of arrays or more, but has only {self.size:,}")
        array = np.zeros(shape, dtype)
        try:
            dataset.read(h5s.ALL, h5s.ALL, array, in_memory)
        except OSError as error:
            raise ParseError(f"it is damaged: {_path(dataset)} fails its checksum") from error
        crc = zlib.crc32(array.reshape(-1).data)
        if h5a.exists(dataset, b"crc32") and self.attribute(dataset, h5a.open(dataset, b"crc32")) != crc:
            raise ParseError(f"it is damaged: {_path(dataset)} fails its checksum")
        is_text = dtype.itemsize == 1 and h5a.exists(dataset, b"text")
        return array.tobytes().decode(errors="surrogatepass") if is_text else array

    def _attributes(self, group: h5g.GroupID, order: int) -> dict[str, Any]:
        names: list[bytes] = []
        h5a.iterate(group, names.append, index_type=order)
        return {name.decode(): self.attribute(group, h5a.open(group, name)) for name in names}

    def attribute(self, owner: Any, attribute: h5a.AttrID) -> Any:
        if (shape := attribute.shape) is None:
            return None
        dtype, in_memory = self._type(attribute)
        if shape != () or not (_is_number(dtype) or dtype.kind == "S"):
            where = f"{attribute.name.decode()!r} in {_path(owner)}"
            raise ParseError(f"it is not a minigrad file: {where} is no number or fixed-length string")
        attribute.read(array := np.zeros((), dtype), in_memory)
        value = array.item()
        return value.decode(errors="surrogatepass") if isinstance(value, bytes) else value

    def _type(self, item: h5a.AttrID | h5d.DatasetID) -> tuple[np.dtype[Any], h5t.TypeID]:
        """NumPy's dtype, and HDF5's type for an array of it. A file has only a few, so each is worked out once."""
        stored = item.get_type()
        if (key := stored.encode()) not in self._types:
            self._types[key] = stored.dtype, h5t.py_create(stored.dtype)
        return self._types[key]


def _order(is_tracked: int) -> int:
    return h5.INDEX_CRT_ORDER if is_tracked else h5.INDEX_NAME


def _path(item: Any) -> str:
    return h5i.get_name(item).decode(errors="replace")


def _checked_size(dataset: h5d.DatasetID, shape: tuple[int, ...], dtype: np.dtype[Any], file_size: int) -> int:
    """How many bytes reading a dataset will allocate. Refuses one that is compressed or stored elsewhere."""
    storage = dataset.get_create_plist()
    layout = storage.get_layout()
    if storage.get_external_count() or layout == h5d.VIRTUAL:
        raise ParseError(f"{_path(dataset)} is a link to data in another file, which is not allowed")
    declared = math.prod(shape) * dtype.itemsize
    if any(storage.get_filter(i)[0] != h5z.FILTER_FLETCHER32 for i in range(storage.get_nfilters())):
        raise ParseError(f"{_path(dataset)} is compressed, so its declared size, {declared:,} bytes, cannot be checked")
    stored = min(dataset.get_storage_size(), file_size)
    needed = max(declared, math.prod(storage.get_chunk()) * dtype.itemsize if layout == h5d.CHUNKED else 0)
    if needed > stored:
        raise ParseError(f"{_path(dataset)} declares a size of {needed:,} bytes, but the file holds {stored:,} for it")
    return declared
