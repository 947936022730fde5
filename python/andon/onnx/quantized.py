"""Quantised initialisers, which stay quantised on their way to a product or a gather."""

import copy
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

import andon
from andon import Graph, Tensor, Value
from andon.onnx.known import CODE_TYPES, Array, Known, andon_type, widened


class Weights:
    """Gives weights their names, and adds those that are derived from initialisers once each."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._derived: dict[Hashable, Value] = {}
        self.names: set[str] = set()

    def unique(self, name: str) -> str:
        while name in self.names:
            name += "_"
        self.names.add(name)
        return name

    def derived(self, key: Hashable, name: str, make: Callable[[], Tensor | Array]) -> Value:
        if key not in self._derived:
            name = self.unique(name)
            with self._graph.source(name=name):
                self._derived[key] = self._graph.weight(name, make())
        return self._derived[key]


def from_codes(codes: Array, scales: Array, zeros: Array, bits: int, group: int = 0) -> Tensor:
    arrays = (codes, scales.astype(np.float32), zeros)
    codes, scales, zeros = map(np.ascontiguousarray, arrays)
    return andon.from_codes(codes, scales, zeros, max(bits, 4), group)


class Dequantized(Known):
    """What DequantizeLinear makes of initialisers.

    A quantised weight's groups lie along the axis that its reader sums over. So this enters the
    graph only when an op reads it, and says which axis that is.
    """

    def __init__(
        self,
        weights: Weights,
        parts: tuple[Known, Known, Known | None],
        dtype: np.dtype[Any],
        axis: int | None,
        block: int,
        computed: Callable[[], Value],
    ) -> None:
        """`parts` are the codes, the scales and the zero points.

        The last two vary along `axis`, by blocks unless `block` is 0. `computed` adds the
        arithmetic to the graph instead, for a reader that can't take a quantised weight.
        """
        self.dtype, self.name = dtype, parts[0].name
        self._weights, self._parts, self._axis, self._block = weights, parts, axis, block
        self._computed = functools.cache(computed)
        self._order = list(range(len(parts[0].shape)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._parts[0].shape[axis] for axis in self._order)

    @property
    def foldable(self) -> bool:
        return False

    def transposed(self, order: Sequence[int]) -> "Dequantized":
        result = copy.copy(self)
        result._order = [self._order[axis] for axis in order]
        return result

    def add_to(self, graph: Graph) -> Value:
        return _permuted(self._computed(), self._order)

    def along(self, graph: Graph, axes: Sequence[int]) -> Value:
        """The values, from a quantised weight whose rows run along `axes`, if one can hold them."""
        inner = [self._order[axis] for axis in axes]
        outer = [axis for axis in sorted(self._order) if axis not in inner]
        fits = inner == [self._axis] if self._block else self._axis not in inner
        if not fits:
            return self.add_to(graph)
        order = outer + inner
        key = (*self._parts, self._axis, self._block, tuple(outer), tuple(inner))
        weight = self._weights.derived(
            key, f"{self.name}.quantized", lambda: self._stored(order, len(outer))
        )
        values = weight.astype(andon_type(self.dtype))
        values = values.reshape([self._parts[0].shape[axis] for axis in order])
        return _permuted(values, [order.index(axis) for axis in self._order])

    def _stored(self, order: list[int], outer_rank: int) -> Tensor:
        codes, scales, zeros = self._parts
        shape = [-1 if axis == self._axis else 1 for axis in range(len(order))]

        def rows(array: Array) -> Array:
            array = array.transpose(order)
            return array.reshape(*array.shape[:outer_rank], math.prod(array.shape[outer_rank:]))

        def by_group(array: Array) -> Array:
            return rows(array if self._block else array.reshape(shape))

        zero_points = zeros.array if zeros else np.zeros(scales.shape, codes.dtype)
        return from_codes(
            rows(widened(codes.array)),
            by_group(scales.array),
            by_group(widened(zero_points)),
            CODE_TYPES[codes.dtype].bits,
            self._block,
        )


def _permuted(x: Value, order: list[int]) -> Value:
    return x if order == sorted(order) else andon.transpose(x, order)
