"""Between real numbers and integer codes: value = scale * (code - zero point)."""

from typing import Any

import numpy as np
import onnx

import andon
from andon import DType, Value
from andon.dtypes import is_float
from andon.errors import InputError
from andon.onnx.errors import RefusalError
from andon.onnx.known import (
    CODE_TYPES,
    CodeType,
    Entry,
    Known,
    andon_type,
    numpy_type,
    type_of,
    typed,
)
from andon.onnx.node import Node, Results, define
from andon.onnx.quantized import Dequantized
from andon.sizes import ceil_div


def code_type(node: Node, dtype: np.dtype[Any]) -> CodeType:
    if dtype not in CODE_TYPES:
        raise RefusalError(f"{node.op} with codes of {andon_type(dtype).name}")
    return CODE_TYPES[dtype]


def to_codes(steps: Value, zero_point: Value | None, codes: CodeType) -> Value:
    """Rounds f32 `steps`, halves to even, adds the zero point, and saturates."""
    shifted = andon.round(steps)
    if zero_point is not None:
        shifted = shifted + zero_point.astype(andon.f32)
    # A cast saturates by itself, but only to the range of the holder.
    if codes.bits not in (8, 32):
        shifted = andon.clip(shifted, *codes.bounds)
    return shifted.astype(codes.holder)


def _granularity(node: Node) -> tuple[int | None, int]:
    """The axis along which the scales vary, if any, and the size of their blocks, or 0."""
    shape, scales = node.shape(0), node.shape(1)
    axis, block = node.get("axis", 1), node.get("block_size", 0)
    if block < 0:
        raise InputError(f"block_size is {block}, and must not be negative")
    if scales in ([], [1]):
        axis, block, expected = None, 0, scales
    elif block == 0:
        axis = node.axis(axis)
        expected = [shape[axis]]
    else:
        axis = node.axis(axis)
        expected = [*shape[:axis], ceil_div(shape[axis], block), *shape[axis + 1 :]]
    for index in filter(node.has, (1, 2)):
        given = node.shape(index)
        if axis is None and given in ([], [1]):
            continue
        # Sizes with names are compared when the model runs.
        if len(given) != len(expected) or any(
            isinstance(a - b, int) and a != b for a, b in zip(given, expected, strict=True)
        ):
            what = "scales" if index == 1 else "zero points"
            raise InputError(f"the {what} have the shape {given}, and must have {expected}")
    return axis, block


def _spread(node: Node, parameter: Value) -> Value:
    """Scales or zero points, in a shape that broadcasts to the first input's."""
    shape, (axis, block) = node.shape(), _granularity(node)
    if axis is None:
        return parameter.reshape(())
    before, length, after = shape[:axis], shape[axis], shape[axis + 1 :]
    if block == 0:
        return parameter.reshape(length, *[1] * len(after))
    block = min(block, max(length, 1)) if isinstance(length, int) else block
    groups = ceil_div(length, block)
    repeated = andon.broadcast_to(
        parameter.reshape(*before, groups, 1, *after), (*before, groups, block, *after)
    )
    return andon.narrow(repeated.reshape(*before, groups * block, *after), axis, 0, length)


def _rounded(x: Value, dtype: DType) -> Value:
    """The f32 nearest to `x` that `dtype` holds."""
    return andon.cast(x, dtype).astype(andon.f32)


@define("QuantizeLinear")
def _quantize(node: Node) -> Value:
    node.ignore("saturate")  # It applies only to 8-bit floats.
    declared = node.get("output_dtype", 0)
    dtype = (
        type_of(node.entry(2)) if node.has(2) else numpy_type(declared or onnx.TensorProto.UINT8)
    )
    if declared and numpy_type(declared) != dtype:
        raise InputError(f"output_dtype is {numpy_type(declared)}, and the zero point is {dtype}")
    codes = code_type(node, dtype)
    precision = (
        andon_type(numpy_type(node["precision"])) if node.get("precision") else node.dtype(1)
    )
    precision = precision if is_float(precision) else andon.f32
    x, scale = (_rounded(node.tensor(index), precision) for index in (0, 1))
    steps = _rounded(x / _spread(node, scale), precision)
    zero_point = _spread(node, node.codes(2)) if node.has(2) else None
    return typed(to_codes(steps, zero_point, codes), dtype)


@define("DequantizeLinear")
def _dequantize(node: Node) -> Entry:
    x, scale, zero_point = node.entry(0), node.entry(1), node.entry(2) if node.has(2) else None
    bits = code_type(node, type_of(x)).bits
    if zero_point is not None and type_of(zero_point) != type_of(x):
        raise InputError(f"the codes are {type_of(x)}, and the zero point is {type_of(zero_point)}")
    dtype = numpy_type(node["output_dtype"]) if node.get("output_dtype") else type_of(scale)
    axis, block = _granularity(node)
    andon_type(type_of(scale))  # This refuses scales that are 8-bit floats.
    result_type = andon_type(dtype)

    def computed() -> Value:
        steps = node.codes().astype(andon.i32)
        if node.has(2):
            steps = steps - _spread(node, node.codes(2)).astype(andon.i32)
        return (steps.astype(andon.f32) * _spread(node, node.wide(1))).astype(result_type)

    if (
        is_initialiser(x)
        and bits <= 8
        and isinstance(x, Known)
        and isinstance(scale, Known)
        and isinstance(zero_point, Known | None)
        and not isinstance(scale, Dequantized)
        and not scale.symbolic
    ):
        return Dequantized(node.weights, (x, scale, zero_point), dtype, axis, block, computed)
    return computed()


def is_initialiser(entry: Entry) -> bool:
    """Whether it is a weight with more than one element."""
    return isinstance(entry, Known) and bool(entry.name) and entry.array.size > 1


@define("DynamicQuantizeLinear")
def _dynamic_quantize(node: Node) -> Results:
    x, codes = node.wide(), CODE_TYPES[np.dtype(np.uint8)]
    high = andon.maximum(node.graph.apply("max_or_lowest", x), 0).reshape(())
    low = andon.minimum(node.graph.apply("min_or_highest", x), 0).reshape(())
    scale = andon.where(high == low, 1, (high - low) / 255)
    zero_point = to_codes(-low / scale, None, codes)
    return to_codes(x / scale, zero_point, codes), scale, zero_point
