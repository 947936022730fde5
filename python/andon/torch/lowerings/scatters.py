"""Scatters. An index out of range raises IndexError when the graph runs."""

from collections.abc import Sequence
from typing import Any

from andon import ops, scatters
from andon.dtypes import boolean, f32
from andon.graph import Value
from andon.sizes import Dim
from andon.torch.lowerings.registry import Op, aten, is_mask, lowers
from andon.torch.sizes import UnsupportedError


def _with_an_axis(x: Value) -> Value:
    """PyTorch treats a tensor of rank 0 as one of length 1."""
    return x if x.ndim else x.reshape(1)


def _elements(op: Op, x: Value, dim: int, indices: Value, source: Any, adds: bool) -> Value:
    if 0 in indices.shape:
        return x
    indices, values = _with_an_axis(indices), op.value(source, x.dtype)
    for axis, size in enumerate(values.shape):
        if size != indices.shape[axis]:
            values = ops.narrow(values, axis, 0, indices.shape[axis])
    return scatters.scatter_elements(_with_an_axis(x), indices, values, dim, wrap=False, adds=adds)


@lowers(aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
def _scatter(
    op: Op, x: Value, dim: int, indices: Value, source: Any, *, reduce: str | None = None
) -> Value:
    if reduce not in (None, "add"):
        raise UnsupportedError(f"with {reduce}")
    return _elements(op, x, dim, indices, source, adds=reduce == "add")


@lowers(aten.scatter_add.default)
def _scatter_add(op: Op, x: Value, dim: int, indices: Value, source: Value) -> Value:
    return _elements(op, x, dim, indices, source, adds=True)


@lowers(aten.scatter_reduce.two)
def _scatter_reduce(
    op: Op,
    x: Value,
    dim: int,
    indices: Value,
    source: Value,
    reduce: str,
    *,
    include_self: bool = True,
) -> Value:
    if reduce != "sum":
        raise UnsupportedError(f"with {reduce}")
    if not include_self:
        x = _elements(op, x, dim, indices, 0, adds=False)
    return _elements(op, x, dim, indices, source, adds=True)


def _rows(x: Value, dim: int, indices: Value, source: Value, adds: bool) -> Value:
    x = _with_an_axis(x)
    return scatters.put(x, _with_an_axis(indices), source, dim % x.ndim, wrap=False, adds=adds)


@lowers(aten.index_copy.default)
def _index_copy(op: Op, x: Value, dim: int, indices: Value, source: Value) -> Value:
    return _rows(x, dim, indices, source, adds=False)


@lowers(aten.index_add.default)
def _index_add(
    op: Op, x: Value, dim: int, indices: Value, source: Value, *, alpha: Any = 1
) -> Value:
    scaled = op.value(source) * op.operand(alpha)
    return _rows(op.value(x), dim, indices, scaled, adds=True)


@lowers(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def _index_fill(op: Op, x: Value, dim: int, indices: Value, value: Any) -> Value:
    x = _with_an_axis(x)
    return scatters.put(x, indices, op.value(value, x.dtype), dim % x.ndim, wrap=True, adds=False)


def _masked(x: Value, first: int, mask: Value, values: Value, accumulate: bool) -> Value:
    """Values that differ between the chosen elements would need their number, known too late."""
    rest = x.ndim - first - mask.ndim
    if any(size != 1 for size in values.shape[: max(values.ndim - rest, 0)]):
        raise UnsupportedError("by a mask")
    values = values.reshape(values.shape[max(values.ndim - rest, 0) :])
    chosen = mask.astype(boolean).reshape((*mask.shape, *[1] * rest))
    return ops.where(chosen, x + values if accumulate else values, x)


@lowers(aten.index_put.default, aten._unsafe_index_put.default)
def _index_put(
    op: Op, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False
) -> Value:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    axes, coordinates = list(given), list(given.values())
    values = op.value(values, x.dtype)
    if accumulate:
        x, values = op.value(x), op.value(values)
    if any(map(is_mask, coordinates)):
        if len(axes) > 1:
            raise UnsupportedError("by a mask")
        return _masked(x, axes[0], coordinates[0], values, accumulate)

    rank = x.ndim - len(axes) + max(index.ndim for index in coordinates)
    values = values.reshape(values.shape[max(values.ndim - rank, 0) :])  # Drops leading ones.
    if axes[-1] - axes[0] < len(axes):
        return scatters.put_at(x, coordinates, values, axes[0], adds=accumulate)
    # Indexed axes that are not neighbours go to the front.
    order = axes + [axis for axis in range(x.ndim) if axis not in axes]
    moved = scatters.put_at(ops.transpose(x, order), coordinates, values, 0, adds=accumulate)
    return ops.transpose(moved, [order.index(axis) for axis in range(x.ndim)])


@lowers(aten.embedding_dense_backward.default)
def _embedding_backward(
    op: Op, gradient: Value, indices: Value, rows: Dim, padding: int, scale_by_frequency: bool
) -> Value:
    gradient = op.value(gradient)
    if scale_by_frequency:
        none, one = ops.broadcast_to(op.value(0, f32), [rows]), op.value(1, f32)
        counts = scatters.put(none, indices, one, 0, wrap=False, adds=True)
        gradient = gradient / ops.take(counts, indices, 0)[..., None]
    if padding != -1:
        gradient = ops.where((indices != padding)[..., None], gradient, 0)
    return scatters.put(op.value(op.full(0)), indices, gradient, 0, wrap=False, adds=True)
