"""Tells a mask's -Inf from one that arithmetic made, across PyTorch's ops as well as Andon's."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree

from andon.torch.guards.checks import may_be_bad
from andon.torch.storage import on_host

# The ops, besides views, that move, choose, shift or scale elements.
_FORWARDING = frozenset(
    """_log_softmax _to_copy _unsafe_index _unsafe_index_put _unsafe_view adaptive_max_pool2d
    adaptive_max_pool3d add amax amin as_strided_copy as_strided_scatter broadcast_in_dim cat ceil
    clamp clamp_max clamp_min clone constant_pad_nd convert_element_type copy cummax cummin
    diagonal_scatter embedding fill flip floor full full_like gather index index_add index_copy
    index_fill index_put index_reduce index_select kthvalue lift_fresh_copy logcumsumexp masked_fill
    masked_scatter masked_select max max_pool2d_with_indices max_pool3d_with_indices maximum median
    min minimum mode mul put repeat replication_pad1d replication_pad2d replication_pad3d rev round
    scalar_tensor scatter scatter_add scatter_reduce select_scatter slice_scatter sort take topk
    trunc where""".split()  # noqa: SIM905
)

# Stands for a mask's -Inf in f64, where no chain of those ops takes it out of range.
_STAND_IN = -1e200
_STILL_A_MASK = -1e100


def _name(operand: Any) -> str:
    target = getattr(operand, "target", None)
    return target.overloadpacket.__name__ if isinstance(target, torch._ops.OpOverload) else ""


def _exponent_of_log_sum_exp(node: fx.Node) -> fx.Node | None:
    """`x`, if the node is log(sum(exp(x))). That is a mask's -Inf where all of a row is."""
    for name in ("log", "sum", "exp"):
        if _name(node) != name:
            return None
        node = node.args[0]
    return node


def forwarded_operands(node: fx.Node) -> list[Any] | None:
    """The operands whose masks are masks in the result too, or None if the op computes."""
    name = _name(node)
    if node.target is operator.getitem or name in ("sub", "div"):
        return [node.args[0]]
    if name in _FORWARDING or (name and node.target.is_view):
        return _pytree.tree_leaves((node.args, node.kwargs))
    exponent = _exponent_of_log_sum_exp(node)
    return None if exponent is None else [exponent]


def _holds_floats(node: fx.Node) -> bool:
    traced = node.meta.get("val")
    return isinstance(traced, float | torch.SymFloat) or any(
        map(may_be_bad, _pytree.tree_leaves(traced))
    )


def mask_path(result: fx.Node) -> set[fx.Node]:
    """The nodes from which a -Inf could come to `result` unchanged, and `result` itself."""
    path, pending = {result}, [result]
    while pending:
        for operand in forwarded_operands(pending.pop()) or ():
            if isinstance(operand, fx.Node) and operand not in path and _holds_floats(operand):
                path.add(operand)
                pending.append(operand)
    return path


class Masks:
    """Finds the elements of a call's values that are a mask's -Inf.

    Each op on the way runs in f64 with a finite number in place of the masks. Where the result
    follows that number, it is a mask's; where it is still -Inf, something else made it so.
    """

    def __init__(
        self, value: Callable[[fx.Node], Any], given: Callable[[fx.Node], torch.Tensor]
    ) -> None:
        self._value = value
        self._given = given
        self._found: dict[fx.Node, Any] = {}

    def of(self, node: fx.Node) -> torch.Tensor:
        for each in sorted(mask_path(node) - self._found.keys()):
            self._found[each] = self._find(each)
        return self._found[node]

    def _find(self, node: fx.Node) -> Any:
        if node.target is operator.getitem:
            return self._found[node.args[0]][node.args[1]]
        value = self._value(node)
        masks = _pytree.tree_map(_minus_inf, value)
        if node.op == "get_attr" or isinstance(value, float):
            return masks
        if not any(each.any() for each in _pytree.tree_leaves(masks)):
            return masks
        if node.op == "placeholder":
            return self._given(node)
        forwarded = forwarded_operands(node)
        if forwarded is None:
            return _pytree.tree_map(torch.zeros_like, masks)
        if (exponent := _exponent_of_log_sum_exp(node)) is not None:
            total, visible = node.args[0], ~self._found[exponent]
            return masks & (total.target(visible, *total.args[1:], **total.kwargs) == 0)

        def widen(operand: Any) -> Any:
            return self._widened(operand, any(operand is each for each in forwarded))

        args, kwargs = fx.node.map_aggregate((node.args, node.kwargs), widen)
        try:
            wide = node.target(*args, **kwargs)
        except RuntimeError:  # The op takes no f64, or its other operands' types forbid it.
            holders = [self._found[x] for x in node.all_input_nodes if x in self._found]
            inherits = any(each.any() for each in _pytree.tree_leaves(holders))
            return _pytree.tree_map(lambda each: each & inherits, masks)
        if isinstance(masks, torch.Tensor):
            return masks & _follows_stand_in(wide)
        return [a & _follows_stand_in(b) for a, b in zip(masks, wide, strict=True)]

    def _widened(self, operand: Any, forwarded: bool) -> Any:
        value = self._value(operand) if isinstance(operand, fx.Node) else on_host(operand)
        if isinstance(value, torch.dtype) and value.is_floating_point:
            return torch.float64
        if isinstance(value, float) and forwarded and value == -math.inf:
            return _STAND_IN
        if not isinstance(value, torch.Tensor) or not value.is_floating_point():
            return value
        wide = value.to(torch.float64, copy=True)  # It keeps the strides that a view relies on.
        return wide.masked_fill_(self._found[operand], _STAND_IN) if forwarded else wide


def _minus_inf(value: Any) -> torch.Tensor:
    return torch.as_tensor(value == -math.inf)


def _follows_stand_in(wide: torch.Tensor) -> torch.Tensor:
    return (wide.double() < _STILL_A_MASK) & wide.isfinite()
