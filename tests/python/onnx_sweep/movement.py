"""Samples of the ops that make tensors or move their elements."""

import math

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from onnx_sweep.sample import draws


def _any(s, low=0, high=4, least=0):
    shape = s.shape(low, high, least)
    s.data(shape, large=True)
    return shape


@draws("Shape Size")
def _shape(s):
    _any(s)
    s.vary(start=[s.between(-6, 6)], end=[s.between(-6, 6)])


@draws("Constant ConstantOfShape")
def _constant(s):
    dtype = np.dtype(s.pick("f4", "f2", *(("i4", "i8", "?") if s.version >= 9 else ())))
    shape = s.shape() if s.op == "Constant" else [1]
    value = numpy_helper.from_array(s.values(shape, dtype, large=True))
    if s.op == "ConstantOfShape":
        s.constant(s.shape())
        s.vary(value=[value] * 3)
        return
    plain = {
        "value_int": 2**53 + 1,
        "value_ints": [0, 2],
        "value_float": 0.0,
        "value_floats": [0.1],
    }
    s.set(**dict([s.pick(("value", value), *(plain.items() if s.version >= 12 else ()))]))


@draws("If")
def _if(s):
    def branch(name):
        value = numpy_helper.from_array(s.values([2], np.dtype("f4")))
        node = helper.make_node("Constant", [], [name], value=value)
        output = helper.make_tensor_value_info(name, TensorProto.FLOAT, [2])
        return helper.make_graph([node], name, [], [output])

    s.constant(s.flip(), bool)
    s.set(then_branch=branch("then"), else_branch=branch("else"))


@draws("Reshape")
def _reshape(s):
    shape = _any(s)
    kept = s.between(0, len(shape))
    rest = s.pick([math.prod(shape[kept:])], [*reversed(shape[kept:]), 1], [-1])
    s.vary(allowzero=[0, 1])
    copies = not s.attributes.get("allowzero")
    s.constant([s.pick(size, 0) if copies else size for size in shape[:kept]] + rest)


@draws("Flatten")
def _flatten(s):
    rank = len(_any(s, 1))
    s.vary(axis=[rank, s.axis(rank), s.axis(rank)])


@draws("Squeeze")
def _squeeze(s):
    shape = s.shape(1)
    axes = s.axes(len(shape), 1)
    for axis in axes:
        shape[axis] = 1
    s.data(shape)
    s.integers("axes", s.pick(None, axes, axes))


@draws("Unsqueeze")
def _unsqueeze(s):
    count = s.between(1, 2)
    rank = len(_any(s, high=3)) + count
    s.integers("axes", [s.spelling(axis, rank) for axis in s.random.sample(range(rank), count)])


@draws("Transpose")
def _transpose(s):
    rank = len(_any(s, 1))
    s.vary(perm=[s.random.sample(range(rank), rank)] * 2)


@draws("Concat")
def _concat(s):
    shape, dtype = s.shape(1), s.dtype()
    s.set(axis=s.axis(len(shape)))
    for _ in range(s.between(1, 3)):
        shape[s.attributes["axis"]] = s.size()
        s.data(shape, dtype, large=True)


@draws("Expand")
def _expand(s):
    shape = s.shape()
    s.data(s.broadcastable(shape), large=True)
    s.constant(s.broadcastable(shape))


@draws("Tile")
def _tile(s):
    s.constant([s.between(0, 3) for _ in _any(s, 1, 3)])


@draws("Range")
def _range(s):
    dtype = s.dtype()
    step = s.pick(1, 2, -1, -3, *((0.25, -1.5) if dtype.kind == "f" else ()))
    start = s.between(-5, 5) + (s.pick(0, 1700000001) if dtype.kind == "i" else s.pick(0, 0.5))
    for number in (start, start + s.pick(-100, -7, 0, 1, 8, 100), step):
        s.constant(number, dtype)
    s.vary(stash_type=[TensorProto.FLOAT])


@draws("DepthToSpace SpaceToDepth")
def _blocks(s):
    (n, c, h, w), b = s.shape(4, 4), s.between(1, 3)
    s.data([n, c * b * b, h, w] if s.op == "DepthToSpace" else [n, c, h * b, w * b])
    s.set(blocksize=b)
    s.vary(mode=["DCR", "CRD"])


@draws("Slice")
def _slice(s):
    rank = len(_any(s, 1, 3))
    axes = s.pick(None, s.axes(rank, 1), s.axes(rank, 1))
    steps = [s.pick(1, 2, -1, -1, -3) if s.version >= 10 else 1 for _ in axes or range(rank)]

    def bound():
        return s.between(-8, 8) if s.between(0, 3) else s.pick(2**63 - 1, -(2**63), -(2**31), 99)

    s.integers("starts", [bound() for _ in steps])
    # ONNX Runtime departs from the standard for a backward slice that ends at the largest integer.
    s.integers("ends", [bound() if step > 0 else min(bound(), 99) for step in steps])
    s.integers("axes", axes)
    if set(steps) != {1}:
        s.constant(steps)


@draws("Split")
def _split(s):
    shape, s.output_count = s.shape(1), s.between(1, 3)
    s.vary(axis=[s.axis(len(shape))] * 3)
    explicit = s.flip()
    parts = [s.size() for _ in range(s.output_count)] if explicit else [s.size()] * s.output_count
    short = not explicit and s.version >= 18 and parts[0] > 1 and s.flip()
    shape[s.attributes.get("axis", 0)] = sum(parts) - short
    s.data(shape, large=True)
    s.integers("split", parts if explicit else None)
    s.set(num_outputs=None if explicit else s.output_count)


def _indices(s, length, shape):
    return s.numbers.integers(-length if s.opset >= 11 else 0, length, shape)


@draws("Gather GatherElements")
def _gather(s):
    shape = s.shape(1, 3)
    s.vary(axis=[s.axis(len(shape))] * 3)
    axis = s.attributes.get("axis", 0)
    shape[axis] = s.between(1, 5)
    s.data(shape, large=True)
    picks = s.shape(0, 2)
    if s.op == "GatherElements":
        picks = [s.pick(size, s.between(0, size)) for size in shape]
        picks[axis] = s.size()
    s.add(_indices(s, shape[axis], picks).astype(s.dtype(1)))


@draws("GatherND")
def _gather_nd(s):
    shape = _any(s, 1, least=1)
    s.vary(batch_dims=[s.between(0, len(shape) - 1)])
    first = s.attributes.get("batch_dims", 0)
    picks = shape[:first] + s.shape(0, 2)
    columns = [_indices(s, size, picks) for size in shape[first : s.between(first + 1, len(shape))]]
    s.constant(np.stack(columns, -1), s.dtype(1))


@draws("Pad")
def _pad(s):
    s.vary(
        mode=["constant", "edge", "reflect", *(["wrap"] if s.version >= 19 else [])], value=[1.5]
    )
    mode = s.attributes.get("mode", "constant")
    shape = _any(s, 1, 3, least=int(mode != "constant"))
    axes = s.axes(len(shape), 1) if s.version >= 18 and s.flip() else None
    lengths = [shape[axis] for axis in axes or range(len(shape))]
    pads = [s.between(-1 if length > 2 else 0, 3) for length in lengths * 2]
    if mode == "wrap":  # ONNX Runtime 1.24 reads out of bounds if it has to wrap twice.
        pads = [min(abs(pad), length) for pad, length in zip(pads, lengths * 2, strict=True)]
    s.integers("pads", pads)
    if s.version >= 11:
        s.add(s.pick(None, s.values([], s.inputs[0].array.dtype, large=True)))
        s.constant(axes)


@draws("Trilu")
def _trilu(s):
    _any(s, 2)
    s.add(s.pick(None, np.int64(s.between(-6, 6))))
    s.vary(upper=[0, 1])


@draws("EyeLike")
def _eye_like(s):
    _any(s, 2, 2)
    s.vary(k=[s.between(-4, 4)], dtype=[TensorProto.FLOAT, TensorProto.INT64])


@draws("OneHot")
def _one_hot(s):
    shape, depth = s.shape(1, 3), s.between(1, 5)
    types = s.pick("i8", "i8", "i4", "f4"), s.pick("i8", "i8", "f4")
    # ONNX Runtime lacks the other types, and onnx 1.21's evaluator wraps an index out of range.
    s.add(_indices(s, depth + 2 * (types == ("i8", "i8")), shape).astype(types[0]))
    s.constant(s.pick(depth, [depth]), types[1])
    s.data([2], s.pick("i8", "f4"), large=True)
    s.vary(axis=[s.axis(len(shape) + 1)] * 3)


@draws("CenterCropPad")
def _center_crop_pad(s):
    rank = len(_any(s, 1, 3))
    s.vary(axes=[s.axes(rank, 1)])
    s.constant([s.between(1, 8) for _ in s.attributes.get("axes", range(rank))])


@draws("BlackmanWindow HammingWindow HannWindow")
def _window(s):
    s.constant(s.between(2, 9), s.dtype())
    s.vary(periodic=[0, 1], output_datatype=[TensorProto.FLOAT], alpha=[0.6], beta=[0.4])


@draws("AffineGrid")
def _affine_grid(s):
    batch, rank = s.between(1, 2), s.between(2, 3)
    s.data([batch, rank, rank + 1], np.float32)
    s.constant([batch, 2, *s.shape(rank, rank, least=1)])
    s.vary(align_corners=[0, 1])


def _distinct(s, length, count):
    """ONNX leaves the result of equal indices open, unless they are added."""
    picks = s.numbers.permutation(length)[:count]
    return picks - length * s.numbers.integers(0, 1 + (s.opset >= 11), count)


@draws("Scatter ScatterElements")
def _scatter_elements(s):
    shape = s.shape(1, 3, least=1)
    dtype = s.data(shape, s.dtype(0, "fi"))
    s.vary(axis=[s.axis(len(shape))] * 3, reduction=["none", *["add"] * (dtype != np.float16)])
    axis = s.attributes.get("axis", 0)
    picks = [s.pick(size, s.between(1, size)) for size in shape]
    indices = _indices(s, shape[axis], picks)
    if s.attributes.get("reduction") != "add":
        indices = np.apply_along_axis(
            lambda row: _distinct(s, shape[axis], len(row)), axis, indices
        )
    s.add(indices.astype(s.dtype(1)))
    s.data(picks, dtype)


@draws("ScatterND")
def _scatter_nd(s):
    shape = s.shape(1, 3, least=1)
    dtype = s.data(shape, s.dtype(0, "fi"))
    s.vary(reduction=["none", *["add"] * (dtype != np.float16)])
    depth = s.between(1, len(shape))
    flat = s.numbers.permutation(int(np.prod(shape[:depth])))[: s.between(1, 4)]
    if s.attributes.get("reduction") == "add":
        flat = s.numbers.choice(flat, 5)
    s.constant(np.stack(np.unravel_index(flat, shape[:depth]), -1))
    s.data([len(flat), *shape[depth:]], dtype)


@draws("TopK")
def _top_k(s):
    shape = s.shape(1, 3, least=1)
    s.data(shape)
    s.vary(axis=[s.axis(len(shape))] * 3, largest=[0, 1], sorted=[1])
    count = s.between(1, shape[s.attributes.get("axis", -1)])
    if s.version < 10:
        s.set(k=count)
    else:
        s.constant([count])
    s.output_count = 2
