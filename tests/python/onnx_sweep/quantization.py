"""Samples of the ops that quantise, and of the products of codes."""

import numpy as np
from onnx import TensorProto, helper

from andon.onnx.known import CODE_TYPES, numpy_type
from onnx_sweep.sample import draws


def _codes(s, shape, dtype):
    low, high = CODE_TYPES[dtype].bounds
    return np.asarray(s.numbers.integers(max(low, -9999), min(high, 9999) + 1, shape)).astype(dtype)


def _scales(s, shape, dtype="f4"):
    """Powers of two make ties, which must round to even."""
    powers = 2.0 ** s.numbers.integers(-6, 1, shape)
    return np.asarray(powers * s.pick(1, s.numbers.uniform(1, 2, shape)), dtype)


def _code_type(s, index):
    allowed = s.schema.inputs[index].types
    return s.pick(*(dtype for dtype in CODE_TYPES if f"tensor({dtype.name})" in allowed))


def _parameter_shape(s, shape):
    """For the tensor, along an axis, or by blocks."""
    form = s.pick("tensor", "axis", "blocks") if shape and s.version >= 13 else "tensor"
    if form == "tensor":
        return []
    axis = s.axis(len(shape))
    s.set(axis=axis)
    if form == "axis" or s.version < 21:
        s.broadcasts = True  # One scale in a vector is for the whole tensor.
        return [shape[axis]]
    block = s.between(2, 4)
    s.set(block_size=block)
    groups = list(shape)
    groups[axis] = -(-shape[axis] // block)
    return groups


@draws("QuantizeLinear")
def _quantize(s):
    shape, codes = s.shape(least=1), _code_type(s, 2)
    dtype = np.dtype(s.pick("f4", "f2") if s.version >= 19 else "f4")
    s.data(shape, dtype)
    parameters = _parameter_shape(s, shape)
    s.add(_scales(s, parameters, dtype))
    s.vary(saturate=[0, 1], precision=[TensorProto.FLOAT, TensorProto.FLOAT16])
    s.vary(output_dtype=[helper.np_dtype_to_tensor_dtype(codes)])
    s.add(s.pick(None, *[_codes(s, parameters, codes)] * 3))


@draws("DequantizeLinear")
def _dequantize(s):
    shape, codes = s.shape(least=1), _code_type(s, 0)
    s.add(_codes(s, shape, codes))
    parameters = _parameter_shape(s, shape)
    to = s.pick(TensorProto.FLOAT, TensorProto.FLOAT16) if s.version >= 19 else TensorProto.FLOAT
    s.add(_scales(s, parameters, numpy_type(to)))
    s.vary(output_dtype=[to, TensorProto.FLOAT])
    if codes != np.int32:  # Those have no zero point.
        s.add(s.pick(None, *[_codes(s, parameters, codes)] * 3))


@draws("DynamicQuantizeLinear")
def _dynamic_quantize(s):
    x = s.values(s.shape(), np.dtype("f4"))
    s.add(np.asarray(s.pick(x, x, abs(x), -abs(x), 0 * x)))
    s.output_count = 3


@draws("MatMulInteger QLinearMatMul")
def _integer_product(s):
    batch, (rows, columns) = s.shape(0, 2, least=1), s.shape(2, 2, least=1)
    depth = s.pick(1, 3, 7, 300, 1100)
    left, right = (np.dtype(s.pick("i1", "u1")) for _ in range(2))
    a = _codes(s, s.pick([depth], *[[*batch, rows, depth]] * 4), left)
    b = _codes(
        s, s.pick([depth], [depth, columns], [*s.broadcastable(batch), depth, columns]), right
    )
    per_column = s.pick([], [1], [columns] if b.ndim == 2 else [])
    if s.op == "MatMulInteger":
        per_row = s.pick([], [1], [*batch, rows, 1] if a.ndim > 1 else [])
        s.add(a)
        s.add(b)
        s.add(s.pick(None, *[_codes(s, per_row, left)] * 3))
        s.add(s.pick(None, *[_codes(s, per_column, right)] * 3))
        return
    for codes, shape in ((a, []), (b, per_column)):
        s.add(codes)
        s.add(_scales(s, shape))
        s.add(_codes(s, shape, codes.dtype))
    s.add(_scales(s, []) * np.float32(depth))
    s.add(_codes(s, [], left))


@draws("com.microsoft.MatMulNBits")
def _matmul_n_bits(s):
    bits, block, columns = s.pick(2, 4, 4, 8), s.pick(16, 32, 128), s.between(1, 20)
    depth = s.pick(block, 3 * block, s.between(1, 200))
    groups = -(-depth // block)
    s.set(K=depth, N=columns, bits=bits, block_size=block)
    s.vary(accuracy_level=[0, 1])
    dtype = s.data([*s.shape(1, 2, least=1), depth], s.pick("f4", "f4", "f2"))
    byte = np.dtype(np.uint8)
    s.constant(_codes(s, [columns, groups, block * bits // 8], byte), byte)
    s.constant(_scales(s, s.pick([columns, groups], [columns * groups])), dtype)
    form = s.pick("none", "packed", "real" if bits == 4 else "packed")
    if form == "real":
        s.constant(s.numbers.uniform(-2, 2**bits + 1, [columns, groups]), dtype)
    else:
        packed = _codes(s, [columns, -(-groups * bits // 8)], byte)
        s.constant(packed if form == "packed" else None, byte)
    s.add(None)
    s.add(s.pick(None, s.values([columns], dtype)))
