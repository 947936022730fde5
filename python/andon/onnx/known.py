"""Tensors whose elements are known at import: initialisers, constants, and shapes."""

import dataclasses
import functools
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray

import andon
from andon import DType, Graph, Size, Tensor, Value
from andon.onnx.errors import RefusalError

Array: TypeAlias = NDArray[Any]

# Shape arithmetic is on a few elements. Anything larger is left to the compiler.
MOST_FOLDED = 64


def numpy_type(code: int) -> np.dtype[Any]:
    """The NumPy type for one of TensorProto's type codes."""
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))


_NUMPY_TYPES: dict[DType, np.dtype[Any]] = {
    andon.f32: np.dtype(np.float32),
    andon.f16: np.dtype(np.float16),
    andon.bf16: numpy_type(onnx.TensorProto.BFLOAT16),
    andon.i32: np.dtype(np.int32),
    andon.i64: np.dtype(np.int64),
    andon.i8: np.dtype(np.int8),
    andon.u8: np.dtype(np.uint8),
    andon.boolean: np.dtype(np.bool_),
}
_ANDON_TYPES = {theirs: ours for ours, theirs in _NUMPY_TYPES.items()}


class CodeType(NamedTuple):
    """An integer type that the quantising ops take, with the type of Andon's that holds it."""

    bits: int
    signed: bool
    holder: DType

    @property
    def bounds(self) -> tuple[int, int]:
        lowest = -(2 ** (self.bits - 1)) if self.signed else 0
        return lowest, lowest + 2**self.bits - 1


CODE_TYPES = {
    numpy_type(getattr(onnx.TensorProto, name)): code_type
    for name, code_type in {
        "INT2": CodeType(2, True, andon.i8),
        "UINT2": CodeType(2, False, andon.u8),
        "INT4": CodeType(4, True, andon.i8),
        "UINT4": CodeType(4, False, andon.u8),
        "INT8": CodeType(8, True, andon.i8),
        "UINT8": CodeType(8, False, andon.u8),
        "INT16": CodeType(16, True, andon.i32),
        "UINT16": CodeType(16, False, andon.i32),
        "INT32": CodeType(32, True, andon.i32),
    }.items()
    if hasattr(onnx.TensorProto, name)  # Older releases of onnx lack the 2-bit types.
}


def holder_type(dtype: np.dtype[Any]) -> DType:
    """As `andon_type`, but also for the integer types that are held in a wider one."""
    return CODE_TYPES[dtype].holder if dtype in CODE_TYPES else andon_type(dtype)


def widened(array: Array) -> Array:
    """An array of a type that is held in a wider one, in that type. Any other stays as it is."""
    if array.dtype not in CODE_TYPES:
        return array
    return array.astype(_NUMPY_TYPES[holder_type(array.dtype)], copy=False)


class Held(Value):
    """A value of a type that Andon lacks, such as INT4. Only the quantising ops may read it."""

    __slots__ = ("onnx_type",)

    def __init__(self, value: Value, onnx_type: np.dtype[Any]) -> None:
        super().__init__(value.graph, value._handle)
        self.onnx_type = onnx_type


def typed(value: Value, dtype: np.dtype[Any]) -> Value:
    """`value`, which has `holder_type(dtype)`, as an entry of the type `dtype`."""
    return value if dtype in _ANDON_TYPES else Held(value, dtype)


def andon_type(dtype: np.dtype[Any]) -> DType:
    if dtype not in _ANDON_TYPES:
        code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
        raise RefusalError(f"the type {onnx.TensorProto.DataType.Name(code)}")
    return _ANDON_TYPES[dtype]


def to_tensor(array: Array) -> Tensor:
    """Shares the array's memory where it can. DLPack doesn't carry NumPy's bf16."""
    if array.dtype == _NUMPY_TYPES[andon.bf16]:
        return Tensor(array.astype(np.float32)).astype(andon.bf16)
    return Tensor(array if array.flags.aligned else array.copy())


def to_array(tensor: Tensor) -> Array:
    return tensor.numpy().astype(_NUMPY_TYPES[tensor.dtype], copy=False)


@dataclasses.dataclass(eq=False)
class Known:
    """A tensor whose elements are known at import.

    `array` holds Python objects if an element is a `Size`. In a bool tensor such a size is 0 or 1.
    It enters the graph only when an op reads it: as a weight if it has a name, else as a constant.
    """

    array: Array
    dtype: np.dtype[Any]
    name: str = ""
    value: Value | None = dataclasses.field(default=None, init=False)

    @staticmethod
    def of(elements: Any, dtype: Any = np.int64) -> "Known":
        array = np.asarray(elements, dtype=None if isinstance(elements, np.ndarray) else object)
        if not any(isinstance(element, Size) for element in array.flat):
            array = array.astype(dtype)
        return Known(array, np.dtype(dtype))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def symbolic(self) -> bool:
        return self.array.dtype == object and self.dtype != object

    @property
    def foldable(self) -> bool:
        """Whether ops may fold it. Learned parameters stay weights, however small."""
        learned = bool(self.name) and self.dtype.kind not in "iub"
        return self.array.size <= (1 if learned else MOST_FOLDED)

    @functools.cached_property
    def held(self) -> "Known":
        """The same elements, in `holder_type`."""
        if self.dtype in _ANDON_TYPES or self.dtype not in CODE_TYPES:
            return self
        return Known(widened(self.array), _NUMPY_TYPES[holder_type(self.dtype)], self.name)

    def with_elements(self, elements: Any) -> "Known":
        return Known.of(elements, self.dtype)

    def add_to(self, graph: Graph) -> Value:
        if self.symbolic and self.dtype not in _ANDON_TYPES:
            raise RefusalError(f"a dynamic size as {self.dtype.name}", frozenset())
        if self.value is None:
            self.value = self._added(graph, andon_type(self.dtype))
        return self.value

    def _added(self, graph: Graph, dtype: DType) -> Value:
        if self.symbolic:
            parts = [graph.scalar(size, dtype).reshape(1) for size in self.array.flat]
            return andon.concat(parts).reshape(self.shape)
        # Exporters make initialisers of scales and of a mask's -Inf, which kernels should bake in.
        if self.name and self.array.size > 1:
            with graph.source(name=self.name):
                return graph.weight(self.name, to_tensor(self.array))
        return graph.constant(to_tensor(self.array))


Entry: TypeAlias = Value | Known


def type_of(entry: Entry) -> np.dtype[Any]:
    if isinstance(entry, Held):
        return entry.onnx_type
    return entry.dtype if isinstance(entry, Known) else _NUMPY_TYPES[entry.dtype]
