"""Gathers. An index out of range raises IndexError when the graph runs."""

from collections.abc import Sequence
from typing import Any

from andon import functions, ops
from andon.graph import Value
from andon.torch.lowerings.registry import Op, aten, is_mask, lowers
from andon.torch.lowerings.views import positions, with_size
from andon.torch.sizes import UnsupportedError


@lowers(aten.embedding)
def _embedding(op: Op, weight: Value, indices: Value, *_: Any) -> Value:
    return ops.take(weight, indices, 0, wrap=False)


@lowers(aten.index_select.default)
def _index_select(op: Op, x: Value, dim: int, indices: Value) -> Value:
    return ops.take(x, indices, dim if x.ndim else None, wrap=False)


@lowers(aten.gather.default)
def _gather(op: Op, x: Value, dim: int, indices: Value, sparse_grad: bool = False) -> Value:
    if 0 in indices.shape:
        return op.full(0)
    if x.ndim <= 1:
        return ops.take(x, indices, wrap=False)
    return functions.gather(x, indices, dim, wrap=False)


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def _index(op: Op, x: Value, indices: Sequence[Value | None]) -> Value:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(map(is_mask, given.values())):
        raise UnsupportedError("by a mask")
    return ops.take_nd(x, *given.values(), axes=list(given))


@lowers(aten.nll_loss_backward, aten.nll_loss2d_backward)
def _nll_loss_backward(
    op: Op,
    gradient: Value,
    x: Value,
    target: Value,
    weight: Value | None,
    reduction: int,
    ignore_index: Any,
    total_weight: Value,
) -> Value:
    """A comparison with each class's number, where PyTorch's decomposition scatters."""
    axis = min(1, x.ndim - 1)
    per_target = with_size(x.shape, axis, 1)
    target = target.reshape(per_target)
    gradient = -op.value(gradient)
    if gradient.ndim:
        gradient = gradient.reshape(per_target)
    if reduction == 1:  # The mean.
        gradient = gradient / op.value(total_weight)
    if weight is not None:
        gradient = gradient * op.value(weight).reshape(with_size([1] * x.ndim, axis, -1))
    return ops.where((positions(x, axis) == target) & (target != ignore_index), gradient, 0)
