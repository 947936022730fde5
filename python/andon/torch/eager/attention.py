"""`scaled_dot_product_attention` on the device."""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_false

from andon.torch.custom_ops import andon_ops
from andon.torch.eager.private import as_implicit_composite

_OP = torch.ops.aten.scaled_dot_product_attention.default


def _is_fused(q: Any, k: Any, v: Any, mask: Any, causal: bool, grouped: bool) -> bool:
    """PyTorch's formula takes the rest, and raises its own errors."""
    if any(x.ndim != 4 or x.dtype != q.dtype or x.device != q.device for x in (q, k, v)):
        return False
    equal = [(q.shape[3], k.shape[3]), (q.shape[0], k.shape[0])]
    equal += zip(k.shape[:3], v.shape[:3], strict=True)
    equal.append((q.shape[1] % k.shape[1], 0) if grouped else (q.shape[1], k.shape[1]))
    if mask is not None:
        if causal or mask.device != q.device or not 2 <= mask.ndim <= 4:
            return False
        if mask.dtype not in (torch.bool, torch.float32, q.dtype):
            return False
        if mask.requires_grad and torch.is_grad_enabled():
            return False
        scores = (*q.shape[:3], k.shape[2])[4 - mask.ndim :]
        equal += (x for x in zip(mask.shape, scores, strict=True) if not guard_or_false(x[0] == 1))
    is_empty = any(guard_or_false(x.numel() == 0) for x in (q, k, v))
    return q.is_floating_point() and not is_empty and all(guard_or_false(a == b) for a, b in equal)


def attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    operands = query, key, value, attn_mask
    if not 0 <= dropout_p <= 1 or not _is_fused(*operands, is_causal, enable_gqa):
        options = {"scale": scale, "enable_gqa": enable_gqa}
        return as_implicit_composite(_OP, (*operands, dropout_p, is_causal), options)
    seed = andon_ops.seed() if dropout_p else None
    return andon_ops.attention(*operands, seed, 0, dropout_p, is_causal, scale)
