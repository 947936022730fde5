"""The pools and their gradients."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from andon import ops, pooling
from andon.graph import Value
from andon.pooling import Windows
from andon.sizes import Dim, product
from andon.torch.lowerings.convolutions import covering, windows_of
from andon.torch.lowerings.registry import Op, aten, lowers
from andon.torch.sizes import UnsupportedError


def _batched(x: Value, rank: int) -> Value:
    """A pool also takes a single image."""
    return x if x.ndim == rank + 2 else x[None]


def _pool_windows(rank: int, *attributes: Any) -> Windows:
    windows = windows_of(rank, *attributes)
    if not all(isinstance(size, int) for size in windows.kernel):
        raise UnsupportedError("with a symbolic kernel")
    return windows


def _max_pool(
    rank: int,
    op: Op,
    x: Value,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    x, windows = _batched(x, rank), _pool_windows(rank, kernel_size, stride, padding, dilation)
    maxima = ops.max_pool(x, windows.kernel, ceil_mode=ceil_mode, **windows.attributes)
    return maxima, windows.argmax(x, maxima)


def _to_maxima(rank: int, op: Op, gradient: Value, *arguments: Any) -> Value:
    """Each window's gradient goes to the element that was its maximum."""
    images, indices = op.shape[:-rank], arguments[-1]
    flat = (*images, product(gradient.shape[-rank:]))
    zeros = op.value(op.full(0, (*images, product(op.shape[-rank:]))))
    return ops.scatter_add(zeros, indices.reshape(flat), op.value(gradient).reshape(flat), -1)


def _avg_pool(
    rank: int,
    op: Op,
    x: Value,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    x, windows = _batched(x, rank), _pool_windows(rank, kernel_size, stride, padding)
    if divisor_override is not None:
        return windows.sums(op.value(x), op.shape[-rank:]) / divisor_override
    options = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    return ops.avg_pool(x, windows.kernel, **options, **windows.attributes)


def _avg_pool_backward(
    rank: int,
    op: Op,
    gradient: Value,
    x: Value,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Value:
    windows = _pool_windows(rank, kernel_size, stride, padding)
    gradient = op.value(_batched(gradient, rank))
    (batch, channels, *counts), lengths = gradient.shape, x.shape[-rank:]
    if divisor_override is None:
        # Both of these count the taps within the image, and the mean has the divisor as well.
        ones = ops.broadcast_to(op.value(1), (1, 1, *lengths))
        options = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
        mean = ops.avg_pool(ones, windows.kernel, **options, **windows.attributes)
        gradient = gradient * (mean / windows.sums(ones, counts))
    else:
        gradient = gradient / divisor_override
    groups = channels if isinstance(channels, int) and channels > 0 else 1
    return ops.conv_transpose(
        gradient if groups == channels else gradient.reshape(batch * channels, 1, *counts),
        ops.broadcast_to(op.value(1), (groups, 1, *windows.kernel)),
        groups=groups,
        **covering(windows, lengths, counts).attributes,
    )


def _adaptive_avg_pool(rank: int, op: Op, x: Value, _size: Sequence[Dim]) -> Value:
    lengths, counts = x.shape[-rank:], op.shape[-rank:]
    if 0 in counts:
        return op.full(0)
    pairs = list(zip(lengths, counts, strict=True))
    kernel = [size for length, count in pairs if isinstance(size := length // count, int)]
    if len(kernel) == rank and all(length // count * count == length for length, count in pairs):
        return ops.avg_pool(_batched(x, rank), kernel)
    return pooling.adaptive_sums(op.value(x), counts) / pooling.adaptive_areas(x, counts)


def _adaptive_avg_pool_backward(rank: int, op: Op, gradient: Value, x: Value) -> Value:
    shares = op.value(gradient) / pooling.adaptive_areas(x, gradient.shape[-rank:])
    return pooling.adaptive_sums(shares, x.shape[-rank:])


def _adaptive_max_pool(rank: int, op: Op, x: Value, _size: Any) -> tuple[Value, Value]:
    return pooling.adaptive_max(x, op.shape[-rank:])


_POOLS: dict[str, Callable[..., Any]] = {
    "max_pool{}d_with_indices": _max_pool,
    "max_pool{}d_with_indices_backward": _to_maxima,
    "avg_pool{}d": _avg_pool,
    "avg_pool{}d_backward": _avg_pool_backward,
    "_adaptive_avg_pool{}d": _adaptive_avg_pool,
    "_adaptive_avg_pool{}d_backward": _adaptive_avg_pool_backward,
    "adaptive_max_pool{}d": _adaptive_max_pool,
    "adaptive_max_pool{}d_backward": _to_maxima,
}
for _rank in (2, 3):
    for _name, _function in _POOLS.items():
        lowers(getattr(aten, _name.format(_rank)).default)(functools.partial(_function, _rank))
