"""Draws for the transposed and the integer convolutions, unpooling and resampling."""

import math

import numpy as np

from onnx_sweep.sample import draws


def _image(s, rank, least=1):
    return [s.between(1, 2), s.between(1, 3), *(s.between(least, 6) for _ in range(rank))]


@draws("ConvTranspose")
def _conv_transpose(s):
    kernel = [s.between(1, 4) for _ in range(s.pick(1, 2, 2, 3))]
    strides = [s.between(1, 3) for _ in kernel]
    s.vary(auto_pad=["NOTSET", "NOTSET", s.pick("VALID", "SAME_UPPER", "SAME_LOWER")])
    mode = s.attributes.get("auto_pad", "NOTSET")
    if mode.startswith("SAME"):
        strides = [s.between(1, size) for size in kernel]  # Else the padding would be negative.
    s.set(strides=strides, kernel_shape=kernel, group=s.between(1, 2))
    batch, depth, *lengths = _image(s, len(kernel), least=2)
    if mode == "NOTSET" and s.pick(True, False, False, False):
        each = zip(lengths, strides, kernel, strict=True)
        s.set(output_shape=[(n - 1) * step + size - 2 * (size > 2) for n, step, size in each])
    elif mode == "NOTSET":
        s.vary(pads=[[s.between(0, size // 2) for size in kernel * 2]] * 2)
        s.vary(dilations=[[s.between(1, 2) for _ in kernel]])
        s.vary(output_padding=[[s.between(0, step - 1) for step in strides]])
    groups, filters = s.attributes["group"], s.between(1, 3)
    dtype = s.data([batch, groups * depth, *lengths])
    s.data([groups * depth, filters, *kernel], dtype)
    s.add(s.pick(None, s.values([groups * filters], dtype)))


@draws("ConvInteger QLinearConv")
def _integer_conv(s):
    kernel, groups = [s.between(1, 3), s.between(1, 3)], s.between(1, 2)
    s.set(kernel_shape=kernel, group=groups, auto_pad="NOTSET")
    s.vary(strides=[[2, 1]], dilations=[[1, 2]], pads=[[1, 0, 0, 1]])
    depth, filters, byte = s.pick(1, 3, 300), 2 * groups, np.dtype(np.uint8)
    x = s.numbers.integers(0, 256, [s.between(1, 2), groups * depth, 4, 6]).astype(byte)
    w = s.numbers.integers(0, 256, [filters, depth, *kernel]).astype(byte)
    s.add(x)
    if s.op == "ConvInteger":
        s.constant(w, byte)
        s.add(s.pick(None, np.array(3, byte)))
        s.add(s.pick(None, np.array(7, byte)))
        return
    # With powers of two as scales, no peer's order of multiplication changes the rounding.
    s.add(np.float32(2**-4))
    s.add(np.array(120, byte))
    s.constant(w, byte)
    s.add(np.float32(s.pick(2**-6, [2**-6, 2**-7] * groups)))
    s.add(np.full(s.inputs[-1].array.shape, 130, byte))
    s.add(np.float32(4))
    s.add(np.array(100, byte))
    s.add(s.pick(None, s.numbers.integers(-9999, 9999, filters).astype(np.int32)))


@draws("MaxUnpool")
def _max_unpool(s):
    shape = _image(s, 2)
    s.set(kernel_shape=[2, 3], strides=[2, 3], pads=[0, 0, 0, 0])
    s.data(shape)
    count = math.prod(shape)
    s.add(s.numbers.permutation(6 * count)[:count].reshape(shape))


@draws("LRN")
def _local_response_norm(s):
    s.data([s.between(1, 2), s.between(1, 6), 2, 3])
    s.set(size=s.pick(1, 3, 5))
    s.vary(alpha=[0.5], beta=[0.5], bias=[2.0])


@draws("Resize Upsample")
def _resize(s):
    shape, mode = _image(s, 2, least=2), s.pick("nearest", "linear", "cubic")
    is_old = s.op == "Upsample" or s.version < 11
    s.set(mode="linear" if is_old and mode == "cubic" else mode)
    s.data(shape, np.float32)
    factors = [1, 2, 3, 1.5, 2.5] + [0.5, 0.75] * (s.op == "Resize")
    scales = [1.0, 1.0, float(s.pick(*factors)), float(s.pick(*factors))]
    if is_old:
        s.set(scales=scales) if s.version < 9 else s.constant(scales, np.float32)
        return
    transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    transforms += ["tf_crop_and_resize"] * (mode == "linear")
    s.vary(coordinate_transformation_mode=transforms + ["half_pixel_symmetric"] * (s.version >= 19))
    s.vary(nearest_mode=["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
    s.vary(cubic_coeff_a=[-0.5], extrapolation_value=[9.0], axes=[[-2, 3]])
    s.vary(exclude_outside=[int(mode == "cubic")], antialias=[int(mode != "nearest")])
    first = 2 if "axes" in s.attributes else 0
    s.constant([0, 0, 0.25, -0.125][first:] + [1, 1, 0.875, 1][first:], np.float32)
    if s.flip():
        s.constant(scales[first:], np.float32)
        return
    s.constant([] if s.version < 13 else None, np.float32)
    s.constant([*shape[:2], s.pick(2, 4, 8), s.pick(2, 4, 8)][first:])
    s.vary(keep_aspect_ratio_policy=["not_larger", "not_smaller"] if first else ["stretch"])


@draws("GridSample")
def _grid_sample(s):
    modes = (
        ["nearest", "linear", "cubic"] if s.version >= 20 else ["nearest", "bilinear", "bicubic"]
    )
    s.vary(mode=modes, padding_mode=["zeros", "border", "reflection"], align_corners=[0, 1])
    rank = s.pick(2, 3) if s.version >= 20 and s.attributes.get("mode") != "cubic" else 2
    shape = _image(s, rank, least=2)
    s.data(shape, np.float32)
    s.add(s.numbers.uniform(-2, 2, [shape[0], *s.shape(rank, rank, 1), rank]).astype(np.float32))
