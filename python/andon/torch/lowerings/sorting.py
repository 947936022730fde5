"""Sorts. They are always stable."""

from andon import ops
from andon.graph import Value
from andon.sizes import Dim
from andon.torch.lowerings.registry import Op, aten, lowers


def _sorted(x: Value, dim: int, descending: bool, count: Dim | None) -> list[Value]:
    x = x if x.ndim else x.reshape(1)
    indices = ops.argsort(x, dim, descending, count)
    return [ops.take_along_axis(x, indices, dim, wrap=False), indices]


@lowers(aten.sort.default, aten.sort.stable)
def _sort(
    op: Op, x: Value, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> list[Value]:
    return _sorted(x, dim, descending, None)


@lowers(aten.topk.default)
def _topk(
    op: Op, x: Value, k: Dim, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Value]:
    return _sorted(x, dim, largest, k if x.ndim else None)
