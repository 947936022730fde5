"""What is remembered of earlier calls, so that a later diagnosis can go back into them."""

import math
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from andon.torch.guards import frames
from andon.torch.guards.checks import may_be_bad
from andon.torch.guards.diagnosis import Diagnosis, Provenance

# Only the latest calls are remembered, since each holds its arguments.
_MAX_CALLS = 8
# A call also holds those that its bad arguments came from, which in a loop would never end.
_MAX_DEPTH = 32


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _place(tensor: torch.Tensor) -> Any:
    if tensor.layout != torch.strided or tensor.is_nested:
        return id(tensor)
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


@dataclass
class _Remembered:
    diagnosis: Diagnosis
    bad: Mapping[fx.Node, torch.Tensor]

    def __post_init__(self) -> None:
        known = self.diagnosis.replay.known.values()
        self._read = [(each, _version(each)) for each in known if isinstance(each, torch.Tensor)]
        self._versions = {node: _version(tensor) for node, tensor in self.bad.items()}

    def can_be_replayed(self) -> bool:
        return all(_version(tensor) == version for tensor, version in self._read)

    def find(self, tensor: torch.Tensor) -> fx.Node | None:
        for node, bad in self.bad.items():
            if _place(bad) == _place(tensor) and _version(bad) == self._versions[node]:
                return node
        return None


class BadValues(threading.local):
    """The calls that gave a bad value at a graph break, each program's latest, oldest first."""

    def __init__(self) -> None:
        self.calls: dict[object, _Remembered] = {}

    def remember(self, program: object, diagnosis: Diagnosis, bad: Mapping[fx.Node, Any]) -> None:
        self.calls[program] = _Remembered(diagnosis, bad)
        if len(self.calls) > _MAX_CALLS:
            del self.calls[next(iter(self.calls))]

    def hold_minus_inf(self) -> bool:
        tensors = (tensor for call in self.calls.values() for tensor in call.bad.values())
        return any(x.layout == torch.strided and (x == -math.inf).any() for x in tensors)

    def provenance(self, tensor: Any, backward: bool) -> Provenance | None:
        """The remembered value that `tensor` is; or else the latest one that it may come from."""
        calls = list(self._replayable(backward)) if may_be_bad(tensor) else []
        for call in calls:
            if (node := call.find(tensor)) is not None:
                return Provenance(call.diagnosis, node)
        if calls and (backward or frames.may_be_intermediate(tensor)):
            return Provenance(calls[0].diagnosis, next(iter(calls[0].bad)), exact=False)
        return None

    def _replayable(self, backward: bool) -> Iterator[_Remembered]:
        for call in reversed(self.calls.values()):
            same_pass = call.diagnosis.replay.program.traced.backward == backward
            if same_pass and call.diagnosis.depth < _MAX_DEPTH and call.can_be_replayed():
                yield call


bad_values = BadValues()
