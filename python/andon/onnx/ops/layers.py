"""Products, norms and attention."""

import onnx

import andon
from andon import Value
from andon.dtypes import is_float
from andon.errors import InputError
from andon.functions import standardised
from andon.onnx.errors import RefusalError
from andon.onnx.node import Attributes, Node, Results, define
from andon.sizes import Dim, product

define("MatMul")(lambda node: node.tensor(0) @ node.tensor(1))


@define("Gemm")
def _gemm(node: Node) -> Value:
    a = node.tensor(0).mT if node["transA"] else node.tensor(0)
    b = node.tensor(1).mT if node["transB"] else node.tensor(1)
    if not node.has(2):
        return andon.matmul(a, b, alpha=node["alpha"])
    return andon.gemm(a, b, node.tensor(2), alpha=node["alpha"], beta=node["beta"])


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
        x, labels = andon.sum(x, summed), [label for label in labels if label in kept]
    sizes = dict(zip(labels, x.shape, strict=True))
    x = andon.transpose(x, [labels.index(label) for label in kept])
    return x.reshape([product(sizes[label] for label in group) for group in groups])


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


def _wide(node: Node, index: int) -> Value:
    return node.tensor(index).astype(andon.f32)


def _last_axes(node: Node) -> list[int]:
    return list(range(node.axis(node["axis"]), len(node.shape())))


@define("LayerNormalization")
def _layer_norm(node: Node) -> Results:
    y, mean, scale = standardised(_wide(node, 0), _last_axes(node), node["epsilon"])
    y = y * _wide(node, 1) + _wide(node, 2) if node.has(2) else y * _wide(node, 1)
    stash = andon.bf16 if node["stash_type"] == onnx.TensorProto.BFLOAT16 else andon.f32
    return y.astype(node.dtype()), mean.astype(stash), scale.astype(stash)


@define("RMSNormalization")
def _rms_norm(node: Node) -> Value:
    x = _wide(node, 0)
    scale = andon.rsqrt(andon.mean(x * x, _last_axes(node), keepdims=True) + node["epsilon"])
    return (x * scale * _wide(node, 1)).astype(node.dtype(1))


def _per_channel(node: Node, index: int) -> Value:
    return _wide(node, index).reshape(-1, *[1] * (len(node.shape()) - 2))


@define("InstanceNormalization")
def _instance_norm(node: Node) -> Value:
    y, _, _ = standardised(_wide(node, 0), list(range(2, len(node.shape()))), node["epsilon"])
    return (y * _per_channel(node, 1) + _per_channel(node, 2)).astype(node.dtype())


def _check_inference(attributes: Attributes, outputs: int) -> None:
    if attributes.get("training_mode") or outputs > 1:
        raise RefusalError("BatchNormalization in training mode")


@define("BatchNormalization", check=_check_inference)
def _batch_norm(node: Node) -> Value:
    weight, bias, mean, variance = (_per_channel(node, index) for index in range(1, 5))
    scale = weight * andon.rsqrt(variance + node["epsilon"])
    return ((_wide(node, 0) - mean) * scale + bias).astype(node.dtype())


@define("LpNormalization")
def _lp_norm(node: Node) -> Value:
    x, axis = _wide(node, 0), node["axis"]
    if node["p"] not in (1, 2):
        raise InputError(f"p is {node['p']}, and must be 1 or 2")
    norm = andon.sum(abs(x) if node["p"] == 1 else x * x, axis, keepdims=True)
    norm = norm if node["p"] == 1 else andon.sqrt(norm)
    return andon.where(norm == 0, 0, x / norm).astype(node.dtype())


def _split_heads(x: Value, heads: int) -> Value:
    batch, length, width = x.shape
    return andon.transpose(x.reshape(batch, length, heads, width // heads), (0, 2, 1, 3))


def _is_plain_attention(node: Node, keys: Dim) -> bool:
    if node["softcap"] or node.output_count > 3 or node.has(6) or node.dtype(0) != node.dtype(2):
        return False
    if not node.has(3):
        return True
    dtype, shortfall = node.dtype(3), keys - node.shape(3)[-1]
    is_padded = isinstance(shortfall, int) and shortfall != 0
    return not is_padded and (dtype == andon.boolean or is_float(dtype))


@define("Attention")
def _attention(node: Node) -> Results:
    past = node.shape(4)[2] if node.has(4) else 0
    if not _is_plain_attention(node, past + node.shape(1)[-2]):
        return node.expand()
    q, k, v = (node.tensor(index) for index in range(3))
    merged = q.ndim == 3
    if merged:
        q = _split_heads(q, node["q_num_heads"])
        k, v = _split_heads(k, node["kv_num_heads"]), _split_heads(v, node["kv_num_heads"])
    if node.has(4):
        k, v = andon.concat([node.tensor(4), k], 2), andon.concat([node.tensor(5), v], 2)
    mask = node.tensor(3) if node.has(3) else None
    causal = bool(node["is_causal"])
    y = andon.attention(q, k, v, mask, scale=node.get("scale"), causal=causal, offset=past)
    if merged:
        batch, heads, length, depth = y.shape
        y = andon.transpose(y, (0, 2, 1, 3)).reshape(batch, length, heads * depth)
    return y, k, v
