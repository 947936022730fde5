"""NumPy and PyTorch under Andon's names, so that a graph is written once for all three.

Each name is the library's own function where it has one, and else the usual spelling.
"""

from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import andon


class UnsupportedError(Exception):
    """The library has no such op."""


class Library:
    """A module, with some of its functions replaced or added."""

    def __init__(self, module: ModuleType, functions: Mapping[str, Callable[..., Any]]) -> None:
        self._module = module
        self.__dict__.update(functions)

    def __getattr__(self, name: str) -> Any:
        if not hasattr(self._module, name):
            raise UnsupportedError(name)
        self.__dict__[name] = getattr(self._module, name)
        return self.__dict__[name]


def _unsupported(*_: Any) -> Any:
    raise UnsupportedError


def _softmax(x: Any, axis: int = -1) -> Any:
    weights = np.exp(x - x.max(axis, keepdims=True))
    weights /= weights.sum(axis, keepdims=True)
    return weights


def _top_k(x: Any, k: int) -> Any:
    return np.sort(np.partition(x, -k)[..., -k:])[..., ::-1]


def _pad(x: Any, pad: Sequence[int], mode: str = "constant") -> Any:
    pairs = [(0, 0)] * (x.ndim - len(pad) // 2) + [*zip(pad[::2], pad[1::2], strict=True)][::-1]
    modes: dict[str, Any] = {"replicate": "edge", "circular": "wrap"}
    return np.pad(x, pairs, modes.get(mode, mode))


def _scatter(x: Any, indices: Any, values: Any, axis: int) -> Any:
    result = x.copy()
    np.put_along_axis(result, indices, values, axis)
    return result


def _add_rows(x: Any, rows: Any, values: Any) -> Any:
    result = x.copy()
    np.add.at(result, rows, values)
    return result


def _update_slice(result: Any, values: Any, axis: int, start: int) -> Any:
    result[(*[slice(None)] * axis, slice(start, start + values.shape[axis]))] = values
    return result


def _andon_add_rows(x: andon.Value, rows: andon.Value, values: andon.Value) -> andon.Value:
    indices = rows.reshape(-1, *[1] * (x.ndim - 1))
    return andon.scatter_add(x, andon.broadcast_to(indices, values.shape), values, 0)


ANDON = Library(
    andon,
    {
        "copy": lambda x: x,  # An output is never a view.
        "flip": lambda x, axis: andon.slice(x, axis, None, None, -1),
        "add_rows": _andon_add_rows,
    },
)

NUMPY = Library(
    np,
    {
        "copy": lambda x: x.copy(order="C"),
        "cast": lambda x, name: x.astype(_numpy_type(name)),
        "concat": np.concatenate,
        "flip": lambda x, axis: np.flip(x, axis).copy(),
        "sum": lambda x, axis=None, keepdims=False: x.sum(axis, keepdims=keepdims),
        "mean": lambda x, axis=None, keepdims=False: x.mean(axis, keepdims=keepdims),
        "relu": lambda x: np.maximum(x, 0),
        "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "softmax": _softmax,
        "argsort": lambda x: np.argsort(x, kind="stable"),
        "top_k": _top_k,
        "pad": _pad,
        "resize": _unsupported,  # NumPy's is another op.
        "scatter": _scatter,
        "add_rows": _add_rows,
        "update_slice": lambda x, *rest: _update_slice(x.copy(), *rest),
    },
)

TORCH_TYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i64": torch.int64,
    "i32": torch.int32,
    "i8": torch.int8,
    "u8": torch.uint8,
    "bool": torch.bool,
}


def _numpy_type(name: str) -> str:
    if name == "bf16":
        raise UnsupportedError(name)
    return str(TORCH_TYPES[name]).removeprefix("torch.")


def _take(x: Any, indices: Any, axis: int) -> Any:
    return functional.embedding(indices, x) if indices.ndim > 1 else x.index_select(axis, indices)


def _resize(x: Any, size: Sequence[int], mode: str) -> Any:
    return functional.interpolate(x, size, mode={"linear": "bilinear"}.get(mode, mode))


PYTORCH = Library(
    torch,
    {
        "copy": lambda x: x.clone(memory_format=torch.contiguous_format),
        "cast": lambda x, name: x.to(TORCH_TYPES[name]),
        "transpose": torch.permute,
        "flip": lambda x, axis: x.flip(axis),
        "max": lambda x, axis=(): x.amax(axis),
        "min": lambda x, axis=(): x.amin(axis),
        "var": lambda x, axis=None: x.var(axis, correction=0),
        "std": lambda x, axis=None: x.std(axis, correction=0),
        "gelu": functional.gelu,
        "silu": functional.silu,
        "softplus": functional.softplus,
        "layer_norm": lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        "rms_norm": lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-5),
        "sort": lambda x, axis=-1: x.sort(axis).values,
        "argsort": lambda x: x.argsort(stable=True),
        "top_k": lambda x, k: x.topk(k).values,
        "take": _take,
        "take_along_axis": lambda x, indices, axis: x.gather(axis, indices),
        "scatter": lambda x, indices, values, axis: x.scatter(axis, indices, values),
        "scatter_add": lambda x, indices, values, axis: x.scatter_add(axis, indices, values),
        "add_rows": lambda x, rows, values: x.index_add(0, rows, values),
        "update_slice": lambda x, *rest: _update_slice(x.clone(), *rest),
        "pad": functional.pad,
        "max_pool": functional.max_pool2d,
        "avg_pool": functional.avg_pool2d,
        "resize": _resize,
    },
)
