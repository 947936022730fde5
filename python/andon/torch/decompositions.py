"""What PyTorch rewrites in simpler ops while it traces."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from andon.torch.layouts import inverse, memory_order, with_eager_layout
from andon.torch.lowerings import find_lowering

aten = torch.ops.aten

_BEYOND_THE_CORE = [
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten._native_batch_norm_legit_no_training,
    aten.native_group_norm,
    aten.linalg_vector_norm,
    aten.reflection_pad1d,
    aten.reflection_pad2d,
    aten.reflection_pad3d,
]

# These run in PyTorch as they are. Their decompositions draw other random numbers, or end in a slow
# scatter by a large tensor of indices.
_KEPT_WHOLE = {
    aten.bernoulli,
    aten.col2im,
    aten._embedding_bag,
    aten.max_unpool2d,
    aten.max_unpool3d,
    aten.unfold_backward,
}


def _dropout(x: torch.Tensor, p: float, train: bool | None) -> Any:
    """PyTorch draws the mask. It depends on no tensor, so the graph stays in one piece."""
    if train is False or p == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    order = memory_order(torch.empty_like(x))
    like = torch.empty([x.shape[axis] for axis in order], dtype=torch.bool, device=x.device)
    kept = aten.bernoulli.p(like.permute(inverse(order)), 1 - p)
    return x * kept * (1 / (1 - p) if p < 1 else 0), kept


def _attention_backward(
    gradient: torch.Tensor,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    result: torch.Tensor,
    _logsumexp: torch.Tensor,
    _dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: torch.Tensor | None = None,
    scale: float | None = None,
) -> Any:
    """Recomputes the attention weights, so that the forward pass can be one kernel."""
    dtype, key_heads = q.dtype, k.shape[1]
    group = q.shape[1] // key_heads
    wide = torch.promote_types(dtype, torch.float32)
    gradient, q, k, v, result = (each.to(wide) for each in (gradient, q, k, v, result))
    if group != 1:
        k, v = (each.repeat_interleave(group, 1) for each in (k, v))
    scale = 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    scores = q @ k.mT * scale
    if attn_mask is not None:
        scores = scores + attn_mask
    if is_causal:
        hidden = torch.arange(k.shape[2]) > torch.arange(q.shape[2])[:, None]
        scores = scores.masked_fill(hidden, -math.inf)
    weights = aten._safe_softmax(scores, -1)
    d_scores = weights * (gradient @ v.mT - (gradient * result).sum(-1, keepdim=True)) * scale
    d_q, d_k, d_v = d_scores @ k, d_scores.mT @ q, weights.mT @ gradient
    if group != 1:
        d_k, d_v = (each.unflatten(1, (key_heads, group)).sum(2) for each in (d_k, d_v))
    return d_q.to(dtype), d_k.to(dtype), d_v.to(dtype)


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's decompositions to Core ATen, without the ops that Andon lowers directly."""
    table = {**core_aten_decompositions(), **get_decompositions(_BEYOND_THE_CORE)}
    return {
        **{
            op: with_eager_layout(op, function)
            for op, function in table.items()
            if find_lowering(op) is None and op.overloadpacket not in _KEPT_WHOLE
        },
        aten.native_dropout.default: _dropout,
        aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _attention_backward,
    }
