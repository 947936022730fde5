"""What a program checks while it runs, and what one call has noticed."""

import cmath
import enum
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from andon.records import GuardReport

#: The op name of the guards that stand in for an output's own, to check it for -Inf as well.
RESULT_GUARD = "the check of a result"


class Check(enum.Enum):
    FINITE = enum.auto()
    FINITE_OR_MASK = enum.auto()  # A mask's -Inf passes.


def may_be_bad(traced: Any) -> bool:
    return isinstance(traced, torch.Tensor) and (traced.is_floating_point() or traced.is_complex())


def elements(tensor: torch.Tensor) -> torch.Tensor:
    """The stored elements, as a strided tensor of a type that PyTorch can compute on."""
    if tensor.layout == torch.sparse_coo:
        tensor = tensor._values()
    elif tensor.is_mkldnn:
        tensor = tensor.to_dense()
    elif tensor.layout != torch.strided or tensor.is_nested:
        tensor = tensor.values()
    if tensor.dtype == torch.complex32:
        return tensor.to(torch.complex64)
    return tensor.float() if tensor.itemsize == 1 else tensor


def is_finite(tensor: torch.Tensor) -> bool:
    tensor = elements(tensor)
    if tensor.dtype == torch.float16 and tensor.numel():  # Its sum would often overflow.
        return math.isfinite(tensor.amax().item() - tensor.amin().item())
    return cmath.isfinite(tensor.sum().item()) or bool(tensor.isfinite().all())


class Call:
    """One run of a program."""

    __slots__ = ("alarms", "kept", "may_update", "scan_failed")

    def __init__(self, may_update: bool = True) -> None:
        #: False if the call may be stopped even though its own guards pass.
        self.may_update = may_update
        #: Each tripped guard's report, with the nodes behind the inputs of its graph.
        self.alarms: list[tuple[Mapping[str, fx.Node], GuardReport]] = []
        #: By name, the results of the ops that a diagnosis can't run again.
        self.kept: dict[str, Any] = {}
        self.scan_failed = False

    def keep(self, name: str, value: Any) -> None:
        self.kept[name] = value

    def scan(self, tensor: torch.Tensor | None) -> None:
        if tensor is not None and not is_finite(tensor):
            self.scan_failed = True

    def scan_but_for_masks(self, tensor: torch.Tensor | None) -> None:
        if tensor is None or tensor.is_complex():
            self.scan(tensor)
        elif tensor.numel() and not elements(tensor).amax().item() < math.inf:
            self.scan_failed = True
