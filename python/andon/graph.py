"""Graphs under construction, and the values in them."""

from __future__ import annotations

import contextlib
import importlib
import math
import numbers
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, TypeAlias, Unpack

from andon import _core
from andon._core import DType, Size, Tensor
from andon.dtypes import as_dtype
from andon.errors import InputTypeError
from andon.options import OptionArguments, parse_options
from andon.records import Plan, Port, Source

Dimension: TypeAlias = int | str | Size
Axes: TypeAlias = int | Sequence[int] | None
Operand: TypeAlias = "Value | Size | float"
Path: TypeAlias = str | os.PathLike[str]

_PACKAGE = os.path.dirname(__file__) + os.sep
#: By op, the attribute that becomes one more operand when it is a tensor.
_MAY_BE_A_TENSOR = {"update_slice": "start", "tril": "k", "triu": "k"}


def _caller() -> Source:
    """The nearest line of Python outside this package."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return Source(file=frame.f_code.co_filename, line=frame.f_lineno) if frame else Source()


class LateOperand:
    """A number that decides how it enters a graph once its op and the other operands are known."""

    __slots__ = ()

    def resolve(self, graph: Graph, op: str, operands: Sequence[Any]) -> Value | Size | float:
        raise NotImplementedError


class Graph:
    """A computation under construction. Build it from one thread."""

    def __init__(self) -> None:
        self._handle = _core.Graph()
        self._source: Source | None = None

    def input(self, name: str, dtype: Any, shape: Sequence[Dimension]) -> Value:
        """A tensor that each call gives. A string in `shape` is a named size, such as "rows"."""
        return Value(self, self._at_source().input(name, as_dtype(dtype), shape))

    def weight(self, name: str, value: Any, shape: Sequence[Dimension] | None = None) -> Value:
        """A tensor that is bound once, and must not change afterwards.

        `weight(name, tensor)` gives its value now; `weight(name, dtype, shape)` leaves that to
        `compile`.
        """
        if shape is None:
            return Value(self, self._at_source().bound_weight(name, value))
        return Value(self, self._at_source().weight(name, as_dtype(value), shape))

    def constant(self, value: Any) -> Value:
        """A copy of a tensor that is part of the graph."""
        return Value(self, self._at_source().constant(value))

    def scalar(self, number: Size | float, dtype: Any = DType.f32) -> Value:
        """A number or a size as a tensor of rank 0."""
        return Value(self, self._at_source().scalar(number, as_dtype(dtype)))

    def arange(self, size: Dimension, dtype: Any = DType.i64) -> Value:
        """0, 1, ..., size - 1."""
        return self.apply("arange", size=size, dtype=dtype)

    def apply(self, op: str, /, *operands: Any, **attributes: Any) -> Value:
        """Adds an op by its name in the text format. An attribute that is None is left out."""
        given = {name: value for name, value in attributes.items() if value is not None}
        if "dtype" in given:
            given["dtype"] = as_dtype(given["dtype"])
        if isinstance(given.get(_MAY_BE_A_TENSOR.get(op, "")), Value):
            operands = (*operands, given.pop(_MAY_BE_A_TENSOR[op]))
        if any(isinstance(each, LateOperand) for each in operands):
            operands = tuple(
                each.resolve(self, op, operands) if isinstance(each, LateOperand) else each
                for each in operands
            )
        return self._add(op, operands, given)

    def output(self, name: str, value: Value, guarded: bool = True) -> None:
        if not isinstance(value, Value):
            raise InputTypeError(f"output {name!r} must be a Value, not {type(value).__name__}")
        self._at_source().output(name, value._handle, guarded)

    def update(self, input: Value, value: Value, guarded: bool = True) -> None:
        """Each call leaves `value` in the caller's tensor for `input`, unless it is stopped.

        When `value` is made from `input` by `update_slice` or a scatter, only the changed elements
        are written. In the graph, `input` remains the old value.
        """
        for given in (input, value):
            if not isinstance(given, Value):
                raise InputTypeError(f"an update takes two Values, not {type(given).__name__}")
        self._at_source().update(input._handle, value._handle, guarded)

    @contextlib.contextmanager
    def source(self, op: str = "", name: str = "", file: str = "", line: int = 0) -> Iterator[None]:
        """For front ends: ops added in this block carry this source, not the caller's line."""
        outer, self._source = self._source, Source(op, name, file, line)
        try:
            yield
        finally:
            self._source = outer

    @property
    def inputs(self) -> list[Port]:
        return self._handle.inputs()

    @property
    def weights(self) -> list[Port]:
        return self._handle.weights()

    @property
    def outputs(self) -> list[Port]:
        return self._handle.outputs()

    @property
    def updates(self) -> list[Port]:
        """The inputs that a call changes."""
        return self._handle.updates()

    @property
    def weight_values(self) -> dict[str, Tensor]:
        """The values that were given to `weight`."""
        return self._handle.weight_values()

    def to_text(self) -> str:
        """The `.andon` text, which `parse` reads back as the same graph."""
        return self._handle.to_text()

    def save(self, path: Path) -> None:
        self._handle.save(os.fspath(path))

    @staticmethod
    def parse(text: str, file: str = "<text>") -> Graph:
        """`file` is the name that errors and guard reports give to the text."""
        graph = Graph()
        graph._handle = _core.Graph.parse(text, file)
        return graph

    @staticmethod
    def load(path: Path) -> Graph:
        graph = Graph()
        graph._handle = _core.Graph.load(os.fspath(path))
        return graph

    def plan(self, **options: Unpack[OptionArguments]) -> Plan:
        """The kernels for `device`, or for a `target` that need not be here. Compiles nothing."""
        return Plan(*self._handle.plan(parse_options(options)))

    def dump(self, folder: Path, **options: Unpack[OptionArguments]) -> None:
        """Writes what `andon dump` does."""
        self._handle.dump(os.fspath(folder), parse_options(options))

    def _at_source(self) -> _core.Graph:
        source = self._source or _caller()
        self._handle.set_source(source.op, source.name, source.file, source.line)
        return self._handle

    def _add(self, op: str, operands: Sequence[Any], given: dict[str, Any]) -> Value:
        handles = [self._operand(op, operand) for operand in operands]
        return Value(self, self._at_source().apply(op, handles, given))

    def _named(self, value: Value, name: str) -> Value:
        return Value(self, value._handle.named(name))

    def _split(self, x: Value, parts: Any, axis: int) -> list[Value]:
        return [Value(self, part) for part in self._at_source().split(x._handle, parts, axis)]

    def _operand(self, op: str, operand: Any) -> _core.Value | Size | float:
        if isinstance(operand, Value):
            return operand._handle
        if isinstance(operand, int | float | Size):
            return operand
        if isinstance(operand, numbers.Real):
            return int(operand) if isinstance(operand, numbers.Integral) else float(operand)
        if hasattr(operand, "__dlpack__"):
            return self.constant(operand)._handle
        kind = type(operand).__name__
        raise InputTypeError(f"{op}: an operand must be a Value, a number or a tensor, not {kind}")


def apply_op(op: str, /, *operands: Any, **attributes: Any) -> Value:
    """Adds an op to the graph that its operands belong to."""
    if op in ("sort", "argsort") and attributes.get("axis", -1) is None:
        operands = (apply_op("reshape", *operands, shape=[-1]),)  # As in NumPy.
    for operand in operands:
        if isinstance(operand, Value):
            return operand.graph.apply(op, *operands, **attributes)
    raise InputTypeError(f"{op}: no operand is a Value; use it on a Graph's, or under @andon.jit")


def _operator(op: str, reflected: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        name = op
        if op.startswith("bitwise") and self.dtype == DType.bool:
            name = "ne" if op == "bitwise_xor" else op.replace("bitwise", "logical")
        return self.graph.apply(name, *((other, self) if reflected else (self, other)))

    return method


def _method(name: str, module: str = "andon.ops") -> Callable[..., Value]:
    """A function of `module` as a method. That module imports this one, so it is found late."""

    def method(self: Value, *args: Any, **kwargs: Any) -> Value:
        return getattr(importlib.import_module(module), name)(self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"`andon.{name}` of this value."
    return method


class Value:
    """A tensor in a graph, with NumPy's operators, methods and indexing."""

    __slots__ = ("_handle", "graph")
    __array_ufunc__ = None  # Makes NumPy leave `array + value` to `__radd__`, whole.

    def __init__(self, graph: Graph, handle: _core.Value) -> None:
        self.graph = graph
        self._handle = handle

    @property
    def dtype(self) -> DType:
        return self._handle.dtype

    @property
    def shape(self) -> tuple[Size | int, ...]:
        return self._handle.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size | int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def T(self) -> Value:  # noqa: N802 - NumPy's name.
        """This value with its axes in reverse order."""
        return self.transpose()

    @property
    def mT(self) -> Value:  # noqa: N802 - NumPy's name.
        """This value with its last two axes swapped."""
        return self.graph.apply("transpose", self)

    def named(self, name: str) -> Value:
        """Names the op that made this value, for plans and guard reports."""
        return self.graph._named(self, name)

    def astype(self, dtype: Any) -> Value:
        if as_dtype(dtype) == self.dtype:
            return self
        return self.graph.apply("cast", self, dtype=dtype)

    def reshape(self, *shape: Dimension | Sequence[Dimension]) -> Value:
        whole = len(shape) == 1 and isinstance(shape[0], tuple | list)
        return self.graph.apply("reshape", self, shape=shape[0] if whole else shape)

    def transpose(self, *axes: int | Sequence[int]) -> Value:
        """Permutes the axes. With none, it reverses them, where `andon.transpose` swaps two."""
        order = axes[0] if len(axes) == 1 and isinstance(axes[0], Sequence) else axes
        return self.graph.apply("transpose", self, axes=order or range(self.ndim)[::-1])

    def flatten(self) -> Value:
        return self.reshape([self.size])

    ravel = flatten
    all, any, sum, mean = map(_method, ("all", "any", "sum", "mean"))
    max, min, argmax, argmin = map(_method, ("max", "min", "argmax", "argmin"))
    var, cumsum, argsort = map(_method, ("var", "cumsum", "argsort"))
    clip, round, take = map(_method, ("clip", "round", "take"))
    std = _method("std", "andon.arrays")
    squeeze = _method("squeeze", "andon.arrays")
    swapaxes = _method("swapaxes", "andon.arrays")

    def __getitem__(self, key: Any) -> Value:
        """Takes integers, sizes, slices, None, `...`, and Values, arrays or lists of indices."""
        from andon.indexing import index  # It imports this module.

        return index(self, key)

    def __len__(self) -> int:
        if not self.shape or not isinstance(self.shape[0], int):
            raise InputTypeError(f"{self!r} has no constant length; use its shape")
        return self.shape[0]

    def __pos__(self) -> Value:
        return self

    def __neg__(self) -> Value:
        return self.graph.apply("neg", self)

    def __abs__(self) -> Value:
        return self.graph.apply("abs", self)

    def __invert__(self) -> Value:
        if self.dtype == DType.bool:
            return self.graph.apply("logical_not", self)
        return self.graph.apply("bitwise_xor", self, 255 if self.dtype == DType.u8 else -1)

    def __bool__(self) -> bool:
        raise InputTypeError("a Value has no truth while its graph is built; use andon.where")

    def __iter__(self) -> Iterator[Value]:
        if not self.shape or not isinstance(self.shape[0], int):
            raise InputTypeError(f"can't iterate over {self!r}")
        return (self[i] for i in range(self.shape[0]))

    def __repr__(self) -> str:
        return f"Value({self.dtype.name}[{', '.join(map(str, self.shape))}])"

    __add__ = _operator("add")
    __radd__ = _operator("add", reflected=True)
    __sub__ = _operator("sub")
    __rsub__ = _operator("sub", reflected=True)
    __mul__ = _operator("mul")
    __rmul__ = _operator("mul", reflected=True)
    __truediv__ = _operator("div")
    __rtruediv__ = _operator("div", reflected=True)
    __floordiv__ = _operator("floor_div")
    __rfloordiv__ = _operator("floor_div", reflected=True)
    __mod__ = _operator("mod")
    __rmod__ = _operator("mod", reflected=True)
    __pow__ = _operator("pow")
    __rpow__ = _operator("pow", reflected=True)
    __matmul__ = _operator("matmul")
    __rmatmul__ = _operator("matmul", reflected=True)
    __and__ = _operator("bitwise_and")
    __rand__ = _operator("bitwise_and", reflected=True)
    __or__ = _operator("bitwise_or")
    __ror__ = _operator("bitwise_or", reflected=True)
    __lshift__ = _operator("shift_left")
    __rlshift__ = _operator("shift_left", reflected=True)
    __rshift__ = _operator("shift_right")
    __rrshift__ = _operator("shift_right", reflected=True)
    __xor__ = _operator("bitwise_xor")
    __rxor__ = _operator("bitwise_xor", reflected=True)
    __lt__ = _operator("lt")
    __le__ = _operator("le")
    __gt__ = _operator("gt")
    __ge__ = _operator("ge")
    __eq__ = _operator("eq")  # type: ignore[assignment]
    __ne__ = _operator("ne")  # type: ignore[assignment]
    __hash__ = object.__hash__
