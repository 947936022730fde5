"""Reading a model, and the tensors that it keeps in other files."""

import copy
import math
import os
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from andon.errors import InputError
from andon.onnx.known import CODE_TYPES, Array, numpy_type


def unpacked(data: Array, bits: int) -> Array:
    """A byte for each field of `bits` in the bytes along the last axis, the lowest field first."""
    fields = data[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)
    fields &= 2**bits - 1
    return fields.reshape(*data.shape[:-1], data.shape[-1] * 8 // bits)


def _to_array(tensor: Any) -> Array:
    if tensor.dims:
        return onnx.numpy_helper.to_array(tensor)
    vector = copy.deepcopy(tensor)  # onnx 1.21 can't unpack a scalar of 2 bits.
    vector.dims.append(1)
    return onnx.numpy_helper.to_array(vector).reshape(())


class ModelFile:
    """A model, with the name that messages give it."""

    def __init__(self, model: Any) -> None:
        self._mapped: dict[Path, Array] = {}
        if isinstance(model, onnx.ModelProto):
            self._path, self.name, self.proto = None, "<model>", model
        else:
            self.name = os.fspath(model)
            self._path = Path(self.name).absolute()
            self.proto = self._read(self._path)
        if not self.proto.graph.output or not self.proto.opset_import:
            raise InputError(f"{self.name}: not a whole ONNX model: it has no outputs or no opset")

    def _read(self, path: Path) -> Any:
        try:
            data = path.read_bytes()
        except OSError as error:
            raise InputError(f"{self.name}: can't read: {error.strerror}") from None
        try:
            return onnx.ModelProto.FromString(data)
        except DecodeError:
            reason = "it is cut short, damaged, or not an ONNX model"
            if data.startswith(b"version https://git-lfs"):
                reason = "it is a Git LFS pointer, which 'git lfs pull' replaces"
            raise InputError(f"{self.name}: {reason}") from None

    def array(self, tensor: Any) -> Array:
        try:
            if any(size < 0 for size in tensor.dims):
                raise ValueError("its shape has a negative size")
            if tensor.data_location != onnx.TensorProto.EXTERNAL:
                return _to_array(tensor)
            return self._external(tensor)
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise InputError(f"tensor {tensor.name!r}: {error}") from None

    def _external(self, tensor: Any) -> Array:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        location = fields.get("location", "")
        path = self._locate(location)
        dtype = numpy_type(tensor.data_type)
        bits = CODE_TYPES[dtype].bits if dtype in CODE_TYPES else 8 * dtype.itemsize
        if dtype.kind == "V" and dtype.itemsize == 1 and dtype not in CODE_TYPES:
            # Andon lacks these types, and some are bit-packed. A placeholder is enough.
            return np.broadcast_to(np.zeros((), dtype), tuple(tensor.dims))
        count = math.prod(tensor.dims)
        needed = (count * bits + 7) // 8
        offset, length = int(fields.get("offset", 0)), int(fields.get("length", needed))
        if length != needed:
            raise ValueError(f"its shape takes {needed} bytes, and its length is {length}")
        if offset < 0 or offset + needed > path.stat().st_size:
            raise ValueError(f"{location!r} is cut short: the tensor ends at {offset + needed}")
        if needed == 0:
            return np.empty(tuple(tensor.dims), dtype)
        if path not in self._mapped:
            self._mapped[path] = np.asarray(np.memmap(path, np.uint8, mode="r"))
        data = self._mapped[path][offset : offset + needed]
        if bits < 8:
            data = unpacked(data, bits)[:count]
        return data.view(dtype).reshape(tuple(tensor.dims))

    def _locate(self, location: str) -> Path:
        if self._path is None:
            raise ValueError(f"its data is in {location!r}; give the model's path to load it")
        written = PureWindowsPath(location)  # This takes both kinds of separator.
        path = self._path.parent.joinpath(*written.parts).resolve()
        # In Hugging Face's cache a model and its data are both links into one other folder.
        inside = path.is_relative_to(self._path.parent.resolve()) or (
            path.parent == self._path.resolve().parent
        )
        if written.anchor or ".." in written.parts or not inside:
            raise ValueError(f"its data is in {location!r}, which is outside the model's folder")
        if not path.is_file():
            raise ValueError(f"its data file {location!r} is missing from the model's folder")
        return path
