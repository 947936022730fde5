"""What the front ends need of pooling and Andon's op table lacks, written in its ops."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from andon import ops
from andon.dtypes import f32, i64, is_float
from andon.graph import Value
from andon.sizes import Dim, ceil_div, greatest, product


@dataclasses.dataclass(frozen=True)
class Windows:
    """How windows move over the axes after [batch, channels]. Each list has an entry for each."""

    kernel: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]
    before: Sequence[Dim]
    after: Sequence[Dim]

    @property
    def attributes(self) -> dict[str, Any]:
        """As `conv` and the pools take them."""
        padding = [size for pair in zip(self.before, self.after, strict=True) for size in pair]
        return {"stride": self.stride, "dilation": self.dilation, "padding": padding}

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * gap + 1 for size, gap in zip(self.kernel, self.dilation, strict=True)]

    def reaches(self, counts: Sequence[Dim]) -> list[Dim]:
        """How many elements of each padded axis that many windows cover."""
        each = zip(counts, self.stride, self.spans, strict=True)
        return [(count - 1) * stride + span for count, stride, span in each]

    def of(self, x: Value, counts: Sequence[Dim], fill: float) -> Value:
        """[batch, channels, windows..., taps...], with `fill` where a tap lies outside `x`."""
        each = zip(self.before, self.reaches(counts), x.shape[2:], strict=True)
        pairs = [(before, reach - before - length) for before, reach, length in each]
        x = ops.pad(x, [size for pair in reversed(pairs) for size in pair], value=fill)
        for axis, (span, stride, gap) in enumerate(
            zip(self.spans, self.stride, self.dilation, strict=True), 2
        ):
            x = ops.unfold(x, axis, span, stride)[..., ::gap]
        return x

    def sums(self, x: Value, counts: Sequence[Dim]) -> Value:
        return ops.sum(self.of(x, counts, 0), list(range(x.ndim, 2 * x.ndim - 2)))

    def argmax(self, x: Value, maxima: Value) -> Value:
        """The row-major position in its image of the first element that gives each maximum."""
        counts, places = maxima.shape[2:], product(x.shape[2:])
        # Counting from 1 leaves 0 for the padding, which is never the answer.
        numbers = self.of((x.graph.arange(places) + 1).reshape(1, 1, *x.shape[2:]), counts, 0)
        taps = self.of(x, counts, 0)
        wins = _is_maximum(taps, maxima.reshape(*maxima.shape, *[1] * len(counts))) & (numbers != 0)
        return ops.min(ops.where(wins, numbers, places), list(range(x.ndim, taps.ndim))) - 1


def _is_maximum(x: Value, maximum: Value) -> Value:
    return (x == maximum) | ops.isnan(x) if is_float(x.dtype) else x == maximum


def _adaptive_taps(x: Value, axis: int, count: Dim) -> tuple[Value, Value]:
    """[count, taps]: the positions in `count` windows that cover an axis, and which are distinct.

    Window i runs from floor(i * length / count) to ceil((i + 1) * length / count). A short one
    repeats its last position.
    """
    length, graph = x.shape[axis], x.graph
    numbers = graph.arange(count).reshape(count, 1)
    ends = ((numbers + 1) * length + (count - 1)) // count
    taps = ceil_div(length, greatest(count, 1)) + 1
    positions = numbers * length // count + graph.arange(taps)
    return ops.minimum(positions, ends - 1), positions < ends


def adaptive_sums(x: Value, counts: Sequence[Dim]) -> Value:
    """Sums over the adaptive windows of the last axes. With the two sizes swapped, it is its own
    gradient."""
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        positions, distinct = _adaptive_taps(x, axis, count)
        distinct = distinct.reshape(*distinct.shape, *[1] * (x.ndim - axis - 1))
        x = ops.sum(ops.where(distinct, ops.take(x, positions, axis), 0), axis + 1)
    return x


def adaptive_areas(x: Value, counts: Sequence[Dim]) -> Value:
    """How many elements each of those windows has, as f32."""
    ones = ops.broadcast_to(x.graph.scalar(1, f32), x.shape[x.ndim - len(counts) :])
    return adaptive_sums(ones, counts)


def adaptive_max(x: Value, counts: Sequence[Dim]) -> tuple[Value, Value]:
    """The largest element of each adaptive window, and its row-major position in the last axes."""
    first = x.ndim - len(counts)
    places = product(x.shape[first:])
    numbers = x.graph.arange(places, i64).reshape(x.shape[first:])
    for axis in reversed(range(len(counts))):
        positions, _ = _adaptive_taps(numbers, axis, counts[axis])
        numbers = ops.take(numbers, positions, axis)
    taps = ops.take(x.reshape(*x.shape[:first], places), numbers, first)
    axes = list(range(first + 1, taps.ndim, 2))
    maxima = ops.max(taps, axes, keepdims=True)
    found = ops.min(ops.where(_is_maximum(taps, maxima), numbers, places), axes)
    return maxima.reshape(found.shape), found
