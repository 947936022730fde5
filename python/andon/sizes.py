"""Arithmetic on dimensions, each an int or a `Size`. A constant result is an int."""

import math
from collections.abc import Iterable
from typing import Any, TypeAlias, overload

from andon._core import Size

Dim: TypeAlias = int | Size


def least(a: Dim, b: Dim) -> Dim:
    return Size(a).min(b)


def greatest(a: Dim, b: Dim) -> Dim:
    return Size(a).max(b)


@overload
def ceil_div(a: int, b: int) -> int: ...
@overload
def ceil_div(a: Dim, b: Dim) -> Dim: ...
def ceil_div(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


def product(sizes: Iterable[Any]) -> Dim:
    return math.prod(sizes)
