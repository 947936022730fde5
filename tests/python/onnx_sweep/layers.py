"""Samples of products, norms, windows, losses and attention."""

import numpy as np
import onnx
from onnx import TensorProto

from onnx_sweep.sample import draws


@draws("MatMul")
def _matmul(s):
    batch, (m, k, n), dtype = s.shape(0, 2), s.shape(3, 3), s.dtype()
    s.data(s.pick([k], *[[*s.broadcastable(batch), m, k]] * 3), dtype, large=True)
    s.data(s.pick([k], *[[*s.broadcastable(batch), k, n]] * 3), dtype)


@draws("Gemm")
def _gemm(s):
    (m, k, n), dtype = s.shape(3, 3), s.dtype()
    factors = [0.0, -2.0, 0.5] if dtype.kind == "f" else [0.0, -2.0]
    s.vary(transA=[0, 1], transB=[0, 1], alpha=factors, beta=factors)
    batch = s.shape(0, 1) if s.version >= 29 else []
    s.data(batch + ([k, m] if s.attributes.get("transA") else [m, k]), dtype)
    s.data([n, k] if s.attributes.get("transB") else [k, n], dtype)
    if s.version < 11 or s.flip():
        s.data(s.broadcastable([m, n]), dtype, large="beta" not in s.attributes)


@draws("Einsum")
def _einsum(s):
    sizes, batch, dtype = dict(zip("abcD", s.shape(4, 4), strict=True)), s.shape(0, 2), s.dtype()
    s.broadcasts = s.flip()
    dots, terms = s.pick("", "..."), []
    for _ in range(s.between(1, 3)):
        labels = s.random.sample(list(sizes), s.between(0 if dots else 1, 3))
        shape = (batch if dots else []) + [sizes[label] for label in labels]
        s.data([s.pick(size, size, 1) if s.broadcasts else size for size in shape], dtype)
        terms.append(dots + "".join(labels))
    used = sorted(set("".join(terms)) - {"."})
    result = "->" + dots + "".join(s.random.sample(used, s.between(0, len(used))))
    s.set(equation=", ".join(terms) + s.pick(result, result, ""))


def _norm(s, shape, *parameters):
    dtype = s.data(shape)
    for each in parameters:
        s.data(each, dtype)
    s.vary(epsilon=[0.25], stash_type=[TensorProto.FLOAT])


@draws("LayerNormalization RMSNormalization")
def _layer_norm(s):
    shape = [s.size(), *s.shape(1, 3, least=1)]
    s.vary(axis=[s.spelling(s.between(1, len(shape) - 1), len(shape))] * 2)
    covered = shape[s.attributes.get("axis", -1) :]
    is_layer = s.op == "LayerNormalization"
    _norm(s, shape, *(s.pick(covered, covered[1:]) for _ in range(s.between(1, 1 + is_layer))))
    s.output_count = s.between(1, 3) if is_layer else 1


@draws("InstanceNormalization GroupNormalization")
def _group_norm(s):
    groups = s.between(1, 3)
    channels = groups * s.between(1, 3)
    s.set(num_groups=groups)
    each = [groups if s.version == 18 else channels]
    _norm(s, [s.size(), channels, *s.shape(1, 2, least=1)], each, each)


@draws("BatchNormalization")
def _batch_norm(s):
    shape = [s.size(), s.between(1, 3), *s.shape(0, 2)]
    s.vary(momentum=[0.5], spatial=[0, 1], training_mode=[0])
    _norm(s, shape, *[shape[1:2] if s.attributes.get("spatial", 1) else shape[1:]] * 4)
    np.abs(s.inputs[4].array, out=s.inputs[4].array)


@draws("MeanVarianceNormalization")
def _mean_variance_norm(s):
    # The peers take the variance as E[x^2] - E[x]^2, which needs spread and digits.
    s.add(s.numbers.standard_normal([s.between(4, 5) for _ in range(4)], np.float32))
    s.vary(axes=[s.axes(4, 2)] * 2, epsilon=[0.25])


@draws("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def _global_pool(s):
    s.vary(p=[1, 3])
    s.data([s.size(), s.between(1, 3), *s.shape(1, 3, least=1)])


@draws("AveragePool Conv LpPool MaxPool")
def _windows(s):
    kernel = [s.between(1, 3) for _ in range(s.pick(1, 2, 2, 3))]
    s.vary(auto_pad=["NOTSET", "NOTSET", "NOTSET", s.pick("VALID", "SAME_UPPER", "SAME_LOWER")])
    mode = s.attributes.get("auto_pad", "NOTSET")
    s.vary(strides=[[s.between(1, 3) for _ in kernel]] * 3, storage_order=[0, 1])
    s.vary(count_include_pad=[0, 1, 1], ceil_mode=[0, 1, 1], p=[1, 3])
    if mode.startswith("SAME") and s.op != "Conv":
        # With longer strides, the peers' padding comes out negative.
        s.set(strides=[s.between(1, size) for size in kernel])
    # ONNX Runtime 1.24 misses SAME's padding at the end. At the newest opsets the only peer is the
    # reference evaluator, which counts what a dilated window overhangs.
    if (mode.startswith("SAME") and s.version >= 19) or (
        s.opset > 25 and s.attributes.get("ceil_mode")
    ):
        s.set(count_include_pad=0)
    if mode == "NOTSET":
        s.vary(pads=[[s.between(0, size - 1) for size in kernel * 2]] * 3)
    if not mode.startswith("SAME"):
        s.vary(dilations=[[s.between(1, 2) for _ in kernel]])
    steps = zip(kernel, s.attributes.get("dilations", [1] * len(kernel)), strict=True)
    lengths = [(size - 1) * dilation + s.between(1, 5) for size, dilation in steps]
    s.vary(group=[1, 2, 3])
    groups, depth = s.attributes.get("group", 1), s.between(1, 2)
    dtype = s.data([s.pick(0, 1, 1, 2, 2), groups * depth, *lengths])
    s.set(kernel_shape=kernel if s.op != "Conv" or s.flip() else None)
    if s.op == "MaxPool" and s.version >= 8:
        s.output_count = s.between(1, 2)
    if s.op == "Conv":
        filters = groups * s.between(1, 2)
        s.data([filters, depth, *kernel], dtype)
        s.inputs[1].constant = "kernel_shape" not in s.attributes
        s.add(s.pick(None, s.values([filters], dtype)))


@draws("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _loss(s):
    (batch, *rest), classes = s.shape(1, 3, least=1), s.between(1, 4)
    dtype = s.data([batch, classes, *rest])
    s.vary(reduction=["none", "sum", "mean"], ignore_index=[0, -100])
    labels = s.numbers.integers(0, classes, [batch, *rest])
    if "ignore_index" in s.attributes:
        labels[s.numbers.random(labels.shape) < 0.3] = s.attributes["ignore_index"]
    s.add(labels.astype(s.dtype(1)))
    s.add(s.pick(None, abs(s.values([classes], dtype)) + 1))
    s.output_count = s.between(1, len(s.schema.outputs))


@draws("RotaryEmbedding")
def _rotary(s):
    (batch, heads, length), depth = s.shape(3, 3, least=1), 2 * s.between(2, 3)
    s.vary(interleaved=[0, 1], rotary_embedding_dim=[0, 2])
    half, merged, positions = (
        (s.attributes.get("rotary_embedding_dim") or depth) // 2,
        s.flip(),
        s.flip(),
    )
    s.set(num_heads=heads if merged else None)
    dtype = s.data([batch, length, heads * depth] if merged else [batch, heads, length, depth])
    for _ in range(2):
        s.data([9, half] if positions else [batch, length, half], dtype)
    s.add(s.numbers.integers(0, 9, [batch, length]) if positions else None)


@draws("Attention")
def _attention(s):
    (batch, queries, keys, depth, width), dtype = s.shape(5, 5, least=1), s.dtype()
    kv_heads = s.between(1, 2)
    heads, merged, past = kv_heads * s.between(1, 2), s.flip(), s.pick(None, s.size())
    for h, n, d in ((heads, queries, depth), (kv_heads, keys, depth), (kv_heads, keys, width)):
        s.add(s.values([batch, n, h * d] if merged else [batch, h, n, d], dtype) / 2)
    if merged:
        s.set(q_num_heads=heads, kv_num_heads=kv_heads)
    total = keys + (past or 0)
    covered = s.pick(total, s.between(1, total)) if s.version >= 24 else total
    shape = [*s.broadcastable([batch, heads]), queries, covered]
    visible = s.values(shape, np.dtype(bool))
    visible[..., 0] = True
    s.add(s.pick(None, visible, s.values(shape, dtype)))
    for size in (depth, width):
        s.add(None if past is None else s.values([batch, kv_heads, past, size], dtype))
    if past is None and s.version >= 24 and s.pick(True, False, False) and dtype == np.float32:
        s.add(s.numbers.integers(1, keys + 1, [batch]))
    s.output_count = 1 if past is None else s.pick(3, 3, 4)
    s.vary(is_causal=[0, 1], scale=[0.25], softcap=[0.0, 0.0, 2.0], qk_matmul_output_mode=range(4))
    is_bool = s.inputs[3] and s.inputs[3].array.dtype == bool
    if is_bool and onnx.defs.onnx_opset_version() <= 26:
        s.set(is_causal=0)  # The reference evaluator of onnx 1.21 makes NaN of the two together.
    if s.output_count == 4 and not s.attributes.get("qk_matmul_output_mode"):
        s.set(softcap=0.0)  # The reference evaluator caps what should be the raw scores.
    s.vary(softmax_precision=[TensorProto.FLOAT], left_window_size=[-1, 0, 2])
    s.vary(right_window_size=[-1, 0] if s.attributes.get("is_causal") else [-1, 0, 2])
