"""Convolution, and its gradients, which are convolutions too."""

from collections.abc import Sequence
from typing import Any

from andon import ops
from andon.dtypes import f32
from andon.graph import Value
from andon.pooling import Windows
from andon.sizes import Dim
from andon.torch.lowerings.registry import Op, aten, lowers
from andon.torch.sizes import UnsupportedError


def for_each_axis(given: Any, rank: int) -> list[Any]:
    """PyTorch lets one entry stand for every spatial axis."""
    entries = list(given) if isinstance(given, Sequence) else [given]
    return entries * rank if len(entries) == 1 else entries


def windows_of(rank: int, kernel: Any, stride: Any, padding: Any, dilation: Any = 1) -> Windows:
    kernel, stride, dilation, padding = (
        for_each_axis(each, rank) for each in (kernel, stride or kernel, dilation, padding)
    )
    if not all(isinstance(each, int) for each in (*stride, *dilation)):
        raise UnsupportedError("with a symbolic stride or dilation")
    return Windows(kernel, stride, dilation, padding, padding)


def covering(windows: Windows, lengths: Sequence[Dim], counts: Sequence[Dim]) -> Windows:
    """With the padding at the end that makes exactly `counts` windows fit, and no element more."""
    each = zip(windows.reaches(counts), windows.before, lengths, strict=True)
    after = [reach - before - length for reach, before, length in each]
    return Windows(windows.kernel, windows.stride, windows.dilation, windows.before, after)


@lowers(aten.convolution.default)
def _convolution(
    op: Op,
    x: Value,
    w: Value,
    bias: Value | None,
    stride: Sequence[Dim],
    padding: Sequence[Dim],
    dilation: Sequence[Dim],
    transposed: bool,
    output_padding: Sequence[Dim],
    groups: int,
) -> Value:
    attributes = windows_of(x.ndim - 2, w.shape[2:], stride, padding, dilation).attributes
    if transposed:
        attributes["output_padding"] = output_padding
    return (ops.conv_transpose if transposed else ops.conv)(x, w, bias, groups=groups, **attributes)


def _filter_gradient(image: Value, gradient: Value, windows: Windows, groups: int) -> Value:
    """The sum over the batch and the windows: a convolution in which the batch is the channels,
    and the gradient is the filter."""
    (batch, channels, *lengths), spatial = image.shape, range(2, image.ndim)
    by_group = image.reshape(batch, groups, channels // groups, *lengths)
    by_group = ops.transpose(by_group, [2, 1, 0, *(axis + 1 for axis in spatial)])
    sums = ops.conv(
        by_group.reshape(channels // groups, groups * batch, *lengths),
        ops.transpose(gradient, [1, 0, *spatial]),
        stride=windows.dilation,
        dilation=windows.stride,
        padding=windows.attributes["padding"],
        groups=groups,
    )
    return ops.transpose(sums, [1, 0, *spatial])


@lowers(aten.convolution_backward.default)
def _convolution_backward(
    op: Op,
    gradient: Value,
    x: Value,
    w: Value,
    _bias_shape: Any,
    stride: Sequence[Dim],
    padding: Sequence[Dim],
    dilation: Sequence[Dim],
    transposed: bool,
    _output_padding: Any,
    groups: int,
    _wanted: Sequence[bool],
) -> tuple[Value, Value, Value]:
    # The windows lie over `image`, and `places` has an element for each.
    image, places = (gradient, x) if transposed else (x, gradient)
    windows = windows_of(x.ndim - 2, w.shape[2:], stride, padding, dilation)
    windows = covering(windows, image.shape[2:], places.shape[2:])
    backward = ops.conv if transposed else ops.conv_transpose
    return (
        backward(gradient, w, groups=groups, **windows.attributes),
        _filter_gradient(image, places, windows, groups),
        ops.sum(gradient.astype(f32), [0, *range(2, x.ndim)]),
    )
