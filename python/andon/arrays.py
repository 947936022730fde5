"""NumPy's functions that aren't ops: they give several values, or only spell another op."""

import numbers
from collections.abc import Sequence
from typing import Any

from andon import ops
from andon.errors import InputError, InputTypeError
from andon.graph import Axes, Dimension, Operand, Value

__all__ = [
    "concatenate",
    "expand_dims",
    "full_like",
    "moveaxis",
    "ones_like",
    "split",
    "square",
    "squeeze",
    "std",
    "swapaxes",
    "zeros_like",
]


def _check(name: str, x: Any) -> None:
    if not isinstance(x, Value):
        raise InputTypeError(f"{name}: x is no Value; use it on a Graph's, or under @andon.jit")


def _resolved(name: str, axes: int | Sequence[int], rank: int) -> list[int]:
    listed = list(axes) if isinstance(axes, Sequence) else [axes]
    for axis in listed:
        if not -rank <= axis < rank:
            raise InputError(f"{name}: axis {axis} is out of range for rank {rank}")
    resolved = [axis % rank for axis in listed]
    if len(set(resolved)) < len(resolved):
        raise InputError(f"{name}: the axes {listed} name one twice")
    return resolved


def split(x: Value, indices_or_sections: int | Sequence[Dimension], axis: int = 0) -> list[Value]:
    """That many equal sections of `axis`, or the slices before, between and after the indices."""
    _check("split", x)
    parts = indices_or_sections
    return x.graph._split(x, int(parts) if isinstance(parts, numbers.Integral) else parts, axis)


def concatenate(parts: Sequence[Value], axis: int | None = 0) -> Value:
    """`concat`. With no axis, the parts are flattened first."""
    if axis is None:
        return ops.concat([part.reshape(-1) for part in parts])
    return ops.concat(parts, axis)


def expand_dims(x: Value, axis: int | Sequence[int]) -> Value:
    """`x` with a new axis of size 1 at each of these places of the result."""
    _check("expand_dims", x)
    shape = list(x.shape)
    added = len(axis) if isinstance(axis, Sequence) else 1
    for place in sorted(_resolved("expand_dims", axis, x.ndim + added)):
        shape.insert(place, 1)
    return x.reshape(shape)


def squeeze(x: Value, axis: Axes = None) -> Value:
    """`x` without these axes, by default all whose size is the constant 1."""
    _check("squeeze", x)
    ones = [place for place, size in enumerate(x.shape) if size == 1]
    dropped = ones if axis is None else _resolved("squeeze", axis, x.ndim)
    for place in dropped:
        if place not in ones and isinstance(x.shape[place], int):
            raise InputError(f"squeeze: the size of axis {place} of {x!r} is not 1")
        if place not in ones:  # This has each call check it.
            x = ops.broadcast_to(x, (*x.shape[:place], 1, *x.shape[place + 1 :]))
    return x.reshape([size for place, size in enumerate(x.shape) if place not in dropped])


def swapaxes(x: Value, axis1: int, axis2: int) -> Value:
    _check("swapaxes", x)
    [first], [second] = (_resolved("swapaxes", axis, x.ndim) for axis in (axis1, axis2))
    order = list(range(x.ndim))
    order[first], order[second] = second, first
    return ops.transpose(x, order)


def moveaxis(x: Value, source: int | Sequence[int], destination: int | Sequence[int]) -> Value:
    """Moves axes to new places, and keeps the others in their order."""
    _check("moveaxis", x)
    moved, places = (_resolved("moveaxis", axes, x.ndim) for axes in (source, destination))
    if len(moved) != len(places):
        raise InputError(f"moveaxis: {len(moved)} axes can't go to {len(places)} places")
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return ops.transpose(x, order)


def square(x: Value) -> Value:
    return ops.mul(x, x)


def std(x: Value, axis: Axes = None, keepdims: bool = False, *, ddof: int = 0) -> Value:
    """The square root of `var`."""
    _check("std", x)
    # A variance may overflow 16 bits where its root doesn't.
    wide = x.astype("f32") if x.dtype.name in ("f16", "bf16") else x
    return ops.sqrt(ops.var(wide, axis, keepdims, ddof=ddof)).astype(x.dtype)


def full_like(x: Value, fill_value: Operand, dtype: Any = None) -> Value:
    """`fill_value` in the shape of `x`, and by default in its type."""
    _check("full_like", x)
    dtype = x.dtype if dtype is None else dtype
    if isinstance(fill_value, Value):
        return ops.broadcast_to(fill_value.astype(dtype), x.shape)
    return ops.broadcast_to(x.graph.scalar(fill_value, dtype), x.shape)


def zeros_like(x: Value, dtype: Any = None) -> Value:
    return full_like(x, 0, dtype)


def ones_like(x: Value, dtype: Any = None) -> Value:
    return full_like(x, 1, dtype)
