"""Convolution and pooling."""

import math
from collections.abc import Sequence

import andon
from andon import Value
from andon.dtypes import is_byte
from andon.errors import InputError
from andon.onnx.known import type_of
from andon.onnx.node import Node, Results, define
from andon.onnx.ops.quantization import code_type, to_codes
from andon.pooling import Windows
from andon.sizes import Dim, ceil_div, greatest, product

# An f32 sum of this many products of two differences of bytes is exact.
_EXACT_TERMS = 2**24 // 255**2


def _auto_pad(node: Node) -> str:
    return str(node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))


def _given_windows(node: Node, kernel: Sequence[int]) -> Windows:
    """As the attributes have them, but for the padding that `auto_pad` asks for."""
    rank, pads = len(kernel), node.get("pads")
    if pads is None or _auto_pad(node) != "NOTSET":
        pads = [0] * 2 * rank
    strides, dilations = node.get("strides", [1] * rank), node.get("dilations", [1] * rank)
    if {len(strides), len(dilations), len(node.shape()) - 2} != {rank} or len(pads) != 2 * rank:
        raise InputError(f"the kernel {list(kernel)} doesn't fit the input or the attributes")
    if min(pads) < 0 or min(*kernel, *strides, *dilations) < 1:
        raise InputError("a pad is negative, or a kernel size, stride or dilation is below 1")
    return Windows(kernel, strides, dilations, pads[:rank], pads[rank:])


def _with_total_padding(node: Node, windows: Windows, totals: Sequence[Dim]) -> Windows:
    halves, rests = [total // 2 for total in totals], [total - total // 2 for total in totals]
    before, after = (halves, rests) if _auto_pad(node) == "SAME_UPPER" else (rests, halves)
    return Windows(windows.kernel, windows.stride, windows.dilation, before, after)


def _windows(node: Node, kernel: Sequence[int]) -> Windows:
    windows, lengths = _given_windows(node, kernel), node.shape()[2:]
    if not _auto_pad(node).startswith("SAME"):
        return windows
    counts = [ceil_div(*pair) for pair in zip(lengths, windows.stride, strict=True)]
    each = zip(windows.reaches(counts), lengths, strict=True)
    return _with_total_padding(node, windows, [greatest(reach - size, 0) for reach, size in each])


def _filters(node: Node, weight: Value) -> tuple[Value, list[int]]:
    """The weight and its kernel's size, which is dynamic unless `kernel_shape` gives it."""
    kernel = list(weight.shape[2:])
    if declared := node.get("kernel_shape"):
        if len(declared) != len(kernel) or any(
            isinstance(size, int) and size != given
            for size, given in zip(kernel, declared, strict=True)
        ):
            raise InputError(f"kernel_shape is {declared}, and the weight's is {kernel}")
        kernel = declared
    fixed = [node.fixed(size) for size in kernel]
    return andon.broadcast_to(weight, (*weight.shape[:2], *fixed)), fixed


@define("Conv")
def _conv(node: Node) -> Value:
    # A quantised weight is stored in the order of the sum, which has the channels innermost.
    weight, kernel = _filters(node, node.rows(1, *range(2, len(node.shape(1))), 1))
    bias = node.tensor(2) if node.has(2) else None
    attributes = _windows(node, kernel).attributes
    return andon.conv(node.tensor(), weight, bias, groups=node["group"], **attributes)


@define("ConvTranspose")
def _conv_transpose(node: Node) -> Value:
    weight, kernel = _filters(node, node.tensor(1))
    windows, lengths = _given_windows(node, kernel), node.shape()[2:]
    extra = node.get("output_padding", [0] * len(kernel))
    wanted = node.get("output_shape", [])[-len(kernel) :]
    if not wanted and _auto_pad(node).startswith("SAME"):
        wanted = [length * stride for length, stride in zip(lengths, windows.stride, strict=True)]
    if wanted:
        each = zip(windows.reaches(lengths), extra, wanted, strict=True)
        windows = _with_total_padding(node, windows, [full + more - n for full, more, n in each])
    bias = node.tensor(2) if node.has(2) else None
    return andon.conv_transpose(
        node.tensor(),
        weight,
        bias,
        groups=node["group"],
        output_padding=extra,
        **windows.attributes,
    )


def _steps(node: Node, codes_at: int, zero_at: int, axis: int) -> Value:
    """Codes less their zero point, which may vary along `axis`, as f32."""
    if not is_byte(node.dtype(codes_at)):
        raise InputError(f"input {codes_at} must be int8 or uint8")
    steps = node.tensor(codes_at).astype(andon.f32)
    if not node.has(zero_at):
        return steps
    if node.dtype(zero_at) != node.dtype(codes_at):
        raise InputError(f"input {zero_at}, a zero point, must have the type of its codes")
    return steps - node.tensor(zero_at).astype(andon.f32).reshape(
        -1, *[1] * (steps.ndim - axis - 1)
    )


def _integer_conv(node: Node, x: Value, w: Value) -> Value:
    """The exact i32 sums. The channels are cut into pieces whose f32 sums are exact, and each piece
    is a group of its own."""
    w, kernel = _filters(node, w)
    attributes, groups = _windows(node, kernel).attributes, node["group"]
    if math.prod(kernel) > _EXACT_TERMS:
        return andon.conv(x.astype(andon.i32), w.astype(andon.i32), groups=groups, **attributes)
    whole = andon.conv(x, w, groups=groups, **attributes)
    (batch, _, *lengths), filters, channels = x.shape, w.shape[0], node.fixed(w.shape[1])
    pieces = node.fixed(ceil_div(channels, _EXACT_TERMS // math.prod(kernel)))
    if pieces <= 1:
        return whole.astype(andon.i32)
    size = ceil_div(channels, pieces)
    spare = [0, 0] * len(kernel) + [0, pieces * size - channels]
    x = andon.pad(x.reshape(batch, groups, channels, *lengths), spare)
    w = andon.pad(w, spare).reshape(groups, filters // groups, pieces, size, *kernel)
    sums = andon.conv(
        x.reshape(batch, groups * pieces * size, *lengths),
        andon.transpose(w, [0, 2, 1, *range(3, w.ndim)]).reshape(pieces * filters, size, *kernel),
        groups=groups * pieces,
        **attributes,
    )
    sums = sums.astype(andon.i32).reshape(batch, groups, pieces, filters // groups, *sums.shape[2:])
    return andon.sum(sums, 2).reshape(whole.shape)


@define("ConvInteger")
def _conv_integer(node: Node) -> Value:
    return _integer_conv(node, _steps(node, 0, 2, 1), _steps(node, 1, 3, 0))


@define("QLinearConv")
def _qlinear_conv(node: Node) -> Value:
    sums = _integer_conv(node, _steps(node, 0, 2, 1), _steps(node, 3, 5, 0))
    by_filter = (-1, *[1] * (sums.ndim - 2))
    if node.has(8):
        sums = sums + node.tensor(8).reshape(by_filter)
    factor = node.wide(1).reshape(()) * node.wide(4).reshape(by_filter) / node.wide(6).reshape(())
    codes = code_type(node, type_of(node.entry(7)))
    return to_codes(sums.astype(andon.f32) * factor, node.tensor(7).reshape(()), codes)


def _rounds_up(node: Node) -> bool:
    return bool(node.get("ceil_mode")) and not _auto_pad(node).startswith("SAME")


@define("MaxPool")
def _max_pool(node: Node) -> Results:
    x, windows = node.tensor(), _windows(node, node["kernel_shape"])
    maxima = andon.max_pool(x, windows.kernel, ceil_mode=_rounds_up(node), **windows.attributes)
    column_major = node.choice("storage_order", 0, 1)
    if node.output_count < 2:
        return maxima
    (batch, channels, *lengths), places = x.shape, windows.argmax(x, maxima)
    if column_major:
        numbers = node.graph.arange(product(lengths)).reshape(lengths[::-1])
        places = andon.take(andon.transpose(numbers, range(len(lengths))[::-1]), places)
    images = node.graph.arange(batch * channels).reshape(batch, channels, *[1] * len(lengths))
    return maxima, places + images * product(lengths)


@define("MaxUnpool")
def _max_unpool(node: Node) -> Value:
    (batch, channels, *counts), windows = node.shape(), _given_windows(node, node["kernel_shape"])
    each = zip(windows.reaches(counts), windows.before, windows.after, strict=True)
    shape = [batch, channels, *(reach - before - after for reach, before, after in each)]
    zeros, count = node.full([product(shape)], 0, node.dtype()), product(node.shape())
    y = andon.scatter(zeros, node.tensor(1).reshape(count), node.tensor().reshape(count), 0)
    if not node.has(2):
        return y.reshape(shape)
    # The indices count in the shape above. A larger one only adds zeros at the end of each axis.
    pairs = zip(reversed(node.sizes(2)), reversed(shape), strict=True)
    return andon.pad(y.reshape(shape), [n for wanted, size in pairs for n in (0, wanted - size)])


@define("AveragePool")
def _average_pool(node: Node) -> Value:
    windows = _windows(node, node["kernel_shape"])
    options = {"ceil_mode": _rounds_up(node), "count_include_pad": node["count_include_pad"] != 0}
    return andon.avg_pool(node.tensor(), windows.kernel, **options, **windows.attributes)


@define("LpPool", "GlobalLpPool")
def _lp_pool(node: Node) -> Value:
    x, p = node.wide(), node["p"]
    if p <= 0:
        raise InputError(f"p is {p}, and must be positive")
    if node.op == "GlobalLpPool":
        sums = andon.sum(abs(x) ** p, list(range(2, x.ndim)), keepdims=True)
    else:
        windows = _windows(node, node["kernel_shape"])
        like = andon.max_pool(x, windows.kernel, ceil_mode=_rounds_up(node), **windows.attributes)
        sums = windows.sums(abs(x) ** p, like.shape[2:])
    return (andon.sqrt(sums) if p == 2 else sums ** (1 / p)).astype(node.dtype())


@define("LRN")
def _local_response_norm(node: Node) -> Value:
    x, size = node.wide(), node["size"]
    if size < 1:
        raise InputError(f"size is {size}, and must be positive")
    squares = andon.pad(x * x, [0, 0] * (x.ndim - 2) + [(size - 1) // 2, size // 2])
    sums = andon.sum(andon.unfold(squares, 1, size), -1)
    return (x / (sums * (node["alpha"] / size) + node["bias"]) ** node["beta"]).astype(node.dtype())
