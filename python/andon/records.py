"""The plain values that the library hands out."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from andon._core import DType, Size


@dataclass(frozen=True)
class Source:
    """Where a value came from. Any field may be empty."""

    op: str = ""
    name: str = ""
    file: str = ""
    line: int = 0


@dataclass(frozen=True)
class Port:
    """A declared input, weight or output."""

    name: str
    dtype: DType
    shape: tuple[Size | int, ...]


@dataclass(frozen=True)
class FaultStep:
    """One element on the path from a fault's origin to the guard that caught it."""

    source: Source
    primitive: str
    index: tuple[int, ...]
    value: float


@dataclass(frozen=True)
class GuardReport:
    """What a tripped guard found. `kind` is "NaN", "+Inf", "-Inf" or "deviation"."""

    kind: str
    origin: FaultStep
    operands: tuple[float, ...]
    cause: str
    chain: tuple[FaultStep, ...]
    output: str
    index: tuple[int, ...]
    reproducer: str
    message: str
    #: For a deviation: the reference's value, and how far from it the kernel's could be.
    expected: float
    tolerance: float

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Device:
    """`id` is what the option `device` takes. `unusable` says why Andon can't run on it."""

    id: str
    name: str
    driver: str
    hardware_gpu: bool
    unusable: str


@dataclass(frozen=True)
class Statistics:
    """Counts for the whole process. `kernels_compiled` leaves out those that a cache held."""

    kernels_compiled: int
    diagnoses: int


@dataclass(frozen=True)
class CacheInfo:
    """The disk cache of compiled kernels. `unusable` says why it is not in use."""

    directory: str
    unusable: str
    entries: int
    bytes: int
    max_bytes: int


class Summary(dict[str, Any]):
    """The JSON that the `andon` command gives, which prints as its table."""

    def __init__(self, table: str, as_json: str) -> None:
        super().__init__(json.loads(as_json))
        self._table = table

    def __str__(self) -> str:
        return self._table


class Plan(Summary):
    """The kernels of a graph, as `andon plan` gives them."""

    @property
    def skeletons(self) -> list[str]:
        """Each kernel's skeleton, in the order in which they run."""
        return [kernel["skeleton"] for kernel in self["kernels"]]


class Profile(Summary):
    """Where a call's time goes, as `andon bench` gives it."""
