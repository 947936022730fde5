"""Numbers that are known only at run time, and the types in which they enter a graph.

PyTorch converts each such number straight to the type in which its op uses it, so none loses digits
on a way through a narrower type.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import fx

from andon.torch.sizes import Sizes

aten = torch.ops.aten

_COMPARISONS = {aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge}
_ELEMENT_TYPES = {"Tensor", "number", "Optional[Tensor]", "Optional[number]"}


def _is_real(traced: Any) -> bool:
    if isinstance(traced, torch.Tensor):
        # Dynamo passes a Python float as a tensor, and computes on it in f64.
        return traced.dtype == torch.float64 and traced.ndim == 0
    return isinstance(traced, torch.SymFloat)


def _real_type(node: fx.Node) -> torch.dtype:
    """The type in which the op uses a real number. It computes on halves in f32."""
    traced = node.meta["val"]
    result = traced[0] if isinstance(traced, tuple | list) else traced
    if result.dtype.is_floating_point or node.target.overloadpacket in _COMPARISONS:
        return torch.float32
    return result.dtype


def scalar_inputs(node: fx.Node, sizes: Sizes) -> Iterator[tuple[int | str, torch.dtype]]:
    """The op's arguments that become inputs of rank 0: the position or name of each, and its type.

    An integer that describes a shape stays a named size. One that is only an element's value may be
    far larger than a size can be, and may change in every call with no new plan.
    """
    for position, declared in enumerate(node.target._schema.arguments):
        place = position if position < len(node.args) else declared.name
        given = node.args[position] if isinstance(place, int) else node.kwargs.get(place)
        traced = given.meta.get("val") if isinstance(given, fx.Node) else None
        is_element = str(declared.type) in _ELEMENT_TYPES
        if _is_real(traced):
            yield place, _real_type(node)
        elif isinstance(traced, torch.SymBool):
            yield place, torch.bool
        elif isinstance(traced, torch.SymInt) and is_element and not sizes.is_size(traced):
            yield place, torch.int64
