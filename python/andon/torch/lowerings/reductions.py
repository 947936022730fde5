"""Reductions, scans, and the normalisations that are made of them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from andon import functions, ops
from andon.dtypes import boolean
from andon.graph import Value
from andon.sizes import product
from andon.torch.lowerings.registry import Op, arithmetic_type, aten, lowers, prims
from andon.torch.sizes import UnsupportedError

Dims = int | Sequence[int] | None


def _axes(x: Value, dim: Dims) -> list[int]:
    """No axes means all of them. PyTorch lets a tensor of rank 0 name one that it lacks."""
    dims = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    return sorted(each % x.ndim for each in dims) if x.ndim else []


def _reduce(function: Callable[..., Value], x: Value, dim: Dims) -> Value:
    """Keeps the reduced axes, since `Op.lower` reshapes every result to its traced shape."""
    return function(x, _axes(x, dim), keepdims=True) if x.ndim else x


def _reduction(function: Callable[..., Value]) -> Callable[..., Value]:
    def lower(op: Op, x: Value, dim: Dims = None, keepdim: bool = False, **_: Any) -> Value:
        return _reduce(function, op.value(op.value(x, op.dtype)), dim)

    return lower


def _truth(function: Callable[..., Value]) -> Callable[..., Value]:
    def lower(op: Op, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
        x = x.astype(boolean)
        return x if dim in ([], ()) else _reduce(function, x, dim)

    return lower


lowers(aten.sum, prims.sum)(_reduction(ops.sum))
lowers(aten.mean)(_reduction(ops.mean))
lowers(aten.amax, aten.max.default)(_reduction(ops.max))
lowers(aten.amin, aten.min.default)(_reduction(ops.min))
lowers(aten.any)(_truth(ops.any))
lowers(aten.all)(_truth(ops.all))


@lowers(aten.argmax)
def _argmax(op: Op, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    return ops.argmax(x.astype(arithmetic_type(x.dtype)), dim if x.ndim else None)


@lowers(aten.argmin)
def _argmin(op: Op, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    return ops.argmin(x.astype(arithmetic_type(x.dtype)), dim if x.ndim else None)


@lowers(aten.max.dim)
def _max(op: Op, x: Value, dim: int, keepdim: bool = False) -> tuple[Value, Value]:
    return _reduce(ops.max, op.value(x), dim), _argmax(op, x, dim)


@lowers(aten.min.dim)
def _min(op: Op, x: Value, dim: int, keepdim: bool = False) -> tuple[Value, Value]:
    return _reduce(ops.min, op.value(x), dim), _argmin(op, x, dim)


@lowers(aten.prod)
def _prod(op: Op, x: Value, dim: int | None = None, keepdim: bool = False, **_: Any) -> Value:
    x = op.value(op.value(x, op.dtype))
    if dim is None or x.ndim == 0:
        x, dim = x.reshape([product(x.shape)]), 0
    if not isinstance(x.shape[dim], int):
        raise UnsupportedError("over a symbolic size")
    return functions.prod(x, dim)


@lowers(aten.var_mean.correction)
def _var_mean(
    op: Op, x: Value, dim: Dims = None, *, correction: Any = None, keepdim: bool = False
) -> tuple[Value, Value]:
    x = op.value(x)
    mean = _reduce(ops.mean, x, dim)
    correction = 1 if correction is None else correction
    if isinstance(correction, int) and x.ndim:
        return ops.var(x, _axes(x, dim), keepdims=True, ddof=correction), mean
    centred = x - mean
    count = product([x.shape[axis] for axis in _axes(x, dim)])
    freedom = ops.maximum(op.value(count) - op.value(correction), 0)
    return _reduce(ops.sum, centred * centred, dim) / freedom, mean


@lowers(aten.var.correction)
def _var(op: Op, x: Value, dim: Dims = None, **options: Any) -> Value:
    return _var_mean(op, x, dim, **options)[0]


@lowers(prims.var)
def _prims_var(op: Op, x: Value, dims: Dims, correction: Any = 1, **_: Any) -> Value:
    return _var(op, x, dims, correction=correction)


@lowers(aten.cumsum)
def _cumsum(op: Op, x: Value, dim: int, **_: Any) -> Value:
    return ops.cumsum(op.value(op.value(x, op.dtype)), dim if x.ndim else None)


def _rows(op: Op, x: Value) -> Value:
    return op.value(x if x.ndim else x[None])


@lowers(aten._softmax)
def _softmax(op: Op, x: Value, dim: int, half_to_float: bool) -> Value:
    return ops.softmax(_rows(op, x), dim)


@lowers(aten._safe_softmax)
def _safe_softmax(op: Op, x: Value, dim: int, dtype: Any = None) -> Value:
    x = _rows(op, x)
    return ops.where(ops.all(x == -math.inf, dim, keepdims=True), 0, ops.softmax(x, dim))


@lowers(aten._log_softmax)
def _log_softmax(op: Op, x: Value, dim: int, half_to_float: bool) -> Value:
    return ops.log_softmax(_rows(op, x), dim)


@lowers(aten.native_layer_norm)
def _layer_norm(
    op: Op, x: Value, shape: Sequence[Any], weight: Value | None, bias: Value | None, eps: Any
) -> tuple[Value, Value, Value]:
    y, mean, scale = functions.standardised(op.value(x), list(range(-len(shape), 0)), op.value(eps))
    y = y if weight is None else y * op.value(weight)
    return y if bias is None else y + op.value(bias), mean, scale
