"""The gradients of padding with an image's own elements."""

import functools
from collections.abc import Sequence

from andon import ops, scatters
from andon.graph import Value
from andon.sizes import Dim
from andon.torch.lowerings.registry import Op, aten, lowers
from andon.torch.lowerings.views import with_size


def _pad_backward(mode: str, op: Op, gradient: Value, x: Value, padding: Sequence[Dim]) -> Value:
    """Along each axis, every element's gradient is added to that of the one that it copied."""
    gradient = op.value(gradient)
    for i in range(len(padding) // 2):
        axis = x.ndim - 1 - i
        sources = ops.pad(op.graph.arange(x.shape[axis]), padding[2 * i : 2 * i + 2], mode)
        zeros = ops.broadcast_to(op.value(0), with_size(gradient.shape, axis, x.shape[axis]))
        gradient = scatters.put(zeros, sources, gradient, axis, wrap=False, adds=True)
    return gradient


for _name, _mode in (("reflection", "reflect"), ("replication", "replicate")):
    for _rank in (1, 2, 3):
        _target = getattr(aten, f"{_name}_pad{_rank}d_backward").default
        lowers(_target)(functools.partial(_pad_backward, _mode))
