"""The option `weights`, which rounds a frozen model's matrices to a block format."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import fx

from andon._core import Tensor
from andon.errors import InputError
from andon.quantization import quantize

aten = torch.ops.aten

_FORMATS = ("q8_0", "q4_0")
_BLOCK = 32
#: The positions of a product's left and right operands.
_PRODUCTS = {aten.mm.default: (0, 1), aten.addmm.default: (1, 2)}


class Rounding(NamedTuple):
    """How one parameter becomes a quantised weight."""

    format: str
    #: Blocks lie along the axis that a product sums over, so that axis is stored last.
    is_transposed: bool

    def apply(self, name: str, parameter: torch.Tensor) -> Tensor:
        try:
            return quantize(parameter.T if self.is_transposed else parameter, self.format)
        except InputError as error:
            which = "the transpose of " if self.is_transposed else ""
            raise InputError(f"{which}parameter {name!r}: {error}") from None


def weight_format(options: Mapping[str, Any]) -> str | None:
    format = options.get("weights")
    if format is not None and format not in _FORMATS:
        raise InputError(f"option 'weights' must be 'q8_0', 'q4_0' or None, not {format!r}")
    if format is not None and not options.get("freeze"):
        raise InputError("option 'weights' rounds frozen weights, so it needs 'freeze' too")
    return format


def _block_axes(matrix: fx.Node) -> Iterator[int | None]:
    """For each use, the axis along which blocks suit it. None if it is no product or embedding."""
    for user in matrix.users:
        if user.target is aten._to_copy.default:
            yield from _block_axes(user)
        elif user.target in (aten.t.default, aten.permute.default):
            swaps = user.target is aten.t.default or user.args[1][0] % 2 == 1
            yield from (axis if axis is None else axis ^ swaps for axis in _block_axes(user))
        elif user.target is aten.embedding.default:
            yield 1
        else:
            left, right = _PRODUCTS.get(user.target, (None, None))
            places = [i for i, argument in enumerate(user.args) if argument is matrix]
            yield 1 if places == [left] else 0 if places == [right] else None


def rounding_of(parameter: fx.Node, format: str | None) -> Rounding | None:
    """Only a matrix that nothing but products and embeddings read is rounded."""
    traced = parameter.meta["val"]
    if format is None or traced.ndim != 2 or not traced.is_floating_point():
        return None
    axes = set(_block_axes(parameter))
    if axes not in ({0}, {1}):
        return None
    is_transposed = axes == {0}
    fits = traced.shape[0 if is_transposed else 1] % _BLOCK == 0
    return Rounding(format, is_transposed) if fits else None
