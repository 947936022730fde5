"""The fused ops, other than attention, that ONNX Runtime's optimiser leaves in a model."""

import andon
from andon import Value
from andon.functions import standardised
from andon.onnx.node import Node, Results, define


def _with_bias(node: Node, x: Value, index: int) -> Value:
    return x + node.wide(index) if node.has(index) else x


@define("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def _gelu(node: Node) -> Value:
    x = _with_bias(node, node.wide(), 1)
    return andon.gelu(x, node.op.endswith("FastGelu")).astype(node.dtype())


@define("com.microsoft.QuickGelu")
def _quick_gelu(node: Node) -> Value:
    x = node.wide()
    return (x * andon.sigmoid(x * node.get("alpha", 1.702))).astype(node.dtype())


@define("com.microsoft.FusedMatMul")
def _fused_matmul(node: Node) -> Value:
    def operand(index: int, letter: str) -> Value:
        x = node.tensor(index)
        if node.get(f"transBatch{letter}", 0):  # The rows come before the batch.
            x = andon.transpose(x, [*range(1, x.ndim - 1), 0, x.ndim - 1])
        return x.mT if node.get(f"trans{letter}", 0) and x.ndim > 1 else x

    return andon.matmul(operand(0, "A"), operand(1, "B"), alpha=node.get("alpha", 1.0))


@define("com.microsoft.SkipLayerNormalization")
def _skip_layer_norm(node: Node) -> Results:
    total = _with_bias(node, node.wide() + node.wide(1), 4)
    y, mean, scale = standardised(total, [-1], node.get("epsilon", 1e-12))
    y = _with_bias(node, y * node.wide(2), 3)
    return y.astype(node.dtype()), mean, scale, total.astype(node.dtype())


@define("com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_rms_norm(node: Node) -> Results:
    total = _with_bias(node, node.wide() + node.wide(1), 3)
    scale = andon.rsqrt(andon.mean(total * total, -1, keepdims=True) + node.get("epsilon", 1e-12))
    y, mean = total * scale * node.wide(2), node.full(scale.shape, 0, andon.f32)
    return y.astype(node.dtype()), mean, scale, total.astype(node.dtype())


@define("com.microsoft.EmbedLayerNormalization")
def _embed_layer_norm(node: Node) -> Results:
    def embedded(table: int, ids: Value) -> Value:
        return andon.take(node.rows(table, -1), ids, 0, wrap=False).astype(andon.f32)

    node.ignore("mask_index_type")  # It says only whether the second output is wanted.
    batch, length = node.shape()
    positions = node.tensor(8) if node.has(8) else node.graph.arange(length)
    total = embedded(2, node.tensor()) + embedded(3, positions)
    if node.has(1):
        total = total + embedded(4, node.tensor(1))
    y = andon.layer_norm(total, node.wide(5), node.wide(6), node.get("epsilon", 1e-12))
    lengths = node.full([batch], 0, andon.i32)
    if node.has(7):
        lengths = andon.sum(node.tensor(7) == 1, 1).astype(andon.i32)
    return y.astype(node.dtype(2)), lengths, total.astype(node.dtype(2))
