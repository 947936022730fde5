"""The functions that the front ends need and Andon's op table lacks, written in its ops."""

import math
from collections.abc import Sequence

from andon import ops
from andon.dtypes import is_float
from andon.graph import Operand, Value

# Past this, x * x + 1 rounds to x * x in f32.
_LARGE = 8192.0


def at_least(x: Value, bound: Operand) -> Value:
    """x >= bound, written so that a NaN in `x` trips no guard. The caller must pass the NaN on."""
    return ops.maximum(x, bound) == x


def _with_sign_of(magnitude: Value, x: Value) -> Value:
    return ops.where(_sign_bit(x), -magnitude, magnitude)


def _sign_bit(x: Value) -> Value:
    return ~at_least(x, 0) | (1 / x == -math.inf)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The coefficients rise in degree."""
    total = x * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        total = (total + coefficient) * x
    return total + coefficients[0]


def _floors_lower(a: Value, b: Value) -> Value:
    """Where Andon's integer division, which floors, differs from one that truncates."""
    return (a % b != 0) & ((a < 0) != (b < 0))


def truncated_div(a: Value, b: Value) -> Value:
    if is_float(a.dtype):
        return ops.trunc(a / b)
    return a // b + _floors_lower(a, b).astype(a.dtype)


def fmod(a: Value, b: Value) -> Value:
    """The remainder of `truncated_div`, which has the sign of `a`."""
    if is_float(a.dtype):
        return _with_sign_of(abs(a) % abs(b), a)
    return ops.where(_floors_lower(a, b), a % b - b, a % b)


def expm1(x: Value) -> Value:
    series = x * _polynomial(x, [1 / math.factorial(n) for n in range(1, 9)])
    return ops.where(at_least(abs(x), 0.5), ops.exp(x) - 1, series)


def log1p(x: Value) -> Value:
    s = x / (x + 2)  # log(1 + x) is 2 atanh(s).
    series = s * _polynomial(s * s, [2 / n for n in range(1, 16, 2)])
    return ops.where(at_least(abs(x), 0.5), ops.log(x + 1), series)


def log2(x: Value) -> Value:
    near = ops.log(x) / math.log(2)
    whole = ops.round(near)
    return ops.where(ops.pow(2, whole) == x, whole, near)  # Exact at the powers of two.


def tan(x: Value) -> Value:
    return ops.sin(x) / ops.cos(x)


def atan2(y: Value, x: Value) -> Value:
    low, high = ops.minimum(abs(x), abs(y)), ops.maximum(abs(x), abs(y))
    tangent = ops.where(high == 0, 0, ops.where(low == high, 1, low / high))
    # Halving the angle brings its tangent under 0.42, where nine terms of the series are enough.
    half = tangent / (ops.sqrt(tangent * tangent + 1) + 1)
    angle = half * _polynomial(half * half, [2 * (-1) ** n / (2 * n + 1) for n in range(9)])
    angle = ops.where(high == abs(x), angle, math.pi / 2 - angle)
    return _with_sign_of(ops.where(_sign_bit(x), math.pi - angle, angle), y)


def atan(x: Value) -> Value:
    return atan2(x, x.graph.scalar(1))


def asin(x: Value) -> Value:
    return atan2(x, ops.sqrt((1 - x) * (1 + x)))


def acos(x: Value) -> Value:
    return atan2(ops.sqrt((1 - x) * (1 + x)), x)


def cosh(x: Value) -> Value:
    root = ops.exp(abs(x) * 0.5)  # exp(x) itself overflows before cosh(x) does.
    return root * 0.5 * root + 0.5 / root / root


def sinh(x: Value) -> Value:
    return ops.tanh(x) * cosh(x)


def asinh(x: Value) -> Value:
    near = log1p(abs(x) + x * x / (ops.sqrt(x * x + 1) + 1))
    return _with_sign_of(
        ops.where(at_least(abs(x), _LARGE), ops.log(abs(x)) + math.log(2), near), x
    )


def acosh(x: Value) -> Value:
    near = log1p(x - 1 + ops.sqrt(x - 1) * ops.sqrt(x + 1))
    return ops.where(at_least(x, _LARGE), ops.log(x) + math.log(2), near)


def atanh(x: Value) -> Value:
    return (log1p(x) - log1p(-x)) * 0.5


def prod(x: Value, axis: int) -> Value:
    """The product along an axis of constant size, which is kept, by repeated halving."""
    size = x.shape[axis]
    assert isinstance(size, int)
    if size == 0:
        shape = list(x.shape)
        shape[axis] = 1
        return ops.broadcast_to(x.graph.scalar(1, x.dtype), shape)
    left_over = []
    while size > 1:
        if size % 2:
            left_over.append(ops.narrow(x, axis, size - 1, 1))
        size //= 2
        x = ops.narrow(x, axis, 0, size) * ops.narrow(x, axis, size, size)
    for factor in left_over:
        x = x * factor
    return x


def standardised(x: Value, axes: Sequence[int], eps: Operand) -> tuple[Value, Value, Value]:
    """A layer norm with no weight or bias, its mean, and 1 / its standard deviation."""
    mean = ops.mean(x, axes, keepdims=True)
    centred = x - mean
    scale = ops.rsqrt(ops.mean(centred * centred, axes, keepdims=True) + eps)
    return centred * scale, mean, scale


def gather(x: Value, indices: Value, axis: int, *, wrap: bool) -> Value:
    """`take_along_axis`, but on the other axes `indices` may be shorter, and never broadcasts."""
    for other, size in enumerate(indices.shape):
        if other != axis % x.ndim and size != x.shape[other]:
            x = ops.narrow(x, other, 0, size)
    return ops.take_along_axis(x, indices, axis, wrap=wrap)
