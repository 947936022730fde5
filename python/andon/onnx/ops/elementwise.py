"""Ops that work on each element alone."""

import functools
import math

import andon
from andon import Value, functions
from andon.dtypes import is_float
from andon.errors import InputError
from andon.onnx.errors import RefusalError
from andon.onnx.folding import fold_cast
from andon.onnx.integers import truncated_sqrt
from andon.onnx.known import Entry, andon_type, numpy_type, type_of
from andon.onnx.node import Attributes, Node, Results, define

_SAME = {
    "Abs": "abs", "Add": "add", "And": "logical_and", "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or", "BitwiseXor": "bitwise_xor", "Ceil": "ceil", "Cos": "cos",
    "Equal": "eq", "Exp": "exp", "Floor": "floor", "Greater": "gt",
    "GreaterOrEqual": "ge", "IsNaN": "isnan", "Less": "lt", "LessOrEqual": "le", "Log": "log",
    "Mul": "mul", "Neg": "neg", "Not": "logical_not", "Or": "logical_or", "Relu": "relu",
    "Round": "round", "Sigmoid": "sigmoid", "Sin": "sin", "Sqrt": "sqrt", "Sub": "sub",
    "Tanh": "tanh", "Where": "where", "Xor": "ne",
}  # fmt: skip
_CHAINED = {"Max": andon.maximum, "Min": andon.minimum, "Sum": andon.add, "Mean": andon.add}

define(*_SAME)(lambda node: node.graph.apply(_SAME[node.op], *node.tensors()))
define("Identity")(lambda node: node.entry(0))
define("Reciprocal")(lambda node: 1 / node.tensor())
define("BitwiseNot")(lambda node: ~node.tensor())
define("Tan")(lambda node: functions.tan(node.tensor()))
define("Sinh", "Cosh", "Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh")(
    lambda node: getattr(functions, node.op.lower())(node.wide()).astype(node.dtype())
)
define("Erf")(lambda node: andon.erf(node.wide()).astype(node.dtype()))


@define(*_CHAINED)
def _chained(node: Node) -> Value:
    operands = node.tensors()
    total = functools.reduce(_CHAINED[node.op], operands)
    return total / len(operands) if node.op == "Mean" else total


@define("Div")
def _div(node: Node) -> Value:
    a, b = node.tensors()
    return a / b if is_float(a.dtype) else functions.truncated_div(a, b)


@define("Mod")
def _mod(node: Node) -> Value:
    a, b = node.tensors()
    return functions.fmod(a, b) if node["fmod"] else a % b


@define("Pow")
def _pow(node: Node) -> Value:
    base, exponent = node.tensors()
    if base.dtype == exponent.dtype:
        return base**exponent
    real = base.astype(andon.f32) ** exponent.astype(andon.f32)
    if is_float(base.dtype):
        if not is_float(exponent.dtype):
            # As an f32, every large exponent is even.
            lost = (exponent % 2 != 0) & (exponent.astype(andon.f32) % 2 == 0)
            real = andon.where(lost & ~functions.at_least(base, 0), -real, real)
        return real.astype(base.dtype)
    # A float power can fall just short and truncate wrongly, so it is the last resort.
    long, whole = base.astype(andon.i64), exponent.astype(andon.i64)
    if not is_float(exponent.dtype):
        return (long**whole).astype(base.dtype)
    root = truncated_sqrt(long, base.astype(andon.f32))
    inexact = andon.where(exponent == 0.5, root, real.astype(andon.i64))
    is_whole = whole.astype(exponent.dtype) == exponent
    return andon.where(is_whole, long**whole, inexact).astype(base.dtype)


@define("Sign")
def _sign(node: Node) -> Value:
    x = node.tensor()
    return andon.where(x > 0, 1, x if x.dtype == andon.u8 else andon.where(x < 0, -1, x))


@define("IsInf")
def _is_inf(node: Node) -> Value:
    x, negative, positive = node.tensor(), node["detect_negative"], node["detect_positive"]
    if negative and positive:
        return andon.isinf(x)
    if negative or positive:
        return x == (math.inf if positive else -math.inf)
    return node.full(x.shape, 0, andon.boolean)


def _check_cast(attributes: Attributes, _: int) -> None:
    # Exporters cast scalars to f64 and back. Andon has no f64, but such casts fold away.
    if "to" in attributes and numpy_type(attributes["to"]) != "float64":
        andon_type(numpy_type(attributes["to"]))


@define("Cast", "CastLike", check=_check_cast)
def _cast(node: Node) -> Entry:
    node.ignore("saturate", "round_mode")  # They apply only to 8-bit floats.
    dtype = numpy_type(node["to"]) if node.op == "Cast" else type_of(node.entry(1))
    if dtype == type_of(node.entry(0)):
        return node.entry(0)
    known = node.foldable()
    return (known and fold_cast(known, dtype)) or node.tensor().astype(andon_type(dtype))


@define("BitCast")
def _bit_cast(node: Node) -> Value:
    x, dtype = node.tensor(), andon_type(numpy_type(node["to"]))
    if numpy_type(node["to"]).itemsize != type_of(x).itemsize:
        raise InputError(f"{x.dtype.name} and {dtype.name} differ in size")
    if dtype != x.dtype and dtype in (andon.f16, andon.bf16, andon.boolean):
        raise RefusalError(f"BitCast of {x.dtype.name} to {dtype.name}")
    return x.astype(dtype) if x.dtype == andon.boolean else andon.bitcast(x, dtype)


@define("BitShift")
def _bit_shift(node: Node) -> Value:
    x, count = node.tensors()
    return x << count if node.choice("direction", "LEFT", "RIGHT") == "LEFT" else x >> count


@define("Dropout")
def _dropout(node: Node) -> Results:
    if node.has(2) and node.array(2).any() and (not node.has(1) or node.array(1).any()):
        raise RefusalError("Dropout in training mode")
    node.ignore("ratio", "seed", 1)
    if node.output_count < 2:
        return node.entry(0)
    mask_type = node.dtype() if node.version < 10 else andon.boolean
    return node.entry(0), node.full(node.shape(), 1, mask_type)
