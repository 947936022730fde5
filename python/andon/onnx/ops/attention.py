"""The Attention op."""

import math

import andon
from andon import Value
from andon.dtypes import is_float
from andon.errors import InputError
from andon.onnx.node import Node, Results, define
from andon.onnx.ops.indexing import padded
from andon.sizes import Dim

_HONOURED_BY_THE_FUNCTION = (
    "is_causal", "kv_num_heads", "left_window_size", "q_num_heads", "qk_matmul_output_mode",
    "right_window_size", "scale", "softcap", "softmax_precision",
)  # fmt: skip


def split_heads(x: Value, heads: int) -> Value:
    batch, length, width = x.shape
    return andon.transpose(x.reshape(batch, length, heads, width // heads), (0, 2, 1, 3))


def merge_heads(x: Value) -> Value:
    batch, heads, length, depth = x.shape
    return andon.transpose(x, (0, 2, 1, 3)).reshape(batch, length, heads * depth)


def _is_plain(node: Node) -> bool:
    """Whether Andon's `attention` can do it."""
    if node["softcap"] or node.output_count > 3 or node.has(6) or node.dtype(0) != node.dtype(2):
        return False
    return not node.has(3) or node.dtype(3) == andon.boolean or is_float(node.dtype(3))


def _window(node: Node, queries: Dim, keys: Dim, past: Dim) -> Value | None:
    """Which keys lie in each query's window, or None if all do."""
    left, right = node.get("left_window_size", -1), node.get("right_window_size", -1)
    if min(left, right) < -1:
        raise InputError(f"the window's sizes are {left} and {right}, and must be at least -1")
    if left == right == -1:
        return None
    ahead = node.graph.arange(keys) - (node.graph.arange(queries).reshape(queries, 1) + past)
    if left == -1 or right == -1:
        return ahead <= right if left == -1 else ahead >= -left
    return (ahead >= -left) & (ahead <= right)


def _mask(node: Node, queries: Dim, keys: Dim, past: Dim) -> Value | None:
    window = _window(node, queries, keys, past)
    if not node.has(3):
        return window
    mask = node.tensor(3)
    hidden = node.graph.scalar(-math.inf if is_float(mask.dtype) else 0, mask.dtype)
    if mask.ndim > 0 and mask.shape[-1] != keys:
        # A short mask hides the keys past its end. That goes for a length of 1 too.
        mask = padded(mask, mask.ndim - 1, 0, keys - mask.shape[-1], hidden)
    return mask if window is None else andon.where(window, mask, hidden)


@define("Attention")
def _attention(node: Node) -> Results:
    if not _is_plain(node):
        # In older releases of onnx the function's causal mask is always f32.
        results = node.expand(*_HONOURED_BY_THE_FUNCTION, in_f32=True)
        types = node.dtype(0), node.dtype(0), node.dtype(2), node.dtype(0)
        return [
            result.astype(dtype) if isinstance(result, Value) else result
            for result, dtype in zip(results, types, strict=False)
        ]
    # The scores are not an output here, and their softmax is always in f32.
    node.ignore("qk_matmul_output_mode", "softmax_precision")
    q, k, v = (node.tensor(index) for index in range(3))
    merged = q.ndim == 3
    if merged:
        q = split_heads(q, node["q_num_heads"])
        k, v = split_heads(k, node["kv_num_heads"]), split_heads(v, node["kv_num_heads"])
    else:
        node.ignore("q_num_heads", "kv_num_heads")  # The shapes say the same.
    past = node.shape(4)[2] if node.has(4) else 0
    if node.has(4):
        k, v = andon.concat([node.tensor(4), k], 2), andon.concat([node.tensor(5), v], 2)
    mask = _mask(node, q.shape[2], k.shape[2], past)
    causal = bool(node["is_causal"])
    y = andon.attention(q, k, v, mask, scale=node.get("scale"), causal=causal, offset=past)
    return merge_heads(y) if merged else y, k, v
