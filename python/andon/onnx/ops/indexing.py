"""Ops that pick elements by their position."""

import numpy as np

import andon
from andon import Size, Value, functions
from andon.errors import InputError
from andon.onnx.known import Entry, Known, andon_type, numpy_type
from andon.onnx.node import Node, Results, define
from andon.sizes import Dim, ceil_div, greatest, least, product

_TO_THE_END = 2**31 - 1  # Exporters write this, or the largest i64.


def _sliced(node: Node, x: Entry, axis: int, start: Dim, stop: Dim | None, step: int = 1) -> Entry:
    if isinstance(x, Known):
        if x.foldable and not isinstance(start, Size) and not isinstance(stop, Size):
            return x.with_elements(x.array[(slice(None),) * axis + (slice(start, stop, step),)])
        x = x.add_to(node.graph)
    return andon.slice(x, axis, start, stop, step)


@define("Slice")
def _slice(node: Node) -> Entry:
    if node.version < 10:
        starts, stops, axes = node["starts"], node["ends"], node.get("axes")
    else:
        starts, stops = node.sizes(1), node.sizes(2)
        axes = node.integers(3) if node.has(3) else None
    axes = range(len(starts)) if axes is None else axes
    steps = node.integers(4) if node.has(4) else [1] * len(starts)
    x = node.entry(0)
    for axis, start, stop, step in zip(map(node.axis, axes), starts, stops, steps, strict=True):
        length = x.shape[axis]
        if step < 0 and (isinstance(start, Size) or start < -1):
            start = greatest(start, -length)  # ONNX clamps to index 0, where Python would to -1.
        # Treat it as an open end, or the result's size would be min(length, 2147483647).
        endless = isinstance(length, Size) and stop == (_TO_THE_END if step > 0 else -_TO_THE_END)
        x = _sliced(node, x, axis, start, None if endless else stop, step)
    return x


@define("Split")
def _split(node: Node) -> Results:
    axis = node.axis(node["axis"])
    length = node.shape()[axis]
    sizes = node.sizes(1) if node.has(1) else node.get("split")
    count = node.get("num_outputs", node.output_count)
    if not sizes:
        part = ceil_div(length, count)
        sizes = [part] * (count - 1) + [length - part * (count - 1)]
    surplus = sum(sizes) - length
    if isinstance(surplus, int) and surplus != 0:
        raise InputError(f"the parts {sizes} don't add up to the axis's {length}")
    if isinstance(surplus, Size):
        # This makes each call check the sum.
        shape = node.shape()
        andon.broadcast_to(node.tensor(), [*shape[:axis], sum(sizes), *shape[axis + 1 :]])
    parts: list[Entry] = []
    start: Dim = 0
    for size in sizes:
        if node.foldable():
            parts.append(_sliced(node, node.entry(0), axis, start, start + size))
        else:
            parts.append(andon.narrow(node.tensor(), axis, start, size))
        start = start + size
    return parts


@define("Gather")
def _gather(node: Node) -> Entry:
    axis, known, indices = node.axis(node["axis"]), node.foldable(), node.foldable(1)
    if indices and not indices.symbolic:
        if known:
            return known.with_elements(np.take(known.array, indices.array, axis))
        if not indices.shape:
            shape, index = node.shape(), int(indices.array)
            row = andon.narrow(node.tensor(), axis, index + (shape[axis] if index < 0 else 0), 1)
            return row.reshape(shape[:axis] + shape[axis + 1 :])
    x = node.rows(0, -1) if axis < len(node.shape()) - 1 else node.tensor()
    return andon.take(x, node.tensor(1), axis)


@define("GatherElements")
def _gather_elements(node: Node) -> Value:
    x, indices = node.tensors()
    return functions.gather(x, indices, node.axis(node["axis"]), wrap=True)


@define("GatherND")
def _gather_nd(node: Node) -> Value:
    x, indices = node.tensors()
    first = node.get("batch_dims", 0)
    last = first + node.fixed(indices.shape[-1])
    batch, picks, rest = x.shape[:first], indices.shape[first:-1], x.shape[last:]
    flat = node.full(indices.shape[:-1], 0, andon.i64)
    for position, size in enumerate(x.shape[first:last]):
        # Taking from a range wraps each coordinate, and checks it against its own axis.
        flat = flat * size + andon.take(node.graph.arange(size), indices[..., position], 0)
    rows = x.reshape(*batch, *[1] * (len(picks) - 1), product(x.shape[first:last]), *rest)
    flat = flat.reshape(*batch, *(picks or (1,)), *[1] * len(rest))
    picked = andon.take_along_axis(rows, flat, first + max(len(picks) - 1, 0))
    return picked.reshape((*batch, *picks, *rest))


def padded(x: Value, axis: int, before: Dim, after: Dim, fill: Value) -> Value:
    """Pads one axis with `fill`. Neither amount may be negative."""

    def margin(size: Dim) -> list[Value]:
        shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
        return [] if size == 0 else [andon.broadcast_to(fill, shape)]

    return andon.concat([*margin(before), x, *margin(after)], axis)


def _source_positions(positions: Value, length: Dim, mode: str) -> Value:
    if mode == "edge":
        return andon.clip(positions, 0, length - 1)
    if mode == "wrap":
        return positions % length
    return (length - 1) - abs(positions % greatest(2 * length - 2, 1) - (length - 1))


def _cropped(x: Value, axis: int, before: Dim, after: Dim) -> Value:
    """Applies those of the two pads that are negative."""
    cut = least(before, 0) + least(after, 0)
    return x if cut == 0 else andon.narrow(x, axis, -least(before, 0), x.shape[axis] + cut)


@define("Pad")
def _pad(node: Node) -> Value:
    x, mode = node.tensor(), node.choice("mode", "constant", "edge", "reflect", "wrap")
    pads = node["pads"] if node.version < 11 else node.sizes(1)
    fill = (
        node.tensor(2).reshape(()) if node.has(2) else x.graph.scalar(node.get("value", 0), x.dtype)
    )
    axes = [node.axis(axis) for axis in node.integers(3)] if node.has(3) else range(x.ndim)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if mode != "constant":
            x = _cropped(x, axis, before, after)
        added, length = (greatest(before, 0), greatest(after, 0)), x.shape[axis]
        if mode == "constant":
            # Cropping comes last, since it may reach into the padding at the other end.
            x = _cropped(
                padded(x, axis, *added, fill) if added != (0, 0) else x, axis, before, after
            )
        elif added != (0, 0):
            positions = node.graph.arange(length + sum(added)) - added[0]
            x = andon.take(x, _source_positions(positions, length, mode), axis)
    return x


def _diagonals(node: Node) -> Value:
    """Column minus row, over the last two axes."""
    rows, columns = node.shape()[-2:]
    return node.graph.arange(columns) - node.graph.arange(rows).reshape(rows, 1)


@define("Trilu")
def _trilu(node: Node) -> Value:
    k = node.tensor(1).reshape(()) if node.has(1) else 0
    return (andon.triu if node["upper"] else andon.tril)(node.tensor(), k)


@define("EyeLike")
def _eye_like(node: Node) -> Value:
    dtype = andon_type(numpy_type(node["dtype"])) if node.get("dtype") else node.dtype()
    return (_diagonals(node) == node["k"]).astype(dtype)


@define("OneHot")
def _one_hot(node: Node) -> Value:
    (depth,), shape, values = node.sizes(1), node.shape(), node.tensor(2)
    depth = depth if isinstance(depth, Size) else int(depth)
    axis = node.axis(node["axis"], len(shape) + 1)
    indices = node.tensor().astype(andon.i64).reshape(*shape[:axis], 1, *shape[axis:])
    classes = node.graph.arange(depth).reshape(depth, *[1] * (len(shape) - axis))
    hot = andon.where(indices < 0, indices + depth, indices) == classes
    return andon.where(hot, values[1], values[0])
