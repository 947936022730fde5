"""Activations."""

import math

import andon
from andon import Value, functions
from andon.dtypes import is_float
from andon.onnx.integers import truncated_sum
from andon.onnx.node import Node, define

define("Softplus")(lambda node: andon.softplus(node.tensor()))


@define("Mish")
def _mish(node: Node) -> Value:
    x = node.wide()
    return (x * andon.tanh(andon.softplus(x))).astype(node.dtype())


@define("Gelu")
def _gelu(node: Node) -> Value:
    return andon.gelu(node.tensor(), node.choice("approximate", "none", "tanh") == "tanh")


@define("LeakyRelu", "PRelu")
def _leaky_relu(node: Node) -> Value:
    x = node.tensor()
    slope = node.tensor(1) if node.op == "PRelu" else node["alpha"]
    return andon.where(x < 0, x * slope, x)


@define("Elu", "Selu", "Celu")
def _elu(node: Node) -> Value:
    x, alpha = node.wide(), node["alpha"]
    y = andon.where(x < 0, alpha * functions.expm1(x / alpha if node.op == "Celu" else x), x)
    return (y * node["gamma"] if node.op == "Selu" else y).astype(node.dtype())


@define("Shrink")
def _shrink(node: Node) -> Value:
    bias, bound = node["bias"], node["lambd"]
    if is_float(node.dtype()):
        x = node.wide()
        below, above = x + bias, x - bias
    else:
        x, bound = node.tensor().astype(andon.i64), math.floor(bound)
        below, above = (truncated_sum(x, node.graph.scalar(shift)) for shift in (bias, -bias))
    return andon.where(x < -bound, below, andon.where(x > bound, above, 0)).astype(node.dtype())


@define("Clip")
def _clip(node: Node) -> Value:
    x = node.tensor()
    if node.version < 11:
        return andon.clip(x, node["min"], node["max"])
    if node.has(1) and node.has(2):
        return andon.clip(x, node.tensor(1), node.tensor(2))
    if node.has(1):
        return andon.maximum(x, node.tensor(1))
    return andon.minimum(x, node.tensor(2)) if node.has(2) else x
