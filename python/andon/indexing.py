"""NumPy's indexing of a Value, in slices and gathers."""

import numbers
from typing import Any

import numpy as np

from andon import ops
from andon._core import DType, Size
from andon.errors import InputError, InputTypeError
from andon.graph import Value


def index(x: Value, key: Any) -> Value:
    parts = [_converted(x, part) for part in (key if isinstance(key, tuple) else (key,))]
    used = sum(part is not None and part is not ... for part in parts)
    if used > x.ndim or sum(part is ... for part in parts) > 1:
        raise InputError(f"too many indices for {x!r}")

    result, axis = x, 0
    gathered: dict[int, Value] = {}
    for part in parts:
        if part is ...:
            axis += x.ndim - used
        elif isinstance(part, int | Size):
            result = _pick(result, axis, part)
        else:
            if part is None:
                result = result.reshape((*result.shape[:axis], 1, *result.shape[axis:]))
            elif isinstance(part, slice):
                step = 1 if part.step is None else part.step
                result = ops.slice(result, axis, part.start, part.stop, step)
            else:
                gathered[axis] = part
            axis += 1
    if not gathered:
        return result

    axes = list(gathered)
    # NumPy puts the indices' shape first unless they are neighbours in the key, with its integers.
    picks = [i for i, part in enumerate(parts) if isinstance(part, Value | Size | int)]
    if picks[-1] - picks[0] >= len(picks):
        result = ops.transpose(result, axes + [i for i in range(result.ndim) if i not in axes])
        axes = list(range(len(axes)))
    if len(axes) == 1:
        return ops.take(result, next(iter(gathered.values())), axes[0])
    return ops.take_nd(result, *gathered.values(), axes=axes)


def _converted(x: Value, part: Any) -> Any:
    """One of None, `...`, a slice, an int, a Size, and a Value of integers."""
    if part is None or part is ... or isinstance(part, slice | Size):
        return part
    if isinstance(part, numbers.Integral) and not isinstance(part, bool):
        return int(part)
    if isinstance(part, list | range):
        part = np.asarray(part, None if part else np.int64)
    if hasattr(part, "__dlpack__"):
        part = x.graph.constant(part)
    if not isinstance(part, Value):
        raise InputTypeError(f"a Value can't be indexed by {type(part).__name__}")
    if part.dtype == DType.bool:
        raise InputTypeError("a mask as an index gives a shape that depends on data; use where")
    return part


def _pick(x: Value, axis: int, start: int | Size) -> Value:
    size = x.shape[axis]
    if isinstance(start, int) and isinstance(size, int) and not -size <= start < size:
        raise IndexError(f"index {start} is out of range for axis {axis} of {x!r}")
    from_end = isinstance(start, int) and start < 0
    picked = ops.narrow(x, axis, start + size if from_end else start, 1)
    return picked.reshape((*x.shape[:axis], *x.shape[axis + 1 :]))
