"""Finds the operand element that made a result of PyTorch's bad, by experiment."""

import bisect
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from andon.torch.fallbacks import can_repeat
from andon.torch.guards.checks import elements, may_be_bad
from andon.torch.storage import on_host

Index = tuple[int, ...]

# Takes the place of a bad element. It is within the domain of nearly every op.
_HEALTHY = 0.5


def as_tensor(value: Any) -> torch.Tensor:
    if isinstance(value, float):
        return torch.tensor(value, dtype=torch.float64)
    return elements(on_host(value))


def number_at(value: Any, index: Index) -> float:
    """An element. Of a complex one, the part that is worse."""
    number = complex(as_tensor(value)[index].item())
    return number.imag if math.isfinite(number.real) and number.imag != 0 else number.real


def unravel(position: int, shape: torch.Size) -> Index:
    return tuple(position // math.prod(shape[i + 1 :]) % size for i, size in enumerate(shape))


def producer(node: fx.Node) -> fx.Node:
    """The op that made a node, which may be one of several results."""
    return producer(node.args[0]) if node.target is operator.getitem else node


def _pick(node: fx.Node, results: Any) -> Any:
    return (
        _pick(node.args[0], results)[node.args[1]] if node.target is operator.getitem else results
    )


def _suspects(
    operands: dict[fx.Node, torch.Tensor], masks: Callable[[fx.Node], torch.Tensor]
) -> list[tuple[fx.Node, torch.Tensor]]:
    """The positions of the bad elements, in groups: NaNs, then infinities, then masks."""
    groups = []
    for node, tensor in operands.items():
        masked = masks(node) if (tensor == -math.inf).any() else torch.tensor(False)
        for rank, bad in enumerate((tensor.isnan(), tensor.isinf() & ~masked, masked)):
            if bad.any():
                groups.append((rank, node, bad.flatten().nonzero().flatten()))
    return [(node, positions) for _, node, positions in sorted(groups, key=lambda x: x[0])]


def find_culprit(
    node: fx.Node,
    index: Index,
    value: Callable[[fx.Node], Any],
    masks: Callable[[fx.Node], torch.Tensor],
) -> tuple[fx.Node, Index] | None:
    """The element to blame for `node[index]`, or None if the op made that from healthy ones.

    The op runs with its operands' bad elements replaced by healthy ones, and these are put back
    until the fault returns. So a NaN that the op drops or ignores is never blamed.
    """
    op = producer(node)
    operands = {
        each: as_tensor(value(each))
        for each in op.all_input_nodes
        if may_be_bad(value(each)) or isinstance(value(each), float)
    }
    groups = _suspects(operands, masks)
    fault = repr(number_at(value(node), index))

    def fails_with(count: int) -> bool:
        """Whether the first `count` suspects are enough to cause the fault."""
        healed = {}
        for each, positions in groups:
            if each not in healed:
                healed[each] = operands[each].clone(memory_format=torch.contiguous_format)
            healed[each].view(-1)[positions[max(count, 0) :]] = _HEALTHY
            count -= len(positions)
        for each in healed:
            healed[each] = healed[each].item() if isinstance(value(each), float) else healed[each]
        args, kwargs = fx.node.map_arg((op.args, op.kwargs), lambda x: healed.get(x, value(x)))
        try:
            return repr(number_at(_pick(node, op.target(*args, **kwargs)), index)) == fault
        except (RuntimeError, IndexError):  # It refuses the healthy elements, or changes its shape.
            return False

    # An op that can't be run again, or that never fails again, is blamed on its first suspect.
    total = sum(len(positions) for _, positions in groups)
    needed = bisect.bisect_left(range(total + 1), True, key=fails_with) if can_repeat(op) else 1
    if needed == 0 or total == 0:
        return None
    needed = 1 if needed > total else needed
    for each, positions in groups:
        if needed <= len(positions):
            return each, unravel(int(positions[needed - 1]), operands[each].shape)
        needed -= len(positions)
    return None
