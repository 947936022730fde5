"""Constant folding of elementwise ops, so that computed shapes are known at import."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from andon.onnx.known import Array, Known
from andon.onnx.node import Node
from andon.sizes import Dim, greatest, least


def _less(a: Dim, b: Dim) -> Dim:
    return least(greatest(b - a, 0), 1)


def _equal(a: Dim, b: Dim) -> Dim:
    return 1 - _less(a, b) - _less(b, a)


def _truncated(a: Dim, b: Dim) -> Dim:
    # A size's divisor must be positive. Like the graph's integer division, this gives 0 for 0.
    sign, divisor = _less(0, b) - _less(b, 0), greatest(greatest(b, -b), 1)
    return sign * (greatest(a, 0) // divisor - greatest(-a, 0) // divisor)


def _remainder(a: Dim, b: Dim) -> Dim:
    """It has the sign of `b`."""
    return a % greatest(b, 1) - -a % greatest(-b, 1)


def _power(a: Array, b: Array) -> Array:
    real = np.power(a, b, dtype=np.float64)
    if a.dtype.kind == "f":
        return real
    # An f64 has too few digits for an integer's powers.
    exact = np.power(a, np.maximum(b, 0).astype(np.int64), dtype=np.int64)
    roots = np.vectorize(math.isqrt, otypes=[np.int64])(np.maximum(a, 0))
    return np.where(
        (b >= 0) & (b % 1 == 0), exact, np.where(b == 0.5, roots, real.astype(np.int64))
    )


def _divide(a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _chained(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: functools.reduce(function, operands)


# How to fold each op: on arrays of numbers, and on single symbolic sizes.
_RULES: dict[str, tuple[Callable[..., Any], Callable[..., Dim] | None]] = {
    "Add": (np.add, operator.add),
    "Sub": (np.subtract, operator.sub),
    "Mul": (np.multiply, operator.mul),
    "Div": (_divide, _truncated),
    "Mod": (np.mod, _remainder),
    "FMod": (np.fmod, lambda a, b: a - b * _truncated(a, b)),
    "Neg": (np.negative, operator.neg),
    "Abs": (np.abs, lambda a: greatest(a, -a)),
    "Min": (_chained(np.minimum), _chained(least)),
    "Max": (_chained(np.maximum), _chained(greatest)),
    "Equal": (np.equal, _equal),
    "Less": (np.less, _less),
    "Greater": (np.greater, lambda a, b: _less(b, a)),
    "LessOrEqual": (np.less_equal, lambda a, b: 1 - _less(b, a)),
    "GreaterOrEqual": (np.greater_equal, lambda a, b: 1 - _less(a, b)),
    "Not": (np.logical_not, lambda a: 1 - a),
    "And": (np.logical_and, least),
    "Or": (np.logical_or, greatest),
    "Where": (np.where, lambda condition, a, b: condition * a + (1 - condition) * b),
    "Sqrt": (np.sqrt, None),
    "Pow": (_power, None),
    "Reciprocal": (np.reciprocal, None),
    "Floor": (np.floor, None),
    "Ceil": (np.ceil, None),
}
_COMPARISONS = {"Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"}


def fold(node: Node) -> Known | None:
    """The folded result, or None when the op must be added to the graph."""
    op = "FMod" if node.op == "Mod" and node["fmod"] else node.op
    operands = node.all_foldable() if op in _RULES else []
    if not operands or any(operand.dtype.kind not in "fiub" for operand in operands):
        return None
    on_numbers, on_sizes = _RULES[op]
    dtype = np.dtype(bool) if op in _COMPARISONS else operands[1 if op == "Where" else 0].dtype
    if not any(operand.symbolic for operand in operands):
        with np.errstate(all="ignore"):
            result = np.asarray(on_numbers(*(operand.array for operand in operands)))
            # A guard can only name the op that made a NaN if that op is in the graph.
            if result.dtype.kind == "f" and np.isnan(result).any():
                return None
            return Known.of(result, dtype)
    if on_sizes is None or any(operand.dtype.kind == "f" for operand in operands):
        return None
    arrays = (operand.array.astype(object) for operand in operands)
    return Known.of(np.frompyfunc(on_sizes, len(operands), 1)(*arrays), dtype)


def fold_cast(x: Known, dtype: np.dtype[Any]) -> Known | None:
    if dtype.kind not in "fiub" or x.dtype.kind not in "fiub":
        return None
    if not x.symbolic:
        with np.errstate(all="ignore"):
            return Known.of(x.array, dtype)
    if dtype.kind == "b":
        return Known.of(np.frompyfunc(lambda size: 1 - _equal(size, 0), 1, 1)(x.array), dtype)
    return Known.of(x.array, dtype) if dtype.itemsize >= 4 else None
