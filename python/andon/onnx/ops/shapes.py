"""Ops that read, make or change shapes. On known tensors they give known tensors."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import onnx

import andon
from andon import Size, Value
from andon.dtypes import is_float
from andon.errors import InputError
from andon.onnx.errors import RefusalError
from andon.onnx.known import MOST_FOLDED, Entry, Known
from andon.onnx.node import Node, Results, define
from andon.onnx.quantized import Dequantized
from andon.sizes import Dim, ceil_div, greatest, product

define("Shape")(lambda node: Known.of(node.shape()[node.get("start") : node.get("end")]))
define("Size")(lambda node: Known.of(product(node.shape())))


@define("Constant")
def _constant(node: Node) -> Known:
    for kind in ("value_int", "value_ints", "value_float", "value_floats"):
        if node.get(kind) is not None:
            return Known.of(node[kind], np.int64 if "int" in kind else np.float32)
    if node.get("value") is None:
        raise RefusalError("Constant that is sparse or holds strings")
    return node["value"]


@define("If")
def _if(node: Node) -> Results:
    (condition,) = node.integers(0)
    branches = node["else_branch"], node["then_branch"]
    return node.inline(branches[bool(condition)])


def _fixed_and_small(shape: Sequence[Dim]) -> list[int] | None:
    fixed = [size for size in shape if isinstance(size, int)]
    return fixed if len(fixed) == len(shape) and math.prod(fixed) <= MOST_FOLDED else None


def _reshaped(node: Node, shape: Sequence[Dim]) -> Entry:
    known, fixed = node.foldable(), _fixed_and_small(shape)
    if known and fixed is not None:
        return known.with_elements(known.array.reshape(fixed))
    return andon.reshape(node.tensor(), shape)


@define("Reshape")
def _reshape(node: Node) -> Entry:
    shape = node.sizes(1)
    if not node.get("allowzero"):
        shape = [node.shape()[axis] if size == 0 else size for axis, size in enumerate(shape)]
    return _reshaped(node, shape)


@define("Flatten")
def _flatten(node: Node) -> Entry:
    shape, axis = node.shape(), node["axis"]
    axis = axis if axis == len(shape) else node.axis(axis)
    return _reshaped(node, [product(shape[:axis]), product(shape[axis:])])


@define("Squeeze")
def _squeeze(node: Node) -> Entry:
    shape = node.shape()
    if not node.has(1) and node.get("axes") is None:
        return _reshaped(node, [size for size in shape if node.fixed(size) != 1])
    axes = [node.axis(axis) for axis in node.axes()]
    return _reshaped(node, [size for axis, size in enumerate(shape) if axis not in axes])


@define("Unsqueeze")
def _unsqueeze(node: Node) -> Entry:
    shape, axes = node.shape(), node.axes()
    for axis in sorted(node.axis(axis, len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return _reshaped(node, shape)


@define("Transpose")
def _transpose(node: Node) -> Entry:
    order = node.get("perm") or list(reversed(range(len(node.shape()))))
    if known := node.foldable():
        return known.with_elements(known.array.transpose(order))
    entry = node.entry(0)
    if isinstance(entry, Dequantized) and sorted(order) == list(range(len(entry.shape))):
        return entry.transposed(order)
    return andon.transpose(node.tensor(), order)


@define("Concat")
def _concat(node: Node) -> Entry:
    if known := node.all_foldable():
        return known[0].with_elements(np.concatenate([part.array for part in known], node["axis"]))
    return andon.concat(node.tensors(), node["axis"])


def _broadcast(node: Node, x: Entry, shape: Sequence[Dim]) -> Entry:
    fixed = _fixed_and_small(shape)
    if isinstance(x, Known) and x.foldable and x.dtype.kind in "ib" and fixed is not None:
        return x.with_elements(np.broadcast_to(x.array, fixed))
    return andon.broadcast_to(x.add_to(node.graph) if isinstance(x, Known) else x, shape)


@define("Expand")
def _expand(node: Node) -> Entry:
    own, wanted = node.shape(), node.sizes(1)
    pairs = itertools.zip_longest(reversed(own), reversed(wanted), fillvalue=1)
    shape = [mine if size == 1 else size for mine, size in pairs]
    return _broadcast(node, node.entry(0), shape[::-1])


@define("ConstantOfShape")
def _constant_of_shape(node: Node) -> Entry:
    value = node.get("value") or Known.of(0, np.float32)
    return _broadcast(node, value.with_elements(value.array.reshape(())), node.sizes(0))


@define("Tile")
def _tile(node: Node) -> Value:
    x = node.tensor()
    if len(node.sizes(1)) != x.ndim:
        raise InputError(f"it has {len(node.sizes(1))} repeats for rank {x.ndim}")
    for axis, count in enumerate(node.sizes(1)):
        if count != 1:
            before, (size, *after) = x.shape[:axis], x.shape[axis:]
            copies = andon.broadcast_to(
                x.reshape(*before, 1, size, *after), (*before, count, size, *after)
            )
            x = copies.reshape(*before, count * size, *after)
    return x


@define("Range")
def _range(node: Node) -> Entry:
    (start,), (limit,), (step,) = (node.sizes(index) for index in range(3))
    step = node.fixed(step)
    node.choice("stash_type", onnx.TensorProto.FLOAT)
    if all(isinstance(number, Size) or number % 1 == 0 for number in (start, limit, step)):
        start, limit = (n if isinstance(n, Size) else int(n) for n in (start, limit))
        count = greatest(ceil_div(limit - start if step > 0 else start - limit, int(abs(step))), 0)
    else:
        count = max(math.ceil((node.fixed(limit) - node.fixed(start)) / step), 0)
    first = node.foldable()
    if first and first.dtype.kind == "i" and isinstance(count, int) and count <= MOST_FOLDED:
        return first.with_elements([start + index * step for index in range(count)])
    steps = node.graph.arange(count, andon.f32 if is_float(node.dtype()) else node.dtype())
    steps = steps if step == 1 else steps * step
    return (steps if start == 0 else steps + start).astype(node.dtype())


@define("DepthToSpace")
def _depth_to_space(node: Node) -> Value:
    (n, c, h, w), b = node.shape(), node["blocksize"]
    c = c // (b * b)
    if node.choice("mode", "DCR", "CRD") == "CRD":
        x = andon.transpose(node.tensor().reshape(n, c, b, b, h, w), (0, 1, 4, 2, 5, 3))
    else:
        x = andon.transpose(node.tensor().reshape(n, b, b, c, h, w), (0, 3, 4, 1, 5, 2))
    return x.reshape(n, c, h * b, w * b)


@define("SpaceToDepth")
def _space_to_depth(node: Node) -> Value:
    (n, c, h, w), b = node.shape(), node["blocksize"]
    order = (0, 1, 3, 5, 2, 4) if node.choice("mode", "DCR", "CRD") == "CRD" else (0, 3, 5, 1, 2, 4)
    x = andon.transpose(node.tensor().reshape(n, c, h // b, b, w // b, b), order)
    return x.reshape(n, c * b * b, h // b, w // b)
