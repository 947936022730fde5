"""Resize and GridSample, which interpolate between an input's elements."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import andon
from andon import Value
from andon.errors import InputError
from andon.onnx.known import Array, Known
from andon.onnx.node import Node, define
from andon.sizes import Dim, greatest, product

_TRANSFORMS = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
    "tf_half_pixel_for_nn", "tf_crop_and_resize",
)  # fmt: skip
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_MOST_UNROLLED_TAPS = 4


def _near_cubic(distance: Any, a: float) -> Any:
    """Keys's kernel, for distances up to 1."""
    return (distance * (a + 2) - (a + 3)) * distance * distance + 1


def _far_cubic(distance: Any, a: float) -> Any:
    """The same, from 1 to 2."""
    return (((distance - 5) * distance + 8) * distance - 4) * a


@dataclasses.dataclass(frozen=True)
class _Axis:
    """One that is resized. Without a `scale`, the ratio of the two lengths is the scale."""

    number: int
    length: Dim
    count: Dim
    scale: float | None
    region: tuple[float, float] = (0, 1)


class _Resizer:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._mode = node.choice("mode", "nearest", "linear", "cubic")
        self._is_old = node.op == "Upsample" or node.version < 11
        self.transform = node.choice("coordinate_transformation_mode", *_TRANSFORMS)
        self._rounding = node.choice("nearest_mode", *_ROUNDINGS)
        if self._is_old:
            self.transform, self._rounding = "asymmetric", "floor"
        self._a = node.get("cubic_coeff_a", -0.75)
        self._excludes = node.get("exclude_outside", 0)
        self._antialias = node.get("antialias", 0)
        self._outside = node.get("extrapolation_value", 0.0)

    def resize(self, axes: list[_Axis]) -> Value:
        x = self._node.tensor() if self._mode == "nearest" else self._node.wide()
        masks = []
        for axis in reversed(axes):
            if self._is_andons(axis):
                # `resize` takes the last axes, and leaves those alone whose size stays.
                size = [axis.count, *x.shape[axis.number + 1 :]]
                corners = self._mode != "nearest" and self.transform == "align_corners"
                x = andon.resize(x, size, self._mode, corners)
                continue
            positions = self._positions(axis)
            x = self._interpolate(x, axis, positions)
            if self.transform == "tf_crop_and_resize":
                inside = (positions >= 0) & (positions <= self._node.fixed(axis.length) - 1)
                masks.append(self._table(inside, x.ndim - axis.number - 1))
        if masks:
            x = andon.where(functools.reduce(operator.and_, masks), x, self._outside)
        return x.astype(self._node.dtype())

    def _is_andons(self, axis: _Axis) -> bool:
        """Whether `andon.resize` does the same. It needs no table, so the sizes may be dynamic."""
        if self._antialias or (axis.scale is not None and not axis.scale.is_integer()):
            return False
        centred = self.transform in ("half_pixel", "half_pixel_symmetric") or (
            self.transform == "pytorch_half_pixel" and axis.count != 1 and self._grows(axis)
        )
        if self._mode != "nearest":
            is_usual = self._mode == "linear" or (self._a == -0.75 and not self._excludes)
            return is_usual and (centred or self.transform == "align_corners")
        if self.transform == "asymmetric" and self._rounding == "floor":
            return axis.scale is not None or not isinstance(axis.count - axis.length, int)
        return centred and axis.scale is not None and self._rounding.startswith("round")

    @staticmethod
    def _grows(axis: _Axis) -> bool:
        """Whether a dynamic count is sure to be more than 1."""
        return isinstance(axis.count, int) or (axis.scale or 0) > 1

    def _scale(self, axis: _Axis) -> float:
        return axis.scale or self._node.fixed(axis.count) / max(self._node.fixed(axis.length), 1)

    def _positions(self, axis: _Axis) -> Array:
        """Where each result lies in the input."""
        length, count = self._node.fixed(axis.length), self._node.fixed(axis.count)
        scale, numbers = self._scale(axis), np.arange(count, dtype=np.float64)
        width = count if axis.scale is None else scale * length
        if self.transform in ("align_corners", "tf_crop_and_resize"):
            first, last = axis.region
            if width == 1:
                middle = (first + last) / 2 if self.transform == "tf_crop_and_resize" else 0
                return numbers + middle * (length - 1)
            return first * (length - 1) + numbers * (last - first) * (length - 1) / (width - 1)
        if self.transform == "asymmetric":
            return numbers * length / width
        if self.transform == "pytorch_half_pixel" and count == 1:
            return numbers
        shift = 0 if self.transform == "tf_half_pixel_for_nn" else -0.5
        if self.transform == "half_pixel_symmetric" and width:
            shift += length / 2 * (1 - count / width)
        return (numbers + 0.5) * length / width + shift

    def _table(self, array: Array, later_axes: int = 0) -> Value:
        array = array.reshape(*array.shape, *[1] * later_axes)
        return Known(array, array.dtype).add_to(self._node.graph)

    def _interpolate(self, x: Value, axis: _Axis, positions: Array) -> Value:
        last, scale = self._node.fixed(axis.length) - 1, self._scale(axis)

        def take(taps: Array) -> Value:
            return andon.take(x, self._table(np.clip(taps, 0, last).astype(np.int64)), axis.number)

        if self._mode == "nearest":
            return take(
                _ROUNDINGS["ceil" if self._is_old and scale < 1 else self._rounding](positions)
            )
        # Against aliasing, the kernel is stretched to cover the elements that shrinking skips.
        stretch = max(1 / scale, 1) if self._antialias and scale else 1
        radius = math.ceil(stretch * (1 if self._mode == "linear" else 2))
        taps = np.floor(positions)[:, None] + np.arange(1 - radius, 1 + radius)
        distance = np.abs(taps - positions[:, None]) / stretch
        weights = np.maximum(1 - distance, 0)
        if self._mode == "cubic":
            far = np.where(distance < 2, _far_cubic(distance, self._a), 0)
            weights = np.where(distance <= 1, _near_cubic(distance, self._a), far)
        if self._excludes:
            weights = np.where((taps >= 0) & (taps <= last), weights, 0)
        totals = weights.sum(1, keepdims=True)
        weights = (weights / np.where(totals == 0, 1, totals)).astype(np.float32)
        later = x.ndim - axis.number - 1
        if 2 * radius > _MOST_UNROLLED_TAPS:
            return andon.sum(take(taps) * self._table(weights, later), axis.number + 1)
        terms = [
            take(taps[:, i]) * self._table(weights[:, i].copy(), later) for i in range(2 * radius)
        ]
        return functools.reduce(operator.add, terms)


def _scaled(node: Node, length: Dim, scale: float) -> Dim:
    if not scale > 0:
        raise InputError(f"a scale is {scale}, and must be positive")
    if scale.is_integer():
        return length * int(scale)
    return int(np.float32(node.fixed(length)) * np.float32(scale))


def _resized_axes(node: Node, crops: bool) -> list[_Axis]:
    shape = node.shape()
    numbers = [node.axis(axis) for axis in node.get("axes", range(len(shape)))]
    lengths = [shape[number] for number in numbers]
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    at = 1 if node.op == "Upsample" or node.version < 11 else 2
    scales: list[Any] = node.get("scales", [])
    if node.has(at) and node.shape(at) != [0]:
        scales = node.array(at).ravel().tolist()
    if scales:
        if node.has(3) and node.shape(3) != [0]:
            raise InputError("it has both scales and sizes")
        counts = [_scaled(node, *pair) for pair in zip(lengths, scales, strict=True)]
    else:
        counts, scales = node.sizes(3), [None] * len(numbers)
        if policy != "stretch":
            ratios = [
                node.fixed(n) / node.fixed(old) for n, old in zip(counts, lengths, strict=True)
            ]
            scales = [(min if policy == "not_larger" else max)(ratios)] * len(numbers)
            counts = [int(scales[0] * length + 0.5) for length in lengths]
    regions = [(0.0, 1.0)] * len(numbers)
    if crops:
        ends = node.array(1).ravel().tolist()
        regions = list(zip(ends[: len(numbers)], ends[len(numbers) :], strict=True))
    node.ignore(1)  # Only cropping reads the region.
    axes = [_Axis(*each) for each in zip(numbers, lengths, counts, scales, regions, strict=True)]
    return [
        axis
        for axis in axes
        if axis.count != axis.length or axis.scale not in (None, 1) or axis.region != (0, 1)
    ]


@define("Resize", "Upsample")
def _resize(node: Node) -> Value:
    resizer = _Resizer(node)
    return resizer.resize(_resized_axes(node, resizer.transform == "tf_crop_and_resize"))


def _reflected(position: Value, length: Dim, corners: bool) -> Value:
    """Mirrored at the outer elements' centres, or without `corners` at their edges."""
    margin, span = (0, greatest(length - 1, 1)) if corners else (0.5, length)
    return span - abs((position + margin) % (2 * span) - span) - margin


@dataclasses.dataclass(frozen=True)
class _Tap:
    index: Value
    weight: Value | float
    is_inside: Value


def _grid_taps(node: Node, coordinate: Value, length: Dim) -> list[_Tap]:
    """The elements along one axis that each point of the grid mixes."""
    mode = node.choice("mode", "linear", "bilinear", "nearest", "cubic", "bicubic")
    padding = node.choice("padding_mode", "zeros", "border", "reflection")
    corners = bool(node["align_corners"])
    position = (
        (coordinate + 1) * (length - 1) / 2 if corners else ((coordinate + 1) * length - 1) / 2
    )
    below = andon.floor(position)
    t = position - below
    weights: dict[int, Value | float] = {0: 1 - t, 1: t}
    if mode == "nearest":
        below = andon.round(
            _reflected(position, length, corners) if padding == "reflection" else position
        )
        weights = {0: 1}
    elif mode.endswith("cubic"):
        near = [_near_cubic(distance, -0.75) for distance in (t, 1 - t)]
        weights = {
            -1: _far_cubic(t + 1, -0.75),
            0: near[0],
            1: near[1],
            2: _far_cubic(2 - t, -0.75),
        }
    taps = []
    for offset, weight in weights.items():
        at = below + offset
        if padding == "reflection" and mode != "nearest":
            at = _reflected(at, length, corners)
        index = at.astype(andon.i64)
        within = andon.clip(index, 0, length - 1)
        taps.append(_Tap(within, weight, within == (index if padding == "zeros" else within)))
    return taps


@define("GridSample")
def _grid_sample(node: Node) -> Value:
    (batch, channels, *lengths), (_, *counts, rank) = node.shape(), node.shape(1)
    if len(counts) != len(lengths) or (isinstance(rank, int) and rank != len(lengths)):
        raise InputError(f"the grid {node.shape(1)} doesn't fit the input {node.shape()}")
    x = node.wide().reshape(batch, channels, product(lengths))
    grid = node.wide(1).reshape(node.shape(1)[0], 1, product(counts), len(lengths))
    terms = []
    # A point's coordinates start with that along the last axis.
    for taps in itertools.product(
        *(_grid_taps(node, grid[..., -1 - axis], length) for axis, length in enumerate(lengths))
    ):
        index = taps[0].index
        for tap, length in zip(taps[1:], lengths[1:], strict=True):
            index = index * length + tap.index
        is_inside = functools.reduce(operator.and_, (tap.is_inside for tap in taps))
        element = andon.where(is_inside, andon.take_along_axis(x, index, 2), 0)
        terms.append(element * functools.reduce(operator.mul, (tap.weight for tap in taps)))
    y: Value = functools.reduce(operator.add, terms)
    return y.reshape(batch, channels, *counts).astype(node.dtype())
