"""The scatters that the front ends need, written in Andon's `scatter` and `scatter_add`."""

from collections.abc import Sequence

from andon import ops
from andon.dtypes import boolean, i32, i64
from andon.graph import Value
from andon.sizes import Dim, product


def _scatter(x: Value, indices: Value, values: Value, axis: int, wrap: bool, adds: bool) -> Value:
    if adds and x.dtype == boolean:
        return _scatter(x.astype(i32), indices, values.astype(i32), axis, wrap, adds) != 0
    return (ops.scatter_add if adds else ops.scatter)(x, indices, values, axis, wrap=wrap)


def scatter_elements(
    x: Value, indices: Value, values: Value, axis: int, *, wrap: bool, adds: bool
) -> Value:
    """`scatter`, but on the other axes `indices` may be shorter, and never broadcasts."""
    for other, size in enumerate(indices.shape):
        if other != axis % x.ndim and size != x.shape[other]:
            part = ops.narrow(x, other, 0, size)
            part = scatter_elements(part, indices, values, axis, wrap=wrap, adds=adds)
            return ops.update_slice(x, part, other, 0)
    return _scatter(x, indices, values, axis, wrap, adds)


def put(x: Value, indices: Value, values: Value, axis: int, *, wrap: bool, adds: bool) -> Value:
    """`x`, with `values` where `take(x, indices, axis)` reads. They broadcast to its shape."""
    before, after, count = x.shape[:axis], x.shape[axis + 1 :], product(indices.shape)
    values = ops.broadcast_to(values, (*before, *indices.shape, *after))
    line = indices.reshape((*[1] * len(before), count, *[1] * len(after)))
    return _scatter(x, line, values.reshape((*before, count, *after)), axis, wrap, adds)


def flat_index(coordinates: Sequence[Value], sizes: Sequence[Dim]) -> Value:
    """The row-major position in axes of these sizes."""
    graph = coordinates[0].graph
    flat = graph.scalar(0, i64)
    for coordinate, size in zip(coordinates, sizes, strict=True):
        # Taking from a range wraps each coordinate, and checks it against its own axis.
        flat = flat * size + ops.take(graph.arange(size), coordinate, 0)
    return flat


def put_at(
    x: Value, coordinates: Sequence[Value], values: Value, first: int, *, adds: bool
) -> Value:
    """`put`, with a tensor of coordinates for each of the axes from `first` on."""
    if len(coordinates) == 1:
        return put(x, coordinates[0], values, first, wrap=True, adds=adds)
    last = first + len(coordinates)
    flat = flat_index(coordinates, x.shape[first:last])
    merged = x.reshape((*x.shape[:first], product(x.shape[first:last]), *x.shape[last:]))
    return put(merged, flat, values, first, wrap=False, adds=adds).reshape(x.shape)
