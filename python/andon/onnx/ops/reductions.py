"""Ops that combine the elements along some axes."""

from collections.abc import Callable
from typing import Any

import numpy as np

import andon
from andon import Value, functions
from andon.dtypes import is_float
from andon.onnx.integers import truncated_log, truncated_sqrt, truncated_sum
from andon.onnx.known import Entry
from andon.onnx.node import Node, define
from andon.onnx.ops.indexing import padded
from andon.sizes import product


def _sum(x: Value, axes: list[int]) -> Value:
    return andon.sum(x, axes, keepdims=True)


def _max(x: Value, axes: list[int]) -> Value:
    if x.dtype == andon.boolean:
        return andon.any(x, axes, keepdims=True)
    return x.graph.apply("max_or_lowest", x, axis=axes)


def _min(x: Value, axes: list[int]) -> Value:
    if x.dtype == andon.boolean:
        return andon.all(x, axes, keepdims=True)
    return x.graph.apply("min_or_highest", x, axis=axes)


def _mean(x: Value, axes: list[int]) -> Value:
    if is_float(x.dtype):
        return andon.mean(x, axes, keepdims=True)
    total, count = _sum(x, axes), product(x.shape[axis] for axis in axes)
    return andon.where(total < 0, -(-total // count), total // count)


def _l2(x: Value, axes: list[int]) -> Value:
    real = x.astype(andon.f32)
    total = _sum(real * real, axes)
    return andon.sqrt(total) if is_float(x.dtype) else truncated_sqrt(_sum(x * x, axes), total)


def _log_sum(x: Value, axes: list[int]) -> Value:
    return (andon.log if is_float(x.dtype) else truncated_log)(_sum(x, axes))


def _log_sum_exp(x: Value, axes: list[int]) -> Value:
    if is_float(x.dtype):
        return andon.logsumexp(x, axes, keepdims=True)
    top = _max(x, axes)
    return truncated_sum(top, andon.logsumexp((x - top).astype(andon.f32), axes, keepdims=True))


def _widened(reduce: Callable[[Value, list[int]], Value]) -> Callable[[Value, list[int]], Value]:
    """Works in f32 or i64, since an inner sum may overflow where the result does not."""

    def widened(x: Value, axes: list[int]) -> Value:
        return reduce(x.astype(andon.f32 if is_float(x.dtype) else andon.i64), axes).astype(x.dtype)

    return widened


_REDUCTIONS: dict[str, Callable[[Value, list[int]], Value]] = {
    "ReduceSum": _sum,
    "ReduceMean": _widened(_mean),
    "ReduceMax": _max,
    "ReduceMin": _min,
    "ReduceL1": lambda x, axes: _sum(abs(x), axes),
    "ReduceSumSquare": lambda x, axes: _sum(x * x, axes),
    "ReduceL2": _widened(_l2),
    "ReduceLogSum": _widened(_log_sum),
    "ReduceLogSumExp": _widened(_log_sum_exp),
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
    axes = sorted({node.axis(axis) for axis in node.axes()})
    if not node.get("noop_with_empty_axes") and not axes:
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
    first = andon.argmin if node.op == "ArgMin" else andon.argmax
    if not node.get("select_last_index"):
        return first(x, axis, keep)
    return (x.shape[axis] - 1) - first(andon.slice(x, axis, step=-1), axis, keep)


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


def _hardmax(x: Value, axis: int) -> Value:
    """Unlike `argmax`, this allows an empty axis."""
    length = x.shape[axis]
    positions = x.graph.arange(length).reshape(length, *[1] * (x.ndim - axis - 1))
    is_top = (x >= _max(x, [axis])) | andon.isnan(x)
    return (positions == _min(andon.where(is_top, positions, length), [axis])).astype(x.dtype)


@define("Softmax", "LogSoftmax", "Hardmax")
def _softmax(node: Node) -> Value:
    x, shape, axis = node.tensor(), node.shape(), node.axis(node["axis"])
    if node.version < 13:  # Older versions cover every axis from this one on.
        x = x.reshape(*shape[:axis], product(shape[axis:]))
    if node.op == "Hardmax":
        x = _hardmax(x, axis)
    else:
        x = andon.softmax(x, axis) if node.op == "Softmax" else andon.log_softmax(x, axis)
    return x.reshape(shape)


@define("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: Node) -> Value:
    reduce = _mean if node.op == "GlobalAveragePool" else _max
    return reduce(node.tensor(), list(range(2, len(node.shape()))))
