"""The ops. They broadcast, and are named, as in NumPy. Mixed tensor types are an error."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from andon.errors import InputTypeError
from andon.graph import Dimension, Operand, Value

Axes: TypeAlias = int | Sequence[int] | None


def _apply(op: str, *operands: Any, **attributes: Any) -> Value:
    for operand in operands:
        if isinstance(operand, Value):
            return operand.graph.apply(op, *operands, **attributes)
    raise InputTypeError(f"{op}: no operand is a Value; use it on a Graph's, or under @andon.jit")


def _unary(op: str) -> Callable[[Value], Value]:
    def function(x: Value, /) -> Value:
        return _apply(op, x)

    function.__name__ = function.__qualname__ = op
    return function


def _binary(op: str) -> Callable[[Operand, Operand], Value]:
    def function(a: Operand, b: Operand, /) -> Value:
        return _apply(op, a, b)

    function.__name__ = function.__qualname__ = op
    return function


class _Reduction(Protocol):
    def __call__(self, x: Value, axis: Axes = None, keepdims: bool = False) -> Value: ...


def _reduction(op: str) -> _Reduction:
    def function(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
        return _apply(op, x, axis=axis, keepdims=keepdims)

    function.__name__ = function.__qualname__ = op
    return function


neg = _unary("neg")
abs = _unary("abs")
floor = _unary("floor")
ceil = _unary("ceil")
trunc = _unary("trunc")
round = _unary("round")
exp = _unary("exp")
log = _unary("log")
sqrt = _unary("sqrt")
rsqrt = _unary("rsqrt")
tanh = _unary("tanh")
erf = _unary("erf")
sigmoid = _unary("sigmoid")
sin = _unary("sin")
cos = _unary("cos")
silu = _unary("silu")
relu = _unary("relu")
logical_not = _unary("logical_not")
isnan = _unary("isnan")
isinf = _unary("isinf")
guard = _unary("guard")

add = _binary("add")
sub = _binary("sub")
mul = _binary("mul")
div = _binary("div")
floor_div = _binary("floor_div")
mod = _binary("mod")
pow = _binary("pow")
maximum = _binary("maximum")
minimum = _binary("minimum")
bitwise_and = _binary("bitwise_and")
bitwise_or = _binary("bitwise_or")
bitwise_xor = _binary("bitwise_xor")
eq = _binary("eq")
ne = _binary("ne")
lt = _binary("lt")
le = _binary("le")
gt = _binary("gt")
ge = _binary("ge")
logical_and = _binary("logical_and")
logical_or = _binary("logical_or")
exp_sub = _binary("exp_sub")
normalize = _binary("normalize")

sum = _reduction("sum")
max = _reduction("max")
min = _reduction("min")
mean = _reduction("mean")
any = _reduction("any")
all = _reduction("all")


def where(condition: Value, a: Operand, b: Operand) -> Value:
    return _apply("where", condition, a, b)


def cast(x: Value, dtype: Any) -> Value:
    """A float becomes an integer by truncation. It saturates, and NaN becomes 0."""
    return _apply("cast", x, dtype=dtype)


def argmax(x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    """The first index of the largest element, as i64. With no axis, `x` is flattened."""
    return _apply("argmax", x, axis=axis, keepdims=keepdims)


def cumsum(x: Value, axis: int | None = None) -> Value:
    return _apply("cumsum", x, axis=axis)


def matmul(a: Value, b: Value, *, alpha: float = 1.0, dtype: Any = None) -> Value:
    """alpha * a @ b. `dtype` is the result's."""
    return _apply("matmul", a, b, alpha=alpha, dtype=dtype)


def gemm(
    a: Value, b: Value, c: Operand, *, alpha: float = 1.0, beta: float = 1.0, dtype: Any = None
) -> Value:
    """alpha * a @ b + beta * c. With a `beta` of 0, `c` is not read."""
    return _apply("gemm", a, b, c, alpha=alpha, beta=beta, dtype=dtype)


def transpose(x: Value, axes: Sequence[int] | None = None) -> Value:
    """With no `axes`, swaps the last two."""
    return _apply("transpose", x, axes=axes)


def reshape(x: Value, shape: Sequence[Dimension]) -> Value:
    return _apply("reshape", x, shape=shape)


def broadcast_to(x: Value, shape: Sequence[Dimension]) -> Value:
    return _apply("broadcast_to", x, shape=shape)


def slice(
    x: Value,
    axis: int,
    start: Dimension | None = None,
    stop: Dimension | None = None,
    step: int = 1,
) -> Value:
    """x[start:stop:step] along `axis`."""
    return _apply("slice", x, axis=axis, start=start, stop=stop, step=step)


def narrow(x: Value, axis: int, start: Dimension, size: Dimension, step: int = 1) -> Value:
    """Exactly `size` elements from `start`. Where `slice` would clamp, this is an error."""
    return _apply("narrow", x, axis=axis, start=start, size=size, step=step)


def concat(parts: Sequence[Value], axis: int = 0) -> Value:
    return _apply("concat", *parts, axis=axis)


def take(x: Value, indices: Value, axis: int | None = None, *, wrap: bool = True) -> Value:
    """With `wrap` a negative index counts from the end; without, it is out of range."""
    return _apply("take", x, indices, axis=axis, wrap=wrap)


def take_along_axis(x: Value, indices: Value, axis: int, *, wrap: bool = True) -> Value:
    return _apply("take_along_axis", x, indices, axis=axis, wrap=wrap)


def softmax(x: Value, axis: int = -1) -> Value:
    return _apply("softmax", x, axis=axis)


def log_softmax(x: Value, axis: int = -1) -> Value:
    return _apply("log_softmax", x, axis=axis)


def layer_norm(x: Value, weight: Operand = 1, bias: Operand = 0, eps: float = 1e-5) -> Value:
    """Over as many last axes as `weight` has; over the last one when it is a number."""
    return _apply("layer_norm", x, weight, bias, eps=eps)


def rms_norm(x: Value, weight: Operand = 1, eps: float = 1e-5) -> Value:
    return _apply("rms_norm", x, weight, eps=eps)


def gelu(x: Value, approximate: bool = False) -> Value:
    """`approximate` picks the tanh form."""
    return _apply("gelu", x, approximate=approximate)


def attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
    offset: Dimension | None = None,
) -> Value:
    """softmax(scale * q @ k.mT) @ v. A row that sees no key gives zeros.

    A float `mask` is added to the scores, and a bool one is true where a key is visible. With
    `causal`, query i sees the keys up to i + `offset`.
    """
    operands = (q, k, v) if mask is None else (q, k, v, mask)
    return _apply("attention", *operands, scale=scale, causal=causal, offset=offset)
