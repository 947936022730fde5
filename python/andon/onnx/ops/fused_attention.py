"""ONNX Runtime's own attention ops, and the rotation that goes with them."""

import andon
from andon import Value
from andon.errors import InputError
from andon.onnx.errors import RefusalError
from andon.onnx.node import Node, Results, define
from andon.onnx.ops.attention import merge_heads, split_heads
from andon.sizes import Dim, greatest


def _refuse_if_set(node: Node, *attributes: str) -> None:
    for attribute in attributes:
        if node.get(attribute, 0) > 0:
            raise RefusalError(f"{node.op} with the attribute {attribute}")


def _split(x: Value, widths: list[Dim]) -> list[Value]:
    x = andon.broadcast_to(x, (*x.shape[:-1], sum(widths)))  # This checks the sum.
    return [andon.narrow(x, -1, sum(widths[:i]), width) for i, width in enumerate(widths)]


def _visible_keys(node: Node, mask: Value, batch: Dim, keys: Dim) -> Value:
    """A mask of ones and zeros, or for each sequence its length and perhaps also its start."""
    if mask.ndim in (2, 3):
        return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0
    has_starts = mask.shape == (2 * batch,)
    if mask.ndim != 1 or (
        isinstance(mask.shape[0] - batch, int) and not has_starts and mask.shape[0] != batch
    ):
        raise RefusalError(f"{node.op} with a mask of this shape")
    positions = node.graph.arange(keys, mask.dtype)
    bounds = mask.reshape(2 if has_starts else 1, batch, 1, 1, 1)
    return (
        (positions < bounds[0]) & (positions >= bounds[1]) if has_starts else positions < bounds[0]
    )


def _attend(node: Node, q: Value, k: Value, v: Value, mask_at: int, bias_at: int) -> Value:
    """As Attention and MultiHeadAttention do, where a mask only lowers the hidden keys' scores."""
    hidden = node.get("mask_filter_value", -10000.0)
    added = node.wide(bias_at) if node.has(bias_at) else None
    if node.has(mask_at):
        visible = _visible_keys(node, node.tensor(mask_at), q.shape[0], k.shape[2])
        mask = andon.where(visible, node.graph.scalar(0, andon.f32), hidden)
        added = mask if added is None else added + mask
    y = andon.attention(
        q,
        k,
        v,
        added,
        scale=node.get("scale") or None,
        causal=bool(node.get("unidirectional", 0)),
        offset=k.shape[2] - q.shape[2],
    )
    return merge_heads(y)


@define("com.microsoft.Attention")
def _attention(node: Node) -> Results:
    _refuse_if_set(node, "do_rotary", "past_present_share_buffer")
    node.ignore("rotary_embedding_dim")
    x, weight = node.tensor(), node.rows(1, 0)
    packed = andon.gemm(x, weight, node.tensor(2)) if node.has(2) else x @ weight
    widths = node.get("qkv_hidden_sizes") or [weight.shape[1] // 3] * 3
    q, k, v = (split_heads(part, node["num_heads"]) for part in _split(packed, widths))
    if node.has(4):
        past = node.tensor(4)
        k, v = andon.concat([past[0], k], 2), andon.concat([past[1], v], 2)
    y = _attend(node, q, k, v, mask_at=3, bias_at=5)
    return y if node.output_count < 2 else (y, andon.concat([k[None], v[None]]))


@define("com.microsoft.MultiHeadAttention")
def _multi_head_attention(node: Node) -> Results:
    if not node.has(2) or len(node.shape(1)) not in (3, 4) or node.output_count > 3:
        raise RefusalError(f"{node.op} with packed inputs, or that gives its scores")
    q, k, v = (node.tensor(index) for index in range(3))
    if node.has(3) and k.ndim == 3:
        biases = _split(node.tensor(3), [x.shape[2] for x in (q, k, v)])
        q, k, v = (x + bias for x, bias in zip((q, k, v), biases, strict=True))
    elif node.has(3):  # Keys and values that come by heads have their bias already.
        q = q + andon.narrow(node.tensor(3), 0, 0, q.shape[2])
    q, k, v = (split_heads(x, node["num_heads"]) if x.ndim == 3 else x for x in (q, k, v))
    if node.has(6):
        k, v = andon.concat([node.tensor(6), k], 2), andon.concat([node.tensor(7), v], 2)
    return _attend(node, q, k, v, mask_at=4, bias_at=5), k, v


def _rotated(node: Node, x: Value, positions: Value, tables_at: int, interleaved: bool) -> Value:
    """`x` is [batch, heads, length, depth]. The tables say how much of the depth is rotated."""
    cos, sin = (
        andon.take(node.wide(index), positions, 0, wrap=False)[:, None]
        for index in (tables_at, tables_at + 1)
    )
    half = node.get("rotary_embedding_dim", 0) // 2 or cos.shape[-1]
    cos, sin = (andon.narrow(table, -1, 0, half) for table in (cos, sin))
    wide = x.astype(andon.f32)
    step, second = (2, 1) if interleaved else (1, half)
    real, imaginary = (andon.narrow(wide, -1, start, half, step) for start in (0, second))
    parts = [real * cos - imaginary * sin, imaginary * cos + real * sin]
    if interleaved:
        parts = [
            andon.concat([part[..., None] for part in parts], -1).reshape(*x.shape[:3], 2 * half)
        ]
    rest = andon.narrow(wide, -1, 2 * half, x.shape[-1] - 2 * half)
    return andon.concat([*parts, rest], -1).astype(x.dtype)


@define("com.microsoft.RotaryEmbedding")
def _rotary_embedding(node: Node) -> Value:
    _refuse_if_set(node, "is_packed_batching")
    if node.get("scale", 1.0) != 1:
        raise RefusalError(f"{node.op} with the attribute scale")
    x, positions, heads = node.tensor(), node.tensor(1), node.get("num_heads", 0)
    if x.ndim == 3:
        x = split_heads(x, heads or node.fixed(x.shape[2]) // node.fixed(2 * node.shape(2)[1]))
    if positions.ndim < 2:  # Just the first position.
        positions = (positions.reshape(()) + node.graph.arange(x.shape[2], positions.dtype))[None]
    y = _rotated(node, x, positions, 2, bool(node.get("interleaved", 0)))
    return merge_heads(y) if len(node.shape()) == 3 else y


def _appended(past: Value | None, new: Value, starts: Value, length: Dim) -> Value:
    """A cache of `length` rows: each sequence's `past` up to its start, then `new`, then zeros."""
    rows = new.graph.arange(length).reshape(length, 1) - starts
    picks = andon.clip(rows, 0, new.shape[2] - 1)
    cache = andon.where(rows == picks, andon.take_along_axis(new, picks, 2), 0)
    if past is None:
        return cache
    return andon.where(rows < 0, andon.pad(past, [0, 0, 0, length - past.shape[2]]), cache)


@define("com.microsoft.GroupQueryAttention")
def _group_query_attention(node: Node) -> Results:
    _refuse_if_set(node, "softcap", "smooth_softmax", "qk_output")
    heads = [node["num_heads"], node["kv_num_heads"], node["kv_num_heads"]]
    if min(heads) < 1:
        raise InputError("num_heads and kv_num_heads must be positive")
    if node.has(1):
        parts = [node.tensor(index) for index in range(3)]
    else:
        depth = node.shape()[2] // sum(heads)
        parts = _split(node.tensor(), [count * depth for count in heads])
    q, k, v = map(split_heads, parts, heads)
    batch, _, queries, _ = q.shape
    # Input 5 has each sequence's last position. A prompt is padded at its end, and has no past.
    starts = andon.maximum(node.tensor(5).astype(andon.i64) + 1 - queries, 0).reshape(batch, 1)
    positions = starts + node.graph.arange(queries)
    interleaved = bool(node.get("rotary_interleaved", 0))
    if node.get("do_rotary", 0):
        q, k = (_rotated(node, x, positions, 7, interleaved) for x in (q, k))
    else:
        node.ignore(7, 8)
    (total,) = node.sizes(6)
    length = greatest(total, node.shape(3)[2]) if node.has(3) else total
    k, v = (
        _appended(node.tensor(at) if node.has(at) else None, new, starts[..., None, None], length)
        for at, new in ((3, k), (4, v))
    )
    behind = positions[:, None, :, None] - node.graph.arange(length)
    window = node.get("local_window_size", -1)
    visible = (behind >= 0) & (behind < window) if window >= 0 else behind >= 0
    return merge_heads(andon.attention(q, k, v, visible, scale=node.get("scale") or None)), k, v
