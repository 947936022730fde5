"""Products and norms."""

import onnx

import andon
from andon import DType, Value
from andon.functions import standardised
from andon.onnx.errors import RefusalError
from andon.onnx.known import andon_type, numpy_type
from andon.onnx.node import Attributes, Node, Results, define
from andon.sizes import greatest, product


@define("MatMul")
def _matmul(node: Node) -> Value:
    return node.rows(0, -1) @ node.rows(1, -2 if len(node.shape(1)) > 1 else -1)


@define("Gemm")
def _gemm(node: Node) -> Value:
    a = node.rows(0, 0 if node["transA"] else -1)
    a = a.mT if node["transA"] and a.ndim > 1 else a
    b = node.rows(1, -1).mT if node["transB"] else node.rows(1, 0)
    if not node.has(2):
        node.ignore("beta")
        return andon.matmul(a, b, alpha=node["alpha"])
    return andon.gemm(a, b, node.tensor(2), alpha=node["alpha"], beta=node["beta"])


@define("AffineGrid")
def _affine_grid(node: Node) -> Value:
    theta, (batch, _, *lengths) = node.wide(), node.sizes(1)
    rank = len(lengths)
    theta = theta.reshape(batch, *[1] * rank, rank, rank + 1)
    grid = theta[..., rank]
    # A point's coordinates start with that along the last axis.
    for column, length in enumerate(reversed(lengths)):
        twice = 2 * node.graph.arange(length, andon.f32).reshape(length, *[1] * (column + 1))
        place = twice / greatest(length - 1, 1) if node["align_corners"] else (twice + 1) / length
        grid = grid + theta[..., column] * (place - 1)
    return grid.astype(node.dtype())


@define("Einsum")
def _einsum(node: Node) -> Value:
    return andon.einsum(node["equation"], *node.tensors())


def _stash_type(node: Node) -> DType:
    """The type of a norm's statistics. They are computed in f32, so a wider type is refused."""
    return andon_type(numpy_type(node.get("stash_type", onnx.TensorProto.FLOAT)))


def _last_axes(node: Node) -> list[int]:
    return list(range(node.axis(node["axis"]), len(node.shape())))


@define("LayerNormalization")
def _layer_norm(node: Node) -> Results:
    y, mean, scale = standardised(node.wide(), _last_axes(node), node["epsilon"])
    y = y * node.wide(1) + node.wide(2) if node.has(2) else y * node.wide(1)
    stash = _stash_type(node)
    return y.astype(node.dtype()), mean.astype(stash), scale.astype(stash)


@define("RMSNormalization")
def _rms_norm(node: Node) -> Value:
    x = node.wide()
    _stash_type(node)
    scale = andon.rsqrt(andon.mean(x * x, _last_axes(node), keepdims=True) + node["epsilon"])
    return (x * scale * node.wide(1)).astype(node.dtype(1))


def _per_channel(node: Node, index: int) -> Value:
    return node.wide(index).reshape(-1, *[1] * (len(node.shape()) - 2))


@define("InstanceNormalization")
def _instance_norm(node: Node) -> Value:
    y, _, _ = standardised(node.wide(), list(range(2, len(node.shape()))), node["epsilon"])
    return (y * _per_channel(node, 1) + _per_channel(node, 2)).astype(node.dtype())


@define("GroupNormalization")
def _group_norm(node: Node) -> Value:
    (batch, channels, *rest), groups = node.shape(), node["num_groups"]
    _stash_type(node)
    members, places = channels // groups, product(rest)
    x = node.wide().reshape(batch, groups, members, places)
    y, _, _ = standardised(x, [2, 3], node["epsilon"])
    # Version 18 has a scale and a bias for each group, and later ones for each channel.
    shape = (groups, 1 if node.version < 21 else members, 1)
    y = y * node.wide(1).reshape(shape) + node.wide(2).reshape(shape)
    return y.reshape(node.shape()).astype(node.dtype())


@define("MeanVarianceNormalization")
def _mean_variance_norm(node: Node) -> Value:
    x, axes = node.wide(), node["axes"] or None
    centred = x - andon.mean(x, axes, keepdims=True)
    deviation = andon.sqrt(andon.mean(centred * centred, axes, keepdims=True))
    return (centred / (deviation + node.get("epsilon", 1e-9))).astype(node.dtype())


def _check_inference(attributes: Attributes, outputs: int) -> None:
    if attributes.get("training_mode") or outputs > 1:
        raise RefusalError("BatchNormalization in training mode")


@define("BatchNormalization", check=_check_inference)
def _batch_norm(node: Node) -> Value:
    node.ignore("momentum", "training_mode")  # Training has been refused.
    # Without `spatial`, there are statistics for each element of a sample.
    read = _per_channel if node.get("spatial", 1) else Node.wide
    weight, bias, mean, variance = (read(node, index) for index in range(1, 5))
    scale = weight * andon.rsqrt(variance + node["epsilon"])
    return ((node.wide() - mean) * scale + bias).astype(node.dtype())


@define("LpNormalization")
def _lp_norm(node: Node) -> Value:
    x, axis, p = node.wide(), node["axis"], node.choice("p", 2, 1)
    norm = andon.sum(abs(x) if p == 1 else x * x, axis, keepdims=True)
    norm = norm if p == 1 else andon.sqrt(norm)
    return andon.where(norm == 0, 0, x / norm).astype(node.dtype())
