"""Reading an ONNX file without reading its weights.

Parsing a whole file would hold every weight twice: as the file's bytes, and inside the message. So the bytes of
large tensors are cut out first, and each such tensor is marked as external data that lies in the model's own file.
"""

import math
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from minigrad.backend.arrays import Array
from minigrad.errors import FileError, MissingFileError, UnsupportedError
from minigrad.onnx.importer import limits
from minigrad.onnx.importer.graph import Value, is_native

SMALL = 4096  # bytes: a message of this size is not worth opening
# Protobuf's field numbers that lead from a model to its tensors.
WAYS = {"model": {7: "graph"}, "graph": {1: "node", 5: "tensor"}, "node": {5: "attribute"}, "attribute": {5: "tensor"}}
RAW_DATA = 9
PACKED = {4: TensorProto.FLOAT, 10: TensorProto.DOUBLE}  # lists of these types have the very bytes of raw data
VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5  # protobuf's wire types


class ModelFile:
    """A parsed model, and the place where its weights are."""

    def __init__(self, source: str | os.PathLike[str] | onnx.ModelProto) -> None:
        self.path = None if isinstance(source, onnx.ModelProto) else Path(source)
        self.name = "The model" if self.path is None else str(self.path)
        self.model = source if isinstance(source, onnx.ModelProto) else _parse(Path(source))
        if not self.model.graph.output or not self.model.opset_import:
            raise self.damaged("it has no outputs or no opset")

    def damaged(self, reason: str) -> FileError:
        return FileError(f"{self.name} is not a valid ONNX model: {reason}.")

    def dtype(self, element_type: int, owner: str) -> np.dtype:
        """The NumPy dtype for one of ONNX's element types."""
        if element_type not in helper.get_all_tensor_dtypes():
            raise self.damaged(f"{owner!r} has the unknown element type {element_type}")
        return np.dtype(helper.tensor_dtype_to_np_dtype(element_type))

    def constant(self, tensor: TensorProto, name: str) -> Value:
        """A tensor of the file. It is checked now, and a large one is read only when it is asked for."""
        dtype, shape = self.dtype(tensor.data_type, name), tuple(tensor.dims)
        if min(shape, default=0) < 0:
            raise self.damaged(f"the tensor {name!r} has the shape {shape}")
        external = tensor.data_location == TensorProto.EXTERNAL
        read = self._external_reader(tensor, name, dtype) if external else partial(self._decode, tensor, name)
        if math.prod(shape) * dtype.itemsize <= SMALL:
            return Value(name).hold(read())
        if not external:
            read()  # a few bytes may declare any shape
        return Value(name, dtype, shape, read=read, read_rows=read if external and is_native(dtype) else None)

    def sparse_constant(self, sparse: onnx.SparseTensorProto, name: str) -> Value:
        """A sparse tensor of the file, as a dense one."""
        values, indices = (self.constant(part, name).array() for part in (sparse.values, sparse.indices))
        shape = tuple(sparse.dims)
        if math.prod(shape) * values.itemsize > limits.MOST_FOLDED_BYTES:
            raise UnsupportedError(f"{self.name} has a sparse tensor, {name!r}, of more than 1 GiB when it is dense.")
        try:
            dense = np.zeros(shape, values.dtype)
            dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)] = values
        except (IndexError, TypeError, ValueError) as error:
            raise self.damaged(f"the sparse tensor {name!r} does not fit its shape ({error})") from error
        return Value(name).hold(dense)

    def _decode(self, tensor: TensorProto, name: str) -> Array:
        try:
            return numpy_helper.to_array(tensor)
        except (TypeError, ValueError) as error:
            raise self.damaged(f"the numbers of the tensor {name!r} do not fit its shape ({error})") from error

    def _external_reader(self, tensor: TensorProto, name: str, dtype: np.dtype) -> Callable[..., Array]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        path, shape = self._inside_folder(entries.get("location", ""), name), tuple(tensor.dims)
        needed = math.prod(shape) * dtype.itemsize
        try:
            offset = int(entries.get("offset", 0))
            length = int(entries.get("length", needed if is_native(dtype) else path.stat().st_size - offset))
        except ValueError as error:
            raise self.damaged(f"the offset or length of the tensor {name!r} is no number") from error
        fits = length == needed if is_native(dtype) else 4 * length >= math.prod(shape)  # four int2 share a byte
        if dtype.kind == "O" or not fits:
            raise self.damaged(f"the tensor {name!r} of shape {shape} and dtype {dtype} has {length} bytes")
        if offset < 0 or offset + length > path.stat().st_size:
            raise FileError(f"{path} is cut short: the tensor {name!r} needs bytes {offset} to {offset + length}.")

        def read(start: int = 0, stop: int | None = None) -> Array:
            part = shape if stop is None else (min(stop, shape[0]) - start, *shape[1:])
            count = length if stop is None else part[0] * (length // shape[0])
            try:
                raw = np.fromfile(path, np.uint8, count, offset=offset + (start and start * (length // shape[0])))
            except OSError as error:
                raise FileError(f"Cannot read the tensor {name!r} from {path}: {error.strerror}.") from error
            if is_native(dtype) and len(raw) == count:
                return raw.view(dtype.newbyteorder("<")).astype(dtype, copy=False).reshape(part)
            return self._decode(TensorProto(dims=shape, data_type=tensor.data_type, raw_data=raw.tobytes()), name)

        return read

    def _inside_folder(self, location: str, name: str) -> Path:
        """The file that holds external data. The model may name only files in its own folder."""
        if self.path is None:
            raise FileError(f"The tensor {name!r} is external data. Pass the model's path, so that it can be found.")
        if not location:
            return self.path
        outside = FileError(f"{self.name} keeps the tensor {name!r} in {location!r}, outside the model's folder.")
        if not isinstance(location, str) or "\0" in location or Path(location).anchor or ".." in Path(location).parts:
            raise outside
        # A download cache links the model and its data into one store, so the real model's folder counts too.
        path = Path(os.path.realpath(self.path.parent / location))
        if not path.is_relative_to(self.path.parent.resolve()) and path.parent != self.path.resolve().parent:
            raise outside
        if not os.path.isfile(path):
            raise MissingFileError(f"{self.name} keeps its weights in {location!r}, which is not beside it.")
        return path


def _parse(path: Path) -> onnx.ModelProto:
    if not os.path.isfile(path):
        raise MissingFileError(f"There is no file {path}.")
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            if size > limits.MOST_FILE_BYTES:
                raise FileError(f"{path} is larger than the 2 GiB that an ONNX file can be.")
            return onnx.ModelProto.FromString(_without_weights(file, size, "model"))
    except DecodeError as error:
        raise FileError(f"{path} is not an ONNX model, or it is cut short or nested too deeply.") from error
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}.") from error


def _without_weights(file: BinaryIO, end: int, kind: str) -> bytes:
    """The message from here to `end`, with the place of each large tensor's bytes in place of the bytes."""
    kept = bytearray()
    while (start := file.tell()) < end:
        number, wire_type = divmod(key := _read_varint(file), 8)
        if wire_type == VARINT:
            _read_varint(file)
        length = _read_varint(file) if wire_type == DELIMITED else {VARINT: 0, FIXED64: 8, FIXED32: 4}.get(wire_type)
        if not number or length is None or (stop := file.tell() + length) > end:
            raise DecodeError
        if length > SMALL and number in WAYS.get(kind, ()):
            inner = _without_weights(file, stop, WAYS[kind][number])
            kept += _varint(key) + _varint(len(inner)) + inner
        elif length > SMALL and kind == "tensor" and _is_raw(number, kept):
            place = TensorProto(data_location=TensorProto.EXTERNAL)
            place.external_data.add(key="offset", value=str(file.tell()))
            place.external_data.add(key="length", value=str(length))
            file.seek(stop)
            return bytes(kept) + _without_weights(file, end, "rest") + place.SerializeToString()
        else:
            file.seek(start)
            kept += file.read(stop - start)
    return bytes(kept)


def _is_raw(number: int, earlier: bytearray) -> bool:
    """Whether this field of a tensor holds its numbers as they lie in memory."""
    return number == RAW_DATA or (
        number in PACKED and PACKED[number] == TensorProto.FromString(bytes(earlier)).data_type
    )


def _read_varint(file: BinaryIO) -> int:
    """Seven bits a byte, lowest first; the eighth says that more follow."""
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise DecodeError


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
