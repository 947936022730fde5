"""Convolution and pooling, as a matmul or a reduction over the input's windows.

Windows that don't overlap, as in a vision transformer's patches, are only a view. Others are
gathered, which is right but slower than a kernel made for the purpose.
"""

import dataclasses
import math
from collections.abc import Sequence

import andon
from andon import Value
from andon.errors import InputError
from andon.onnx.errors import RefusalError
from andon.onnx.node import Attributes, Node, define
from andon.onnx.ops.indexing import padded
from andon.sizes import Dim, ceil_div, greatest, least, product


@dataclasses.dataclass(frozen=True)
class _WindowAxis:
    """How a window moves along one axis."""

    size: int
    stride: int
    dilation: int
    before: Dim
    after: Dim
    count: Dim


def _window_axes(node: Node, kernel: Sequence[int]) -> list[_WindowAxis]:
    lengths, rank = node.shape()[2:], len(kernel)
    mode = node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    pads = node.get("pads")
    if pads is None or mode != "NOTSET":
        pads = [0] * 2 * rank
    strides, dilations = node.get("strides", [1] * rank), node.get("dilations", [1] * rank)
    if min(pads) < 0 or min(*kernel, *strides, *dilations) < 1:
        raise InputError("a pad is negative, or a kernel size, stride or dilation is below 1")
    window_axes = []
    for length, size, stride, dilation, before, after in zip(
        lengths, kernel, strides, dilations, pads[:rank], pads[rank:], strict=True
    ):
        span = (size - 1) * dilation + 1
        if mode.startswith("SAME"):
            total = greatest((ceil_div(length, stride) - 1) * stride + span - length, 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after = total - before
        room = before + length + after - span
        count = room // stride + 1
        if node.get("ceil_mode") and not mode.startswith("SAME"):
            # No window starts in the padding at the end.
            count = least(ceil_div(room, stride) + 1, ceil_div(before + length, stride))
        window_axes.append(_WindowAxis(size, stride, dilation, before, after, count))
    return window_axes


def _windows(
    x: Value, window_axes: Sequence[_WindowAxis], fill: float, overhang: float | None = None
) -> Value:
    """[batch, channels, windows..., window...]. `overhang` fills what lies past the padding."""
    graph = x.graph
    # All padding comes first, since a corner that overhangs on one axis is not padding.
    for axis, along in enumerate(window_axes, 2):
        x = padded(x, axis, along.before, along.after, graph.scalar(fill, x.dtype))
    for axis, along in reversed(list(enumerate(window_axes, 2))):
        if overhang is not None:
            reach = (along.count - 1) * along.stride + (along.size - 1) * along.dilation + 1
            extra = greatest(reach - x.shape[axis], 0)
            x = padded(x, axis, 0, extra, graph.scalar(overhang, x.dtype))
        if along.size == 1 or (along.size == along.stride and along.dilation == 1):
            step = along.stride // along.size
            shape = (*x.shape[:axis], along.count, along.size, *x.shape[axis + 1 :])
            x = andon.narrow(x, axis, 0, along.count * along.size, step).reshape(shape)
        else:
            starts = graph.arange(along.count).reshape(along.count, 1) * along.stride
            x = andon.take(x, starts + graph.arange(along.size) * along.dilation, axis, wrap=False)
    return andon.transpose(x, [0, 1, *range(2, x.ndim, 2), *range(3, x.ndim, 2)])


@define("Conv")
def _conv(node: Node) -> Value:
    (batch, *_), (filters, depth, *kernel) = node.shape(0), node.shape(1)
    groups, rank = node["group"], len(kernel)
    if declared := node.get("kernel_shape"):
        if len(declared) != rank or any(
            isinstance(size, int) and size != given
            for size, given in zip(kernel, declared, strict=True)
        ):
            raise InputError(f"kernel_shape is {declared}, and the weight's is {kernel}")
        kernel = declared
    weight = andon.broadcast_to(node.rows(1, *range(1, 2 + rank)), (filters, depth, *kernel))
    window_axes = _window_axes(node, [node.fixed(size) for size in kernel])
    counts = [along.count for along in window_axes]
    places, taps = product(counts), depth * product(kernel)
    windows = _windows(node.tensor(), window_axes, 0)
    windows = andon.transpose(windows, [0, *range(2, 2 + rank), 1, *range(2 + rank, windows.ndim)])
    if groups == 1:
        y = windows.reshape(batch, places, taps) @ weight.reshape(filters, taps).mT
    else:
        rows = andon.transpose(windows.reshape(batch, places, groups, taps), (0, 2, 1, 3))
        y = rows @ weight.reshape(groups, filters // groups, taps).mT
    y = y.mT.reshape(batch, filters, *counts)
    return y + node.tensor(2).reshape(filters, *[1] * rank) if node.has(2) else y


def _check_pool(_: Attributes, outputs: int) -> None:
    if outputs > 1:
        raise RefusalError("MaxPool that gives indices")


@define("MaxPool", "AveragePool", check=_check_pool)
def _pool(node: Node) -> Value:
    x, window_axes = node.tensor(), _window_axes(node, node["kernel_shape"])
    window = list(range(-len(window_axes), 0))
    if node.op == "MaxPool":
        node.ignore("storage_order")  # It orders only the indices.
        lowest = {andon.i8: -128, andon.u8: 0}.get(x.dtype, -math.inf)
        return andon.max(_windows(x, window_axes, lowest, lowest), window)
    ones = node.full([1, 1, *x.shape[2:]], 1, andon.f32)
    count = andon.sum(_windows(ones, window_axes, int(node["count_include_pad"] != 0), 0), window)
    return (andon.sum(_windows(x.astype(andon.f32), window_axes, 0, 0), window) / count).astype(
        x.dtype
    )
