"""Elementwise ops, and those that make a tensor from nothing."""

import math
from collections.abc import Callable
from typing import Any

import torch

from andon import functions, ops
from andon.dtypes import boolean, i64, is_float
from andon.functions import at_least
from andon.graph import Value
from andon.torch.lowerings.registry import Op, aten, dtype_of, lowers, prims
from andon.torch.sources import users_op

_DROPPING_NANS = frozenset(
    """lt le gt ge less less_equal greater greater_equal sign sgn signbit heaviside bucketize
    searchsorted""".split()  # noqa: SIM905
)


def _promoted(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda op, *operands: function(*map(op.operand, operands))


def _factor(op: Op, x: Any) -> Value:
    """The second operand of a product or a quotient. PyTorch doesn't round it if it is a scalar."""
    return op.operand(x) if isinstance(x, Value) and x.ndim else op.value(x)


def _rounding(function: Callable[[Value], Value]) -> Callable[..., Value]:
    return lambda op, x: function(op.value(x)) if is_float(x.dtype) else x


def _drops_nans(op: Op) -> bool:
    """Whether the op that the user called gives no sign of a NaN operand, so that a guard must.

    A comparison within another op, or within a gradient, only chooses between formulas. The NaNs
    that it meets may be ones that the user masks out.
    """
    return not op.backward and users_op(op.node) in _DROPPING_NANS


def _quiet_order(name: str, a: Value, b: Value) -> Value:
    """An ordering that is false for a NaN, like any other, but trips no guard."""
    high, low = (a, b) if name in ("gt", "ge") else (b, a)
    return at_least(high, low) & (a != b) if name in ("gt", "lt") else at_least(high, low)


def _order(op: Op, name: str, a: Value, b: Value) -> Value:
    if is_float(a.dtype) and name not in ("eq", "ne") and not _drops_nans(op):
        return _quiet_order(name, a, b)
    return getattr(ops, name)(a, b)


def _comparison(name: str) -> Callable[..., Value]:
    def lower(op: Op, a: Any, b: Any) -> Value:
        stand_ins = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
        traced = [stand_ins.get(type(each), each) for each in (op.traced(0), op.traced(1))]
        dtype = dtype_of(torch.result_type(*traced))
        dtype = i64 if dtype == boolean else dtype
        return _order(op, name, op.value(a, dtype), op.value(b, dtype))

    return lower


def _logical(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda op, *operands: function(*(op.value(each, boolean) for each in operands))


def _bitwise(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda op, *operands: function(*(op.value(each, op.dtype) for each in operands))


_ARITHMETIC: dict[str, Callable[..., Value]] = {
    "pow": ops.pow,
    "remainder": ops.mod,
    "fmod": functions.fmod,
    "maximum": ops.maximum,
    "minimum": ops.minimum,
    "clamp_min": ops.maximum,
    "clamp_max": ops.minimum,
    "neg": ops.neg,
    "abs": ops.abs,
    "reciprocal": lambda x: 1 / x,
    "sqrt": ops.sqrt,
    "rsqrt": ops.rsqrt,
    "exp": ops.exp,
    "exp2": lambda x: ops.pow(2, x),
    "expm1": functions.expm1,
    "log": ops.log,
    "log2": functions.log2,
    "log10": lambda x: ops.log(x) / math.log(10),
    "log1p": functions.log1p,
    "sin": ops.sin,
    "cos": ops.cos,
    "tan": functions.tan,
    "asin": functions.asin,
    "acos": functions.acos,
    "atan": functions.atan,
    "atan2": functions.atan2,
    "sinh": functions.sinh,
    "cosh": functions.cosh,
    "tanh": ops.tanh,
    "asinh": functions.asinh,
    "acosh": functions.acosh,
    "atanh": functions.atanh,
    "erf": ops.erf,
    "sigmoid": ops.sigmoid,
    "silu": ops.silu,
    "relu": lambda x: ops.maximum(x, 0),
}
_LOGICAL: dict[str, Callable[..., Value]] = {
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
    "not": lambda x: ~x,
}

for name, function in _ARITHMETIC.items():
    lowers(getattr(aten, name))(_promoted(function))
for name, function in _LOGICAL.items():
    lowers(getattr(aten, f"logical_{name}"))(_logical(function))
    lowers(getattr(aten, f"bitwise_{name}"))(_bitwise(function))
lowers(aten.bitwise_left_shift, aten.__lshift__)(_bitwise(ops.shift_left))
lowers(aten.bitwise_right_shift, aten.__rshift__)(_bitwise(ops.shift_right))
for name in ("floor", "ceil", "trunc", "round"):
    lowers(getattr(aten, name).default)(_rounding(getattr(ops, name)))
for name in ("eq", "ne", "lt", "le", "gt", "ge"):
    lowers(getattr(aten, name))(_comparison(name))


def scaled(op: Op, x: Any, factor: Any) -> Value:
    is_one = isinstance(factor, int | float) and factor == 1
    return op.value(x) if is_one else op.value(x) * op.value(factor)


@lowers(aten.add)
def _add(op: Op, a: Any, b: Any, alpha: Any = 1) -> Value:
    return op.operand(a) + scaled(op, op.operand(b), alpha)


@lowers(aten.sub)
def _sub(op: Op, a: Any, b: Any, alpha: Any = 1) -> Value:
    return op.operand(a) - scaled(op, op.operand(b), alpha)


@lowers(aten.rsub)
def _rsub(op: Op, a: Any, b: Any, alpha: Any = 1) -> Value:
    return _sub(op, b, a, alpha)


@lowers(aten.mul)
def _mul(op: Op, a: Any, b: Any) -> Value:
    return op.operand(a) * _factor(op, b)


@lowers(aten.sign)
def _sign(op: Op, x: Value) -> Value:
    x, zero = op.value(x), op.value(0)
    return _order(op, "gt", x, zero).astype(x.dtype) - _order(op, "lt", x, zero).astype(x.dtype)


@lowers(aten.floor_divide)
def _floor_divide(op: Op, a: Any, b: Any) -> Value:
    return _div(op, a, b, "floor")


@lowers(aten.div)
def _div(op: Op, a: Any, b: Any, rounding_mode: str | None = None) -> Value:
    by_mode = {None: ops.div, "floor": ops.floor_div, "trunc": functions.truncated_div}
    return by_mode[rounding_mode](op.operand(a), _factor(op, b))


@lowers(aten.clamp)
def _clamp(op: Op, x: Value, min: Any = None, max: Any = None) -> Value:
    x = op.value(x) if min is None else ops.maximum(op.value(x), op.value(min))
    return x if max is None else ops.minimum(x, op.value(max))


@lowers(aten.hardtanh)
def _hardtanh(op: Op, x: Value, min_val: Any = -1, max_val: Any = 1) -> Value:
    return _clamp(op, x, min_val, max_val)


@lowers(aten.leaky_relu)
def _leaky_relu(op: Op, x: Value, negative_slope: Any = 0.01) -> Value:
    x = op.value(x)
    return ops.where(at_least(x, 0), x, scaled(op, x, negative_slope))


@lowers(aten.elu)
def _elu(op: Op, x: Value, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Value:
    below = scaled(op, functions.expm1(scaled(op, x, input_scale)), alpha)
    return scaled(op, ops.where(at_least(op.value(x), 0), op.value(x), below), scale)


@lowers(aten.gelu)
def _gelu(op: Op, x: Value, approximate: str = "none") -> Value:
    return ops.gelu(op.value(x), approximate == "tanh")


@lowers(aten.isnan)
def _isnan(op: Op, x: Value) -> Value:
    return ops.isnan(x) if is_float(x.dtype) else op.full(False)


@lowers(aten.isinf)
def _isinf(op: Op, x: Value) -> Value:
    return ops.isinf(x) if is_float(x.dtype) else op.full(False)


@lowers(aten.where.self)
def _where(op: Op, condition: Value, a: Any, b: Any) -> Value:
    return ops.where(condition, op.value(a, op.dtype), op.value(b, op.dtype))


@lowers(aten.masked_fill)
def _masked_fill(op: Op, x: Value, mask: Value, value: Any) -> Value:
    return _where(op, mask, value, x)


@lowers(aten.clone, aten._to_copy, aten.lift_fresh_copy, prims.convert_element_type)
def _convert(op: Op, x: Value, *_: Any, **__: Any) -> Value:
    return x


@lowers(aten.copy)
def _copy(op: Op, _destination: Value, source: Any, non_blocking: bool = False) -> Value:
    return op.full(source)


@lowers(aten.full, aten.full_like, aten.fill)
def _full(op: Op, _like: Any, value: Any, **_: Any) -> Value:
    return op.full(value)


@lowers(aten.scalar_tensor)
def _scalar_tensor(op: Op, value: Any, **_: Any) -> Value:
    return op.full(value)


@lowers(aten.zeros, aten.zeros_like, aten.new_zeros)
@lowers(aten.empty, aten.empty_like, aten.empty_strided, aten.empty_permuted, aten.new_empty)
@lowers(aten.new_empty_strided)
def _zeros(op: Op, *_: Any, **__: Any) -> Value:
    return op.full(0)


@lowers(aten.ones, aten.ones_like, aten.new_ones)
def _ones(op: Op, *_: Any, **__: Any) -> Value:
    return op.full(1)


@lowers(aten.arange)
def _arange(op: Op, *bounds: Any, **_: Any) -> Value:
    start = bounds[0] if len(bounds) > 1 else 0
    step = bounds[2] if len(bounds) > 2 else 1
    # The start and the step are whole numbers, or the result is; see `_is_fractional_range`.
    steps = op.graph.arange(op.shape[0], i64)
    if not (isinstance(step, int) and step == 1):
        steps = steps * op.value(step, i64)
    return steps if isinstance(start, int) and start == 0 else steps + op.value(start, i64)


@lowers(prims.iota)
def _iota(op: Op, _length: Any, *, start: Any, step: Any, **_: Any) -> Value:
    return _arange(op, start, None, step)


@lowers(aten.eye)
def _eye(op: Op, *_: Any, **__: Any) -> Value:
    return op.graph.arange(op.shape[0])[:, None] == op.graph.arange(op.shape[1])
