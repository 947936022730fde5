"""A float argument of a `jit` function that keeps changing, as inputs of one graph.

While the function is traced, a `VaryingFloat` stands for the float. What Python computes from it
goes on a tape, which each call runs again with its own floats. So that arithmetic stays Python's,
in double precision, and a result is rounded only where it meets a tensor, as a constant would be.
"""

import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any

from andon._core import DType, Size, Tensor
from andon.graph import Graph, LateOperand, Value

#: The ops to which a tensor of rank 0 means the same as a number.
_ELEMENTWISE = {
    *("add", "sub", "mul", "div", "floor_div", "mod", "pow", "maximum", "minimum", "clip", "where"),
    *("eq", "ne", "lt", "le", "gt", "ge"),
}
#: The least and the greatest magnitude of a float that may be an input. Beyond them, a constant may
#: count as a mask, or have its op computed in a wider type.
_ORDINARY = {DType.f32: (1e-37, 1e30), DType.bf16: (1e-37, 1e30), DType.f16: (6e-8, 3e4)}


def _is_ordinary(number: Any, dtype: DType) -> bool:
    least, greatest = _ORDINARY[dtype]
    return not isinstance(number, complex) and (number == 0 or least <= abs(number) <= greatest)


class Tape:
    """How one trace used its varying floats, which are its first values."""

    def __init__(self, graph: Graph, floats: Sequence[Any], names: Sequence[str]) -> None:
        self.graph = graph
        self.names = names
        self.floats = [VaryingFloat(self, i, value, {i}) for i, value in enumerate(floats)]
        #: The floats whose values Python has needed. The graph is right for only those values.
        self.pinned: set[int] = set()
        #: Each step's function, the values that it takes, and for a test the outcome that it had.
        self._steps: list[tuple[Callable[..., Any], list[int], bool | None]] = []
        self._inputs: dict[tuple[int, DType], Value] = {}
        self._closed = False

    def close(self) -> None:
        """Ends the trace. A float that the function has kept is a constant from now on."""
        self._closed = True

    def replay(self, floats: Sequence[Any]) -> list[Tensor] | None:
        """The graph's last inputs for these floats; None if the graph isn't right for them."""
        values = list(floats)
        try:
            for function, slots, outcome in self._steps:
                values.append(function(*[values[slot] for slot in slots]))
                if outcome is not None and values[-1] != outcome:
                    return None
        except (ArithmeticError, TypeError):
            return None  # A trace with the plain floats raises it in the user's own line.
        if not all(_is_ordinary(values[slot], dtype) for slot, dtype in self._inputs):
            return None
        return [Tensor.full(dtype, (), float(values[slot])) for slot, dtype in self._inputs]

    def compute(self, function: Callable[..., Any], operands: Sequence[Any], is_test: bool) -> Any:
        """`function` of numbers, some of which vary. A test gives a plain bool."""
        varying = [each for each in operands if type(each) is VaryingFloat]
        if self._closed or any(each._tape is not self for each in varying):
            return function(*map(plain, operands))
        places = [i for i, each in enumerate(operands) if type(each) is VaryingFloat]
        constants = [None if i in places else each for i, each in enumerate(operands)]

        def step(*values: Any) -> Any:
            arguments = list(constants)
            for place, value in zip(places, values, strict=True):
                arguments[place] = value
            return function(*arguments)

        result = step(*[each._value for each in varying])
        slot = len(self.floats) + len(self._steps)
        outcome = bool(result) if is_test else None
        self._steps.append((step, [each._slot for each in varying], outcome))
        sources = set().union(*(each._sources for each in varying))
        return outcome if is_test else VaryingFloat(self, slot, result, sources)

    def input_for(self, number: "VaryingFloat", graph: Graph, dtype: DType) -> Value | None:
        if self._closed or graph is not self.graph or dtype not in _ORDINARY:
            return None
        key = number._slot, dtype
        if key not in self._inputs:
            sources = ", ".join(self.names[source] for source in sorted(number._sources))
            self._inputs[key] = graph.input(f"float {len(self._inputs)} of {sources}", dtype, ())
        return self._inputs[key]


def plain(number: Any) -> Any:
    """The value of a `VaryingFloat`, to which its trace is then tied. Anything else as it is."""
    if type(number) is not VaryingFloat:
        return number
    number._tape.pinned |= number._sources
    return number._value


def _taped(function: Callable[..., Any], reflected: bool = False, is_test: bool = False) -> Any:
    def method(self: "VaryingFloat", *others: Any) -> Any:
        if any(isinstance(other, Value) for other in others):
            return NotImplemented
        operands = (*others, self) if reflected else (self, *others)
        if all(isinstance(other, numbers.Real) for other in others):
            return self._tape.compute(function, operands, is_test)
        return function(*map(plain, operands))

    return method


def _pinning(function: Callable[..., Any]) -> Any:
    return lambda self, *others: function(plain(self), *map(plain, others))


class VaryingFloat(LateOperand):
    """Acts as its float. It isn't one, since C code would read a float's value unnoticed."""

    __slots__ = ("_slot", "_sources", "_tape", "_value")
    __array_ufunc__ = None

    def __init__(self, tape: Tape, slot: int, value: Any, sources: set[int]) -> None:
        self._tape = tape
        self._slot = slot
        self._value = value
        self._sources = sources

    def resolve(self, graph: Graph, op: str, operands: Sequence[Any]) -> Value | Size | float:
        typed = operands[1:] if op == "where" else operands
        tensors = [each for each in typed if not isinstance(each, numbers.Number | Size)]
        value = None
        if op in _ELEMENTWISE and all(isinstance(each, Value) for each in tensors):
            value = self._tape.input_for(self, graph, tensors[0].dtype if tensors else DType.f32)
        return plain(self) if value is None else value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._value)  # For `isinstance`.

    def __getattr__(self, name: str) -> Any:
        getattr(self._value, name)  # Asking for what a float lacks must not pin it.
        return getattr(plain(self), name)

    __add__, __radd__ = _taped(operator.add), _taped(operator.add, reflected=True)
    __sub__, __rsub__ = _taped(operator.sub), _taped(operator.sub, reflected=True)
    __mul__, __rmul__ = _taped(operator.mul), _taped(operator.mul, reflected=True)
    __truediv__, __rtruediv__ = _taped(operator.truediv), _taped(operator.truediv, reflected=True)
    __floordiv__ = _taped(operator.floordiv)
    __rfloordiv__ = _taped(operator.floordiv, reflected=True)
    __mod__, __rmod__ = _taped(operator.mod), _taped(operator.mod, reflected=True)
    __pow__, __rpow__ = _taped(operator.pow), _taped(operator.pow, reflected=True)
    __neg__, __pos__, __abs__ = _taped(operator.neg), _taped(operator.pos), _taped(abs)
    __lt__, __le__ = _taped(operator.lt, is_test=True), _taped(operator.le, is_test=True)
    __gt__, __ge__ = _taped(operator.gt, is_test=True), _taped(operator.ge, is_test=True)
    __eq__, __ne__ = _taped(operator.eq, is_test=True), _taped(operator.ne, is_test=True)
    __bool__ = _taped(bool, is_test=True)
    __float__, __int__, __hash__ = _pinning(float), _pinning(int), _pinning(hash)
    __round__, __trunc__ = _pinning(round), _pinning(math.trunc)
    __floor__, __ceil__ = _pinning(math.floor), _pinning(math.ceil)
    __repr__, __str__, __format__ = _pinning(repr), _pinning(str), _pinning(format)
