"""Ops that write to their operands: each computes new values, which then replace the old."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from andon.torch.eager import tensors
from andon.torch.eager.graphs import Graphs, leaves_of
from andon.torch.eager.optimisers import running_step
from andon.torch.eager.tracing import Freedom, Parameter
from andon.torch.guards.checks import Call

aten = torch.ops.aten


def as_new_value(target: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """While tracing: `value` in the type and layout of `target`, if an op may write it there."""
    torch._check(torch.can_cast(value.dtype, target.dtype) and value.ndim == target.ndim)
    for new, old in zip(value.shape, target.shape, strict=True):
        torch._check(new == old)
    return aten.copy.default(target, value)


class Writer:
    """`function` gives a list with the new value of each target."""

    def __init__(
        self,
        function: Callable[..., Sequence[torch.Tensor]],
        parameters: Sequence[Parameter],
        most: Freedom = Freedom.ALL,
        check: Callable[[Any, Any], None] | None = None,
    ) -> None:
        self._plain = Graphs(function, parameters, most, check=check)
        self._guarded = Graphs(function, parameters, most, guarded=True, check=check)

    def write(self, targets: Sequence[torch.Tensor], args: Any, kwargs: Any) -> bool:
        """Returns False, with nothing written, if the device can't compute the values."""
        step = running_step()
        if step is None or not any(map(step.watches, targets)):
            values = self._plain.run(args, kwargs)
            if values is NotImplemented:
                return False
            tensors.take_values(targets, values)
            return True
        try:
            call = Call()
            values = self._guarded.run(args, kwargs, call)
            if values is NotImplemented:
                return False
            for _, report in call.alarms:
                step.examine(targets, values, report, leaves_of(args, kwargs))
            step.write(targets, values)
        except BaseException:
            step.undo()
            raise
        return True
