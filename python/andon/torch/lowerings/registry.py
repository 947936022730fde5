"""The table from ATen's ops to the functions that spell them in Andon's."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import fx

from andon import ops
from andon._core import DType, Size
from andon.dtypes import bf16, boolean, f16, f32, i8, i32, i64, is_byte, is_float, u8
from andon.graph import Graph, Value
from andon.sizes import Dim
from andon.torch.sizes import Sizes, UnsupportedError

aten = torch.ops.aten
prims = torch.ops.prims

DTYPES = {
    torch.float32: f32,
    torch.float16: f16,
    torch.bfloat16: bf16,
    torch.int32: i32,
    torch.int64: i64,
    torch.int8: i8,
    torch.uint8: u8,
    torch.bool: boolean,
}

Function = TypeVar("Function", bound=Callable[..., Any])
_LOWERINGS: dict[Any, Callable[..., Any]] = {}


def lowers(*targets: Any) -> Callable[[Function], Function]:
    """Registers a function that takes an `Op` and then the arguments of these ATen ops.

    A packet such as `aten.add` stands for each of its overloads.
    """

    def register(function: Function) -> Function:
        _LOWERINGS.update(dict.fromkeys(targets, function))
        return function

    return register


def find_lowering(target: Any) -> Callable[..., Any] | None:
    if not isinstance(target, torch._ops.OpOverload) or target._schema.is_mutable:
        return None
    return _LOWERINGS.get(target) or _LOWERINGS.get(target.overloadpacket)


def dtype_of(dtype: torch.dtype) -> DType:
    if dtype not in DTYPES:
        raise UnsupportedError(str(dtype).removeprefix("torch."))
    return DTYPES[dtype]


def arithmetic_type(dtype: DType) -> DType:
    """PyTorch computes on halves in f32, and on bools as on integers."""
    return f32 if is_float(dtype) else i32 if dtype == boolean else dtype


def is_mask(index: Value) -> bool:
    """PyTorch takes an index of uint8 for one of bool."""
    return index.dtype in (boolean, u8)


def converted(x: Value, dtype: DType) -> Value:
    """PyTorch wraps a float that a byte can't hold, where a plain cast would saturate."""
    return (x.astype(i32) if is_byte(dtype) and is_float(x.dtype) else x).astype(dtype)


class Op:
    """The node being lowered. `shape` and `dtype` are those of its first result."""

    def __init__(self, graph: Graph, sizes: Sizes, node: fx.Node, backward: bool) -> None:
        self.backward = backward
        self.graph = graph
        self.sizes = sizes
        self.node = node
        traced = node.meta["val"]
        results = traced if isinstance(traced, tuple | list) else [traced]
        self.results = [each for each in results if each is not None]  # A gradient may be absent.
        if not self.results or not all(isinstance(each, torch.Tensor) for each in self.results):
            raise UnsupportedError("")
        self.shape = sizes.shape(self.results[0].shape)
        self.dtype = dtype_of(self.results[0].dtype)

    def traced(self, position: int) -> Any:
        """An argument as PyTorch traced it: a fake tensor, or a number."""
        return fx.node.map_arg(self.node.args[position], lambda node: node.meta["val"])

    def value(self, operand: Any, dtype: DType | None = None) -> Value:
        """A tensor or a number in `dtype`, by default the type that this op computes in."""
        dtype = arithmetic_type(self.dtype) if dtype is None else dtype
        if isinstance(operand, Value):
            return converted(operand, dtype)
        if isinstance(operand, Size):
            return self.graph.scalar(operand, f32 if is_float(dtype) else i64).astype(dtype)
        if dtype == boolean:
            return self.graph.scalar(int(bool(operand)), dtype)
        if is_byte(dtype):
            return self.graph.scalar(int(operand) % 256, u8).astype(dtype)
        return self.graph.scalar(float(operand) if is_float(dtype) else int(operand), dtype)

    def operand(self, operand: Any) -> Value:
        """As `value`, but first rounded to the result's type, as PyTorch rounds most operands."""
        return self.value(self.value(operand, self.dtype))

    def full(self, number: Any, shape: Sequence[Dim] | None = None) -> Value:
        shape = self.shape if shape is None else shape
        return ops.broadcast_to(self.value(number, self.dtype), shape)

    def lower(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Value | list[Value]:
        """Calls `function`, and gives its results the types and shapes that PyTorch expects."""
        made = function(self, *args, **kwargs)
        if isinstance(self.node.meta["val"], torch.Tensor):
            return self._conform(made, self.results[0])
        pairs = zip(made, self.node.meta["val"], strict=True)
        return [
            value if traced is None else self._conform(value, traced) for value, traced in pairs
        ]

    def _conform(self, value: Value, traced: torch.Tensor) -> Value:
        value = converted(value, dtype_of(traced.dtype))
        shape = self.sizes.shape(traced.shape)
        return value if value.shape == shape else value.reshape(shape)
