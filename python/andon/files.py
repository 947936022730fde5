"""Tensor files. Every write is atomic."""

import os
from collections.abc import Mapping
from typing import Any

from andon import _core
from andon._core import Tensor
from andon.dtypes import as_dtype
from andon.graph import Path


def load_npy(path: Path, dtype: Any = None) -> Tensor:
    """With `dtype`, NumPy's default f64 or i64 is narrowed to it, unless a value doesn't fit."""
    return _core.load_npy(os.fspath(path), None if dtype is None else as_dtype(dtype))


def save_npy(path: Path, tensor: Any) -> None:
    _core.save_npy(os.fspath(path), tensor)


def load_safetensors(path: Path) -> dict[str, Tensor]:
    """Maps the file, or the shards that a `.index.json` lists. The tensors are read-only."""
    return _core.load_safetensors(os.fspath(path))


def save_safetensors(path: Path, tensors: Mapping[str, Any]) -> None:
    _core.save_safetensors(os.fspath(path), dict(tensors))
