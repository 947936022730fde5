"""Views, and the ops that only move elements."""

from collections.abc import Sequence
from typing import Any

from andon import ops
from andon.dtypes import i64
from andon.graph import Value
from andon.sizes import Dim, greatest, least, product
from andon.torch.lowerings.registry import Op, aten, lowers, prims
from andon.torch.sizes import UnsupportedError, example


def with_size(shape: Sequence[Dim], axis: int, *sizes: Dim) -> tuple[Dim, ...]:
    """`shape` with one axis replaced by any number of them."""
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def positions(x: Value, axis: int, shape: Sequence[Dim] | None = None) -> Value:
    """Each element's index along `axis`, in a shape that broadcasts against `x`."""
    shape = x.shape if shape is None else shape
    return x.graph.arange(shape[axis]).reshape(with_size([1] * len(shape), axis, shape[axis]))


def _from_start(index: Dim, size: Dim) -> Dim:
    """A negative index counts from the end. The sign of a symbolic one shows only in each call."""
    return index + size * least(greatest(-index, 0), 1)


def _slice_bound(bound: Dim | None, size: Dim, default: Dim) -> Dim:
    if bound is None:
        return default
    if isinstance(bound, int) and abs(bound) >= 2**62:  # How PyTorch writes an open end.
        return size if bound > 0 else 0
    return least(greatest(_from_start(bound, size), 0), size)


@lowers(aten.view.default, aten._unsafe_view, aten._reshape_alias, aten.squeeze, aten.unsqueeze)
@lowers(aten.alias, aten.detach, aten.lift_fresh, prims.view_of, prims.squeeze)
def _reshape(op: Op, x: Value, *_: Any) -> Value:
    return x  # `Op.lower` reshapes every result to its traced shape.


@lowers(aten.expand)
def _expand(op: Op, x: Value, *_: Any, **__: Any) -> Value:
    return ops.broadcast_to(x, op.shape)


@lowers(prims.broadcast_in_dim)
def _broadcast_in_dim(op: Op, x: Value, _shape: Any, axes: Sequence[int]) -> Value:
    kept = dict(zip(axes, x.shape, strict=True))
    return ops.broadcast_to(x.reshape([kept.get(i, 1) for i in range(len(op.shape))]), op.shape)


@lowers(aten.permute)
def _permute(op: Op, x: Value, dims: Sequence[int]) -> Value:
    if x.ndim < 2:
        return x
    axes = [dim % x.ndim for dim in dims]
    if x.shape[-1] != 1 and x.shape[axes[-1]] != 1:
        return ops.transpose(x, axes)
    # `einsum` adds axes of size 1 at the end, which would hide a matrix's transpose from fusion.
    kept = [axis for axis in range(x.ndim) if x.shape[axis] != 1]
    moved = x.reshape([x.shape[axis] for axis in kept])
    if len(kept) > 1:
        moved = ops.transpose(moved, [kept.index(axis) for axis in axes if axis in kept])
    return moved.reshape([x.shape[axis] for axis in axes])


@lowers(aten.transpose.int, aten.t)
def _transpose(op: Op, x: Value, a: int = 0, b: int = -1) -> Value:
    if x.ndim < 2:
        return x
    axes = list(range(x.ndim))
    axes[a], axes[b] = axes[b], axes[a]
    return ops.transpose(x, axes)


@lowers(aten.slice.Tensor)
def _slice(
    op: Op, x: Value, dim: int = 0, start: Dim | None = None, end: Any = None, step: Any = 1
) -> Value:
    if not isinstance(step, int):
        raise UnsupportedError("a symbolic step")
    if op.shape == x.shape:
        return x
    first = _slice_bound(start, x.shape[dim], 0)
    return ops.narrow(x, dim, first, op.shape[dim], step)


@lowers(aten.select.int)
def _select(op: Op, x: Value, dim: int, index: Dim) -> Value:
    return ops.narrow(x, dim, _from_start(index, x.shape[dim]), 1)


@lowers(aten.split.Tensor, aten.split_with_sizes)
def _split(op: Op, x: Value, _sizes: Any, dim: int = 0) -> list[Value]:
    start: Dim = 0
    parts = []
    for result in op.results:
        size = op.sizes.convert(result.shape[dim])
        parts.append(ops.narrow(x, dim, start, size))
        start += size
    return parts


@lowers(aten.unbind.int)
def _unbind(op: Op, x: Value, dim: int = 0) -> list[Value]:
    return [ops.narrow(x, dim, index, 1) for index in range(len(op.results))]


@lowers(aten.flip, prims.rev)
def _flip(op: Op, x: Value, dims: Sequence[int]) -> Value:
    for dim in dims if x.ndim else ():
        x = ops.slice(x, dim, step=-1)
    return x


@lowers(aten.diagonal.default)
def _diagonal(op: Op, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    pair = [dim1 % x.ndim, dim2 % x.ndim]
    x = ops.transpose(x, [axis for axis in range(x.ndim) if axis not in pair] + pair)
    rows, columns = x.shape[-2:]
    first = offset if offset >= 0 else columns * -offset
    flat = x.reshape((*x.shape[:-2], rows * columns))
    return ops.take(flat, op.graph.arange(op.shape[-1]) * (columns + 1) + first, -1)


@lowers(aten.unfold)
def _unfold(op: Op, x: Value, dim: int, size: Dim, step: Dim) -> Value:
    if x.ndim == 0:
        return ops.broadcast_to(x, op.shape)
    dim %= x.ndim
    indices = op.graph.arange(op.shape[dim])[:, None] * step + op.graph.arange(size)
    others = [axis for axis in range(x.ndim + 1) if axis != dim + 1]
    return ops.transpose(ops.take(x, indices, dim), [*others, dim + 1])


@lowers(aten.as_strided)
def _as_strided(
    op: Op, x: Value, size: Sequence[Dim], stride: Sequence[Dim], offset: Dim | None = None
) -> Value:
    """as_strided reads the storage under `x`, so `x` must cover all of that storage."""
    traced = op.traced(0)
    order = sorted(range(x.ndim), key=lambda axis: -example(traced.stride(axis)))
    dense = all(
        x.shape[axis] == 1
        or op.sizes.convert(traced.stride(axis)) == product([x.shape[a] for a in order[i + 1 :]])
        for i, axis in enumerate(order)
    )
    whole = example(traced.untyped_storage().nbytes()) == example(traced.numel()) * traced.itemsize
    if not dense or not whole:
        raise UnsupportedError("of a part of a tensor")
    index = op.value(offset or 0, i64)
    for axis, step in enumerate(stride):
        index = index + positions(x, axis, size) * step
    return ops.take(_permute(op, x, order), index, wrap=False)


@lowers(aten.repeat)
def _repeat(op: Op, x: Value, repeats: Sequence[Dim]) -> Value:
    shape = [1] * (len(repeats) - x.ndim) + list(x.shape)
    for axis, count in enumerate(repeats):
        if count != 1:
            spread = x.reshape(with_size(shape, axis, 1, shape[axis]))
            x = ops.broadcast_to(spread, with_size(shape, axis, count, shape[axis]))
            shape[axis] *= count
    return x


@lowers(aten.cat)
def _cat(op: Op, parts: Sequence[Value], dim: int = 0) -> Value:
    # PyTorch lets an empty tensor of rank 1 join tensors of any rank.
    kept = [op.value(part, op.dtype) for part in parts if part.shape != (0,)]
    if not kept:
        return op.full(0)
    return ops.concat(kept, dim) if len(kept) > 1 else kept[0]


@lowers(aten.constant_pad_nd)
def _pad(op: Op, x: Value, pad: Sequence[Dim], value: Any = 0) -> Value:
    for i in range(len(pad) // 2):
        axis, amounts = x.ndim - 1 - i, pad[2 * i : 2 * i + 2]
        cut_before, cut_after = (greatest(-amount, 0) for amount in amounts)
        if cut_before != 0 or cut_after != 0:
            x = ops.narrow(x, axis, cut_before, x.shape[axis] - cut_before - cut_after)
        before, after = (
            [op.full(value, with_size(x.shape, axis, size))] if size != 0 else []
            for size in (greatest(amount, 0) for amount in amounts)
        )
        if before or after:
            x = ops.concat([*before, x, *after], axis)
    return x


@lowers(aten.slice_scatter)
def _slice_scatter(
    op: Op,
    x: Value,
    part: Value,
    dim: int = 0,
    start: Dim | None = None,
    end: Any = None,
    step: Dim = 1,
) -> Value:
    part = op.value(part, op.dtype)
    size, count = x.shape[dim], part.shape[dim]
    if count == size:
        return ops.broadcast_to(part, x.shape)
    if count == 0:
        return x
    first = _slice_bound(start, size, 0)
    if step == 1:
        rest = ops.narrow(x, dim, first + count, size - first - count)
        pieces = [ops.narrow(x, dim, 0, first), part, rest]
        return ops.concat([piece for piece in pieces if piece.shape[dim] != 0], dim)
    offsets = op.graph.arange(size) - first
    nearest = ops.minimum(ops.maximum(offsets // step, 0), count - 1)
    hit = (nearest * step == offsets).reshape(with_size([1] * x.ndim, dim, size))
    return ops.where(hit, ops.take(part, nearest, dim), x)


@lowers(aten.select_scatter)
def _select_scatter(op: Op, x: Value, part: Value, dim: int, index: Dim) -> Value:
    part = op.value(part, op.dtype).reshape(with_size(x.shape, dim, 1))
    return ops.where(positions(x, dim) == _from_start(index, x.shape[dim]), part, x)
