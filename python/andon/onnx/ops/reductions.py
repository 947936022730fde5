"""Ops that combine the elements along some axes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import andon
from andon import DType, Value, functions
from andon.dtypes import is_float
from andon.onnx.known import Entry
from andon.onnx.node import Node, define
from andon.onnx.ops.indexing import one_hot, padded
from andon.sizes import product


def _limit(dtype: DType, highest: bool) -> float:
    if is_float(dtype):
        return math.inf if highest else -math.inf
    if dtype == andon.boolean:
        return int(highest)
    bound = 2 ** (31 if dtype == andon.i32 else 63)
    return bound - 1 if highest else -bound


def _sum(x: Value, axes: list[int]) -> Value:
    return andon.sum(x, axes, keepdims=True)


def _extremum(x: Value, axes: list[int], op: str) -> Value:
    if all(x.shape[axis] != 0 for axis in axes):
        return x.graph.apply(op, x, axis=axes, keepdims=True)
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return andon.broadcast_to(x.graph.scalar(_limit(x.dtype, op == "min"), x.dtype), shape)


def _mean(x: Value, axes: list[int]) -> Value:
    if is_float(x.dtype):
        return andon.mean(x, axes, keepdims=True)
    total, count = _sum(x, axes), product(x.shape[axis] for axis in axes)
    return andon.where(total < 0, -(-total // count), total // count)


def _log_sum_exp(x: Value, axes: list[int]) -> Value:
    top = _extremum(x, axes, "max")
    shift = andon.where(andon.isinf(top), 0, top)
    return shift + andon.log(_sum(andon.exp(x - shift), axes))


def _in_f32(reduce: Callable[[Value, list[int]], Value]) -> Callable[[Value, list[int]], Value]:
    return lambda x, axes: reduce(x.astype(andon.f32), axes).astype(x.dtype)


_REDUCTIONS: dict[str, Callable[[Value, list[int]], Value]] = {
    "ReduceSum": _sum,
    "ReduceMean": _mean,
    "ReduceMax": lambda x, axes: _extremum(x, axes, "max"),
    "ReduceMin": lambda x, axes: _extremum(x, axes, "min"),
    "ReduceL1": lambda x, axes: _sum(abs(x), axes),
    "ReduceSumSquare": lambda x, axes: _sum(x * x, axes),
    "ReduceL2": _in_f32(lambda x, axes: andon.sqrt(_sum(x * x, axes))),
    "ReduceLogSum": _in_f32(lambda x, axes: andon.log(_sum(x, axes))),
    "ReduceLogSumExp": _in_f32(_log_sum_exp),
}
_FOLDED: dict[str, Callable[..., Any]] = {"ReduceSum": np.sum, "ReduceProd": np.prod}


def _product(node: Node, axes: list[int]) -> Value:
    x = node.tensor()
    for axis in axes:
        node.fixed(x.shape[axis])
        x = functions.prod(x, axis)
    return x


@define(*_REDUCTIONS, "ReduceProd")
def _reduce(node: Node) -> Entry:
    axes = [node.axis(axis) for axis in node.axes()]
    if not axes and not node.get("noop_with_empty_axes"):
        axes = list(range(len(node.shape())))
    if (known := node.foldable()) and known.dtype.kind == "i" and node.op in _FOLDED:
        keep = bool(node["keepdims"])
        return known.with_elements(_FOLDED[node.op](known.array, tuple(axes), keepdims=keep))
    if node.op == "ReduceProd":
        result = _product(node, axes)
    else:
        result = _REDUCTIONS[node.op](node.tensor(), axes)
    if node["keepdims"]:
        return result
    return result.reshape([size for axis, size in enumerate(result.shape) if axis not in axes])


@define("ArgMax", "ArgMin")
def _arg(node: Node) -> Value:
    x, axis, keep = node.tensor(), node["axis"], bool(node["keepdims"])
    if node.op == "ArgMin":
        x = -x if is_float(x.dtype) else ~x  # The lowest integer has no negative.
    if not node.get("select_last_index"):
        return andon.argmax(x, axis, keep)
    return (x.shape[axis] - 1) - andon.argmax(andon.slice(x, axis, step=-1), axis, keep)


@define("CumSum")
def _cumsum(node: Node) -> Value:
    x, (axis,) = node.tensor(), map(node.axis, node.integers(1))
    if node["reverse"]:
        x = andon.slice(x, axis, step=-1)
    if node["exclusive"]:
        shifted = padded(x, axis, 1, 0, node.graph.scalar(0, x.dtype))
        x = andon.narrow(shifted, axis, 0, x.shape[axis])
    x = andon.cumsum(x, axis)
    return andon.slice(x, axis, step=-1) if node["reverse"] else x


@define("Softmax", "LogSoftmax", "Hardmax")
def _softmax(node: Node) -> Value:
    x, shape, axis = node.tensor(), node.shape(), node.axis(node["axis"])
    if node.version < 13:  # Older versions cover every axis from this one on.
        x = x.reshape(*shape[:axis], product(shape[axis:]))
    if node.op == "Hardmax":
        x = one_hot(andon.argmax(x, axis, keepdims=True), x.shape[axis], axis).astype(x.dtype)
    else:
        x = andon.softmax(x, axis) if node.op == "Softmax" else andon.log_softmax(x, axis)
    return x.reshape(shape)


@define("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: Node) -> Value:
    reduce = andon.mean if node.op == "GlobalAveragePool" else andon.max
    return reduce(node.tensor(), list(range(2, len(node.shape()))), keepdims=True)
