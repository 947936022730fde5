"""Products and norms."""

import onnx

import andon
from andon import DType, Value
from andon.errors import InputError
from andon.functions import standardised
from andon.onnx.errors import RefusalError
from andon.onnx.known import andon_type, numpy_type
from andon.onnx.node import Attributes, Node, Results, define
from andon.sizes import Dim, greatest, product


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


def _labels(term: str, rank: int) -> list[str]:
    """An einsum term's labels. An ellipsis's axes count from the last, as they broadcast."""
    before, dots, after = term.partition("...")
    hidden = rank - len(before) - len(after)
    if hidden < 0 or (hidden and not dots):
        raise InputError(f"{term!r} doesn't fit rank {rank}")
    labels = [*before, *map(str, reversed(range(hidden))), *after]
    if len(set(labels)) < rank:
        raise RefusalError("Einsum that takes a diagonal")
    return labels


def _arranged(x: Value, labels: list[str], *groups: list[str]) -> Value:
    """Sums over the labels that are in no group, and merges each group into one axis."""
    kept = [label for group in groups for label in group]
    if summed := [axis for axis, label in enumerate(labels) if label not in kept]:
        x, labels = andon.sum(x, summed).astype(x.dtype), [label for label in labels if label in kept]
    sizes = dict(zip(labels, x.shape, strict=True))
    x = andon.transpose(x, [labels.index(label) for label in kept])
    return x.reshape([product(sizes[label] for label in group) for group in groups])


def _broadcast_by_label(operands: list[Value], terms: list[list[str]]) -> list[Value]:
    """Gives each label one size. Once axes are merged, a size of 1 could no longer broadcast."""
    sizes: dict[str, Dim] = {}
    for x, term in zip(operands, terms, strict=True):
        for label, size in zip(term, x.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
    return [
        andon.broadcast_to(x, [sizes[label] for label in term])
        for x, term in zip(operands, terms, strict=True)
    ]


@define("Einsum")
def _einsum(node: Node) -> Value:
    operands = node.tensors()
    left, arrow, right = node["equation"].replace(" ", "").partition("->")
    terms = [_labels(term, x.ndim) for term, x in zip(left.split(","), operands, strict=True)]
    every = [label for term in terms for label in term]
    if not arrow:
        right = "..." + "".join(sorted(c for c in every if c.isalpha() and every.count(c) == 1))
    hidden = len({label for label in every if label.isdigit()}) if "..." in right else 0
    wanted = _labels(right, len(right.replace("...", "")) + hidden)

    operands = _broadcast_by_label(operands, terms)
    a, labels = operands[0], terms[0]
    for position, (b, theirs) in enumerate(zip(operands[1:], terms[1:], strict=True), 2):
        later = {*wanted, *(label for term in terms[position:] for label in term)}
        batch = [label for label in labels if label in theirs and label in later]
        inner = [label for label in labels if label in theirs and label not in later]
        rows = [label for label in labels if label not in theirs and label in later]
        columns = [label for label in theirs if label not in labels and label in later]
        outer = [a.shape[labels.index(label)] for label in rows]
        outer += [b.shape[theirs.index(label)] for label in columns]
        each = [[label] for label in batch]
        a = _arranged(a, labels, *each, rows, inner) @ _arranged(b, theirs, *each, inner, columns)
        a, labels = a.reshape((*a.shape[:-2], *outer)), batch + rows + columns
    return _arranged(a, labels, *([label] for label in wanted))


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
