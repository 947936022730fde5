"""Andon's ops in PyTorch's. The caller gives each result its type, and its shape's axes of size 1.

An op is left out where PyTorch's differs in some case, as integer division does by zero.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Axes = int | Sequence[int] | None


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(x: Tensor, axis: Axes = None, keepdims: bool = False, **more: Any) -> Tensor:
        axes = range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
        # PyTorch takes no axes for all of them, so one of size 1 is always among them.
        return function(x[None], [0, *(each % x.ndim + 1 for each in axes)], **more)

    return reduce


def _picking(x: Tensor, indices: Tensor, axis: int, wrap: bool) -> Tensor:
    """Indices as PyTorch's gathers take them. One that must be an error stays out of range."""
    indices, size = indices.long(), x.shape[axis]
    return torch.where(indices < 0, indices + size if wrap else size, indices)


def _take(x: Tensor, indices: Tensor, axis: int | None = None, wrap: bool = True) -> Tensor:
    x, axis = (x.flatten(), 0) if axis is None else (x, axis)
    return x.index_select(axis, _picking(x, indices, axis, wrap).flatten())


def _take_along_axis(x: Tensor, indices: Tensor, axis: int = -1, wrap: bool = True) -> Tensor:
    x, indices = x.movedim(axis, -1), _picking(x, indices, axis, wrap).movedim(axis, -1)
    others = torch.broadcast_shapes(x.shape[:-1], indices.shape[:-1])
    return x.expand(*others, -1).gather(-1, indices.expand(*others, -1)).movedim(-1, axis)


def _take_nd(x: Tensor, *indices: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    key: list[Any] = [slice(None)] * x.ndim
    for axis, index in zip(axes or range(len(indices)), indices, strict=True):
        key[axis] = index.long()
    # PyTorch would take an index of rank 0 for an integer, which moves no axis.
    shape = torch.broadcast_shapes((1,), *(index.shape for index in indices))
    return x[tuple(part if isinstance(part, slice) else part.expand(shape) for part in key)]


def _slice(
    x: Tensor, axis: int, start: int | None = None, stop: int | None = None, step: int = 1
) -> Tensor:
    picked = range(x.shape[axis])[start:stop:step]
    return _narrow(x, axis, picked.start, len(picked), step)


def _narrow(x: Tensor, axis: int, start: int, size: int, step: int = 1) -> Tensor:
    if size == 0:
        return x.narrow(axis, 0, 0)
    low, high = sorted((start, start + (size - 1) * step))
    forward = x[(*[slice(None)] * (axis % x.ndim), slice(low, high + 1, abs(step)))]
    return forward if step > 0 else forward.flip(axis)


def _transpose(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    return x.permute(*axes) if axes else x.mT if x.ndim > 1 else x


def _update_slice(x: Tensor, values: Tensor, *late: Tensor, axis: int, start: int = 0) -> Any:
    if late or values.ndim != x.ndim:
        return None
    shape = list(x.shape)
    shape[axis] = values.shape[axis]
    return x.slice_scatter(values.expand(shape), axis, start, start + shape[axis])


def _triangle(keeps: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def triangle(x: Tensor, *late: Tensor, k: int = 0) -> Tensor:
        rows, columns = (torch.arange(size, device=x.device) for size in x.shape[-2:])
        kept = keeps(columns - rows[:, None], late[0] if late else k)
        return torch.where(kept, x, x.new_zeros(()))

    return triangle


def _product(a: Tensor, b: Tensor, alpha: float = 1, dtype: Any = None) -> Tensor:
    if alpha == 1 and dtype is None:
        return a @ b
    return a.float() @ b.float() * alpha


def _gemm(
    a: Tensor, b: Tensor, c: Tensor, alpha: float = 1, beta: float = 1, dtype: Any = None
) -> Tensor:
    product = a.float() @ b.float() * alpha
    return product if beta == 0 else product + beta * c.float()


def _rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-5) -> Tensor:
    x, axes = x.float(), list(range(-max(weight.ndim, 1), 0))
    return x * torch.rsqrt((x * x).mean(axes, keepdim=True) + eps) * weight


def _layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    return F.layer_norm(x.float(), x.shape[-max(weight.ndim, 1) :], eps=eps) * weight + bias


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
    offset: int = 0,
) -> Tensor:
    def for_each_head(x: Tensor) -> Tensor:
        grouped = min(q.ndim, x.ndim) > 2 and 1 < x.shape[-3] < q.shape[-3]
        return (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) if grouped else x).float()

    scale = 1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else scale
    scores = q.float() @ for_each_head(k).mT * scale
    if mask is not None:
        scores = torch.where(mask, scores, -math.inf) if mask.dtype == torch.bool else scores + mask
    if causal:
        visible = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).tril(offset)
        scores = torch.where(visible, scores, -math.inf)
    return torch.ops.aten._safe_softmax(scores, -1) @ for_each_head(v)


def _windowed(name: str) -> Callable[..., Tensor | None]:
    """A convolution or a pool. PyTorch's pad both ends alike, and its pools pad less."""

    def apply(x: Tensor, *weights: Tensor, **options: Any) -> Tensor | None:
        rank = x.ndim - 2

        def each_axis(setting: int | list[int]) -> list[int]:
            listed = [setting] if isinstance(setting, int) else setting
            return listed * rank if len(listed) == 1 else listed

        padding = each_axis(options.get("padding", 0))
        if len(padding) != rank or min(padding) < 0:
            return None
        if name.endswith("pool"):
            spans = zip(padding, each_axis(options["kernel_size"]), strict=True)
            if any(2 * margin > size for margin, size in spans):
                return None
        if name == "avg_pool" and set(each_axis(options.pop("dilation", 1))) != {1}:
            return None
        return getattr(F, f"{name}{rank}d")(x, *weights, **options)

    return apply


def _pad(x: Tensor, pad: list[int], mode: str = "constant", value: float = 0) -> Tensor | None:
    if mode == "constant":
        return F.pad(x, pad, value=value)
    fits = x.ndim - len(pad) // 2 in (1, 2) and 2 <= len(pad) <= 6 and min(pad) >= 0
    return F.pad(x, pad, mode) if fits else None


def _resize(
    x: Tensor, size: list[int], mode: str = "nearest", align_corners: bool = False
) -> Tensor | None:
    by_rank = {"linear": {1: "linear", 2: "bilinear", 3: "trilinear"}, "cubic": {2: "bicubic"}}
    if mode == "nearest" and not align_corners:  # In integers: `interpolate` rounds its positions.
        for axis, length in enumerate(size, x.ndim - len(size)):
            x = x.index_select(
                axis, torch.arange(length, device=x.device) * x.shape[axis] // length
            )
        return x
    if mode == "nearest" or x.ndim != len(size) + 2:
        return None
    name = by_rank[mode].get(len(size))
    return F.interpolate(x, size, mode=name, align_corners=align_corners) if name else None


def _guard(x: Tensor) -> Tensor:
    torch._assert_async(x.isfinite().all(), "andon.guard: the value holds a NaN or an infinity")
    return x


def _of_same_name(names: str, module: Any = torch) -> dict[str, Callable[..., Any]]:
    return {name: getattr(module, name) for name in names.split()}


#: These take numbers as they are. The others get them as tensors of rank 0.
_OPERATORS = _of_same_name("add sub mul eq ne lt le gt ge", operator)
_FLOAT_OPERATORS = {**_of_same_name("pow", operator), "div": operator.truediv}

_FOR_ANY_TYPE: dict[str, Callable[..., Any]] = {
    **_OPERATORS,
    **_of_same_name("neg abs maximum minimum where isnan isinf logical_and logical_or logical_not"),
    **_of_same_name("bitwise_and bitwise_or bitwise_xor"),
    "clip": lambda x, low, high: torch.minimum(torch.maximum(x, low), high),
    "sum": _reduction(torch.sum),
    "max": _reduction(torch.amax),
    "min": _reduction(torch.amin),
    "any": _reduction(torch.any),
    "all": _reduction(torch.all),
    "argmax": lambda x, axis=None, keepdims=False: (x * 1).argmax(axis),
    "argmin": lambda x, axis=None, keepdims=False: (x * 1).argmin(axis),
    "cumsum": lambda x, axis=None: x.flatten().cumsum(0) if axis is None else x.cumsum(axis),
    "reshape": lambda x, shape: x,
    "broadcast_to": lambda x, shape: x.expand(shape),
    "transpose": _transpose,
    "slice": _slice,
    "narrow": _narrow,
    "concat": lambda *parts, axis=0: torch.cat(parts, axis),
    "stack": lambda *parts, axis=0: torch.stack(parts, axis),
    "take": _take,
    "take_along_axis": _take_along_axis,
    "take_nd": _take_nd,
    "update_slice": _update_slice,
    "tril": _triangle(operator.le),
    "triu": _triangle(operator.ge),
}

#: For an op whose result is a float.
_FOR_FLOATS: dict[str, Callable[..., Any]] = {
    **_FLOAT_OPERATORS,
    **_of_same_name("floor ceil trunc round exp log sqrt rsqrt tanh erf sigmoid sin cos relu"),
    **_of_same_name("silu softplus", F),
    "mod": torch.remainder,
    "floor_div": lambda a, b: torch.floor_divide(a.detach(), b.detach()),
    "gelu": lambda x, approximate=False: F.gelu(x, approximate="tanh" if approximate else "none"),
    "exp_sub": lambda x, m: torch.exp(x - m),
    "normalize": operator.truediv,
    "softmax": lambda x, axis=-1: x.softmax(axis),
    "log_softmax": lambda x, axis=-1: x.log_softmax(axis),
    "mean": _reduction(torch.mean),
    "logsumexp": _reduction(torch.logsumexp),
    "var": _reduction(lambda x, axes, ddof=0: torch.var(x, axes, correction=ddof)),
    "sort": lambda x, axis=-1, descending=False: (
        x.sort(stable=True, dim=axis, descending=descending).values
    ),
    "top_k": lambda x, k, axis=-1: x.topk(k, axis).values,
    "matmul": _product,
    "gemm": _gemm,
    "einsum": lambda *operands, equation: torch.einsum(equation, *operands),
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "attention": _attention,
    **{name: _windowed(name) for name in ("conv", "conv_transpose", "max_pool", "avg_pool")},
    "pad": _pad,
    "resize": _resize,
    "guard": _guard,
}


def equivalent(
    op: str, operands: list[Any], attributes: dict[str, Any], dtype: torch.dtype, device: Any
) -> Tensor | None:
    """The op's result, whose type is to be `dtype`; None if PyTorch has no exact equivalent."""
    if op == "arange":
        return torch.arange(attributes["size"], device=device)
    tensors = [x for x in operands[op == "where" :] if isinstance(x, Tensor)]
    if op not in _OPERATORS | _FLOAT_OPERATORS or not tensors:
        beside = tensors[0].dtype if tensors else dtype
        beside = torch.float32 if beside.is_floating_point else beside
        operands = [
            x if isinstance(x, Tensor) else torch.full((), x, dtype=beside, device=device)
            for x in operands
        ]
    elif not tensors[0].dtype.is_floating_point:  # PyTorch would compute `x * 2.0` in floats.
        operands = [x if isinstance(x, Tensor) else int(x) for x in operands]
    if op == "cast":  # Andon saturates a float that an integer can't hold.
        saturates = operands[0].dtype.is_floating_point and not dtype.is_floating_point
        return None if saturates and dtype != torch.bool else operands[0]
    function = _FOR_ANY_TYPE.get(op) or (_FOR_FLOATS.get(op) if dtype.is_floating_point else None)
    return None if function is None else function(*operands, **attributes)
