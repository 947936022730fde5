"""Samples of the elementwise ops and the reductions."""

import numpy as np
from onnx import TensorProto

from onnx_sweep.sample import draws


@draws("""Abs BitwiseNot Ceil Celu Cos Cosh Elu Exp Floor Gelu HardSigmoid HardSwish Identity IsInf
    IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh
    Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu Acos Acosh Asin Asinh Atan Atanh""")
def _unary(s):
    s.data(s.shape(), large=s.op != "Shrink", special=True)
    s.vary(alpha=[0.25, 2.0], beta=[0.125], gamma=[3.0], bias=[1.5, 2.0], lambd=[1.5, 0.0])
    s.vary(approximate=["none", "tanh"], detect_negative=[0, 1], detect_positive=[0, 1])


@draws("Erf")
def _erf(s):
    s.data(s.shape(), s.dtype(kinds="f"), special=True)


@draws("""Add And BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual
    Mod Mul Or Sub Xor""")
def _binary(s):
    shape, dtype = s.shape(), s.dtype()
    for _ in range(2):
        s.data(s.broadcastable(shape), dtype, large=True, special=True)
    if s.op in ("Div", "Mod") and dtype.kind in "iu":
        s.inputs[1].array[s.inputs[1].array == 0] = 3
    s.set(fmod=1 if dtype.kind == "f" and s.version < 28 else s.pick(None, 0, 1))


@draws("Max Mean Min Sum")
def _variadic(s):
    shape, dtype = s.shape(), s.dtype()
    for _ in range(s.between(1, 3)):
        s.data(s.broadcastable(shape) if s.version >= 8 else shape, dtype, large=True)


@draws("Pow")
def _pow(s):
    shape, dtype = s.shape(), s.dtype()
    exponent = s.dtype(1) if s.version >= 12 else dtype
    s.data(s.broadcastable(shape), dtype)
    if dtype.kind == "f":
        s.data(s.broadcastable(shape), exponent)
    else:
        s.add(s.numbers.integers(0, 14, s.broadcastable(shape)).astype(exponent))


@draws("PRelu")
def _prelu(s):
    shape = s.shape()
    s.data(s.broadcastable(shape), s.data(shape, large=True, special=True))


@draws("Where")
def _where(s):
    shape, dtype = s.shape(), s.dtype(1)
    for each in (bool, dtype, dtype):
        s.data(s.broadcastable(shape), each, large=True, special=True)


@draws("Clip")
def _clip(s):
    dtype = s.data(s.shape(), large=True, special=s.version < 11)
    s.vary(min=[-1.0, 0.75], max=[0.5, 2.0])
    for _ in range(2 if s.version >= 11 else 0):
        s.add(s.pick(None, s.values([], dtype, large=True)))


@draws("Cast CastLike")
def _cast(s):
    s.data(s.shape(), large=True)
    s.vary(saturate=[0, 1], round_mode=["up", "down"])
    to = s.pick("FLOAT", "FLOAT16", "INT32", "INT64", "INT8", "UINT8", "BOOL")
    s.set(to=getattr(TensorProto, to))
    unsigned = s.data(s.shape()).kind == "u" if s.op == "CastLike" else to == "UINT8"
    if unsigned and s.inputs[0].array.dtype.kind == "f":  # A negative float's cast is undefined.
        s.inputs[0].array = np.asarray(abs(s.inputs[0].array))


@draws("BitCast")
def _bit_cast(s):
    pairs = [("f4", "INT32"), ("i4", "FLOAT"), ("i1", "UINT8"), ("u1", "INT8"), ("?", "UINT8")]
    dtype, to = s.pick(*pairs)
    s.data(s.shape(), dtype, large=True)
    s.set(to=getattr(TensorProto, to))


@draws("BitShift")
def _bit_shift(s):
    shape = s.shape()
    dtype = s.data(s.broadcastable(shape), large=True)
    s.add(s.numbers.integers(0, 8, s.broadcastable(shape)).astype(dtype))
    s.set(direction=s.pick("LEFT", "RIGHT"))


@draws("Dropout")
def _dropout(s):
    s.data(s.shape())
    s.vary(ratio=[0.25], seed=[1])
    s.output_count = s.between(1, 2) if s.version >= 10 else 1  # The peers disagree on older masks.
    if s.version >= 12:
        s.add(s.pick(None, np.float32(0.25)))
        s.constant(s.pick(None, False), bool)


@draws("""ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare""")
def _reduce(s):
    # In integers, ONNX Runtime truncates each exponential and the reference evaluator refuses.
    dtype = s.dtype(kinds="f" if s.op == "ReduceLogSumExp" else "fiub")
    # The mean and the logarithm of nothing are undefined, at least in integers.
    undefined = s.op == "ReduceMean" or ("Log" in s.op and dtype.kind == "i")
    undefined |= dtype.kind == "b"  # In onnx 1.21, the evaluator's maximum of no bools is true.
    shape = s.shape(least=int(undefined), high=2 if s.op == "ReduceProd" else 4)
    s.data(shape, dtype, large=s.op in ("ReduceMax", "ReduceMin"))
    if s.op == "ReduceLogSum":
        s.inputs[0].array = np.asarray(abs(s.inputs[0].array) + 1)
    axes = s.axes(len(shape))
    if 0 in shape:
        axes = [axis % len(shape) for axis in axes]  # ONNX Runtime 1.24 would skip negative ones.
    s.integers("axes", s.pick(None, axes, axes))
    s.vary(keepdims=[0, 1], noop_with_empty_axes=[0, 1])


@draws("ArgMax ArgMin")
def _arg(s):
    shape = s.shape(1)
    s.vary(axis=[s.axis(len(shape))] * 3, keepdims=[0, 1], select_last_index=[0, 1])
    shape[s.attributes.get("axis", 0)] = s.between(1, 6)
    s.data(shape, large=True)


@draws("Softmax LogSoftmax Hardmax LpNormalization")
def _along_an_axis(s):
    shape = s.shape(2)
    s.data(shape)
    s.vary(axis=[s.axis(len(shape))] * 3, p=[1, 2])
    if s.attributes.get("p") == 1 and s.version >= 22:
        # The only peer is the reference evaluator, which in onnx 1.21 sums without taking `abs`.
        s.inputs[0].array = abs(s.inputs[0].array)


@draws("CumSum")
def _cumsum(s):
    shape = s.shape(1)
    s.data(shape, large=True)
    s.constant(s.axis(len(shape)), s.dtype(1))
    s.vary(exclusive=[0, 1], reverse=[0, 1])
