"""Products of integer codes.

They run as f32 products of whole numbers, which are exact while no partial sum passes 2^24. So a
long sum is cut into pieces, which are added as integers.
"""

import functools
import operator

import numpy as np

import andon
from andon import Value
from andon.dtypes import is_byte
from andon.errors import InputError
from andon.onnx.errors import RefusalError
from andon.onnx.known import Array, Known, type_of
from andon.onnx.model_file import unpacked
from andon.onnx.node import Node, define
from andon.onnx.ops.indexing import padded
from andon.onnx.ops.quantization import code_type, is_initialiser, to_codes
from andon.onnx.quantized import from_codes
from andon.sizes import Dim, ceil_div

_EXACT = 2**24
_LARGEST_I8 = 128  # In magnitude, as is the next.
_LARGEST_DIFFERENCE = 255  # Of a byte and a zero point.
_ALIGNMENT = 32  # A piece of a weight is a multiple of this, so that kernels take whole vectors.


def _by_row(parameter: Value) -> Value:
    """A vector of scales or zero points has one for each row of the left operand."""
    return parameter[:, None] if parameter.ndim == 1 else parameter


def _in_pieces(x: Value, count: Dim, size: Dim) -> Value:
    """Cuts the last axis into `count` pieces, and fills the last of them with zeros."""
    spare = count * size - x.shape[-1]
    x = padded(x, x.ndim - 1, 0, spare, x.graph.scalar(0, x.dtype))
    return x.reshape(*x.shape[:-1], count, size)


def _product_of_tensors(a: Value, b: Value) -> Value:
    """a @ b as i32, for f32 matrices of whole numbers that are at most 255 in magnitude."""
    depth, longest = a.shape[-1], _EXACT // _LARGEST_DIFFERENCE**2
    if isinstance(depth, int) and depth <= longest:
        return (a @ b).astype(andon.i32)
    andon.broadcast_to(b, (*b.shape[:-2], depth, b.shape[-1]))  # This compares the inner sizes.
    count = ceil_div(depth, longest)
    size = ceil_div(depth, count) if isinstance(depth, int) else longest

    def batch_of_pieces(x: Value) -> Value:
        return andon.transpose(
            _in_pieces(x, count, size), [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2, x.ndim]
        )

    return andon.sum((batch_of_pieces(a) @ batch_of_pieces(b.mT).mT).astype(andon.i32), -3)


def _exact_pieces(steps: Array) -> list[slice]:
    """The fewest equal pieces of the last axis whose product with any i8 row is exact in f32."""
    depth = steps.shape[-1]
    starts = np.arange(0, depth, _ALIGNMENT)
    runs = np.add.reduceat(np.abs(steps), starts, -1, np.int32)
    count = ceil_div(_LARGEST_I8 * int(runs.sum(-1).max()), _EXACT) or 1
    while True:
        size = ceil_div(len(starts), count)
        sums = np.add.reduceat(runs, np.arange(0, len(starts), size), -1, np.int64)
        if _LARGEST_I8 * sums.max() <= _EXACT:
            size *= _ALIGNMENT
            return [slice(start, min(start + size, depth)) for start in range(0, depth, size)]
        count += 1


def _product_with_weight(
    node: Node, a: Value, a_zero: Value | None, b: Known, b_zero: Known | None
) -> Value:
    """(a - a_zero) @ (b - b_zero), where the kernel multiplies i8 by a quantised weight."""
    codes = b.array[None] if b.array.ndim == 1 else b.array.swapaxes(-1, -2)
    zeros = np.zeros((), b.dtype) if b_zero is None else b_zero.array
    zeros = zeros.reshape(-1, 1) if zeros.ndim < 2 else zeros.swapaxes(-1, -2)
    if zeros.shape[-1] != 1:
        raise InputError("the right operand must have at most one zero point for each column")
    zeros = np.broadcast_to(zeros, (*codes.shape[:-1], 1))
    steps = codes.astype(np.int16) - zeros
    a = andon.broadcast_to(a, (*a.shape[:-1], codes.shape[-1]))
    offset = 128 if a.dtype == andon.u8 else 0
    signed = (a - offset if offset else a).astype(andon.i8)

    def product(piece: slice) -> Value:
        weight = node.weights.derived(
            (b, b_zero, piece.start),
            f"{b.name}.quantized" + (f".{piece.start}" if piece.start else ""),
            lambda: from_codes(codes[..., piece], np.ones(1), zeros, 8),
        )
        return (signed[..., piece].astype(andon.f32) @ weight.mT).astype(andon.i32)

    total = functools.reduce(operator.add, map(product, _exact_pieces(steps)))
    if a_zero is None and not offset:
        return total
    # a - a_zero = signed + (offset - a_zero), and the second term is the same along a row.
    column_sums = node.weights.derived(
        (b, b_zero, "sums"), f"{b.name}.sums", lambda: steps.sum(-1, np.int32)[..., None, :]
    )
    return total + column_sums * (offset if a_zero is None else offset - a_zero.astype(andon.i32))


def _integer_product(node: Node, a_at: int, a_zero_at: int, b_at: int, b_zero_at: int) -> Value:
    """The i32 product of the inputs at these positions. A vector counts as a matrix."""
    for codes_at, zero_at in ((a_at, a_zero_at), (b_at, b_zero_at)):
        dtype = node.dtype(codes_at)
        if not is_byte(dtype) or not node.shape(codes_at):
            raise InputError(f"input {codes_at} must be a vector or matrices of int8 or uint8")
        if node.has(zero_at) and node.dtype(zero_at) != dtype:
            raise InputError(f"input {zero_at}, a zero point, must have the type of its codes")
    depths = node.shape(a_at)[-1], node.shape(b_at)[-2:][0]
    if isinstance(depths[0] - depths[1], int) and depths[0] != depths[1]:
        raise InputError(f"inner sizes differ: {node.shape(a_at)} by {node.shape(b_at)}")
    a = node.tensor(a_at)
    a = a[None] if a.ndim == 1 else a
    a_zero = _by_row(node.tensor(a_zero_at)) if node.has(a_zero_at) else None
    if a_zero is not None and a_zero.shape[-1:] not in ((), (1,)):
        a_zero = a_zero.reshape(*a_zero.shape[:-1], 1)  # This fails unless there is one a row.
    b, b_zero = node.entry(b_at), node.entry(b_zero_at) if node.has(b_zero_at) else None
    if isinstance(b, Known) and is_initialiser(b) and isinstance(b_zero, Known | None):
        return _product_with_weight(node, a, a_zero, b, b_zero)

    left, right = a.astype(andon.f32), node.tensor(b_at).astype(andon.f32)
    right = right[:, None] if right.ndim == 1 else right
    if a_zero is not None:
        left = left - a_zero.astype(andon.f32)
    if b_zero is not None:
        right = right - node.tensor(b_zero_at).astype(andon.f32)
    return _product_of_tensors(left, right)


def _without_vector_axes(node: Node, y: Value, a_at: int, b_at: int) -> Value:
    *batch, rows, columns = y.shape
    has_rows, has_columns = (len(node.shape(index)) > 1 for index in (a_at, b_at))
    return y.reshape((*batch, *[rows] * has_rows, *[columns] * has_columns))


@define("MatMulInteger")
def _matmul_integer(node: Node) -> Value:
    return _without_vector_axes(node, _integer_product(node, 0, 2, 1, 3), 0, 1)


@define("QLinearMatMul")
def _qlinear_matmul(node: Node) -> Value:
    factor = _by_row(node.wide(1)) * node.wide(4) / node.wide(6).reshape(())
    steps = _integer_product(node, 0, 2, 3, 5).astype(andon.f32) * factor
    y = to_codes(steps, node.tensor(7).reshape(()), code_type(node, type_of(node.entry(7))))
    return _without_vector_axes(node, y, 0, 3)


def _table(node: Node, index: int, what: str, rows: int, columns: int) -> Array:
    array = node.array(index)
    if array.size != rows * columns:
        raise InputError(f"there are {array.size} {what}, and there must be {rows} x {columns}")
    return array.reshape(rows, columns)


@define("com.microsoft.MatMulNBits")
def _matmul_n_bits(node: Node) -> Value:
    node.ignore("accuracy_level")  # It only allows less accuracy, as the option `precision` does.
    depth, columns, block, bits = node["K"], node["N"], node["block_size"], node.get("bits", 4)
    if bits not in (2, 4, 8):
        raise RefusalError(f"{node.op} of {bits} bits")
    if min(depth, columns) < 1 or block < 16 or block & (block - 1):
        raise InputError("K and N must be positive, and block_size a power of two from 16")
    if node.dtype(1) != andon.u8:
        raise InputError(f"the codes are {node.dtype(1).name}, and must be u8")
    groups = ceil_div(depth, block)
    packed = _table(node, 1, "bytes of codes", columns, groups * block * bits // 8)
    scales = _table(node, 2, "scales", columns, groups)
    zeros, rest = np.full(1, 2 ** (bits - 1), np.uint8), None
    if node.has(3) and node.dtype(3) == andon.u8:
        zeros = _table(node, 3, "bytes of zero points", columns, ceil_div(groups * bits, 8))
        zeros = unpacked(zeros, bits)[:, :groups]
    elif node.has(3):
        real = _table(node, 3, "zero points", columns, groups).astype(np.float32)
        zeros = np.clip(np.rint(np.nan_to_num(real)), 0, 2**bits - 1).astype(np.uint8)
        rest = (real - zeros) * scales.astype(np.float32)

    b = node.entry(1)
    name = b.name if isinstance(b, Known) and b.name else "codes"
    key = (*(node.entry(index) for index in filter(node.has, (1, 2, 3))), depth, block, bits)
    weight = node.weights.derived(
        key,
        f"{name}.quantized",
        lambda: from_codes(unpacked(packed, bits)[:, :depth], scales, zeros, bits, block),
    )
    a = node.tensor(0)
    y = andon.matmul(a, weight.astype(a.dtype).mT, dtype=andon.f32)
    if rest is not None and rest.any():
        # A weight holds only whole zero points. What is left multiplies each block's sum.
        offsets = node.weights.derived((*key, "rest"), f"{name}.offsets", lambda: rest)
        y = y - andon.sum(_in_pieces(node.wide(), groups, block), -1) @ offsets.mT
    return (y + node.wide(5) if node.has(5) else y).astype(a.dtype)
