"""Ops that work on each element alone."""

import functools
import math

import andon
from andon import Value, functions
from andon.dtypes import is_float
from andon.onnx.errors import RefusalError
from andon.onnx.folding import fold_cast
from andon.onnx.known import Entry, andon_type, numpy_type, type_of
from andon.onnx.node import Attributes, Node, Results, define

_SAME = {
    "Abs": "abs", "Add": "add", "And": "logical_and", "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or", "BitwiseXor": "bitwise_xor", "Ceil": "ceil", "Cos": "cos",
    "Equal": "eq", "Erf": "erf", "Exp": "exp", "Floor": "floor", "Greater": "gt",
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
define("Sinh")(lambda node: functions.sinh(node.tensor().astype(andon.f32)).astype(node.dtype()))
define("Cosh")(lambda node: functions.cosh(node.tensor().astype(andon.f32)).astype(node.dtype()))
define("Gelu")(lambda node: andon.gelu(node.tensor(), node["approximate"] == "tanh"))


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
    real = (base.astype(andon.f32) ** exponent.astype(andon.f32)).astype(base.dtype)
    if is_float(base.dtype):
        return real
    # Use the integer power where it applies: a float one can fall just short, and truncate wrongly.
    whole = exponent.astype(base.dtype)
    return andon.where(whole.astype(exponent.dtype) == exponent, base**whole, real)


@define("Sign")
def _sign(node: Node) -> Value:
    x = node.tensor()
    return andon.where(x > 0, 1, andon.where(x < 0, -1, x))


@define("Softplus")
def _softplus(node: Node) -> Value:
    x = node.tensor()
    return andon.relu(x) + functions.log1p(andon.exp(-abs(x)))  # ONNX's own function overflows.


@define("IsInf")
def _is_inf(node: Node) -> Value:
    x = node.tensor()
    if node["detect_negative"] and node["detect_positive"]:
        return andon.isinf(x)
    if node["detect_negative"] or node["detect_positive"]:
        return x == (math.inf if node["detect_positive"] else -math.inf)
    return node.full(x.shape, 0, andon.boolean)


@define("Clip")
def _clip(node: Node) -> Value:
    x = andon.maximum(node.tensor(), node.tensor(1)) if node.has(1) else node.tensor()
    return andon.minimum(x, node.tensor(2)) if node.has(2) else x


def _check_cast(attributes: Attributes, _: int) -> None:
    # Exporters cast scalars to f64 and back. Andon has no f64, but such casts fold away.
    if "to" in attributes and numpy_type(attributes["to"]) != "float64":
        andon_type(numpy_type(attributes["to"]))


@define("Cast", "CastLike", check=_check_cast)
def _cast(node: Node) -> Entry:
    dtype = numpy_type(node["to"]) if node.op == "Cast" else type_of(node.entry(1))
    if dtype == type_of(node.entry(0)):
        return node.entry(0)
    known = node.foldable()
    return (known and fold_cast(known, dtype)) or node.tensor().astype(andon_type(dtype))


@define("Dropout")
def _dropout(node: Node) -> Results:
    if node.has(2) and node.array(2).any() and (not node.has(1) or node.array(1).any()):
        raise RefusalError("Dropout in training mode")
    if node.output_count < 2:
        return node.entry(0)
    return node.entry(0), node.full(node.shape(), 1, andon.boolean)
