"""GGUF files, in which llama.cpp keeps a model's weights and settings."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any

from andon import _core
from andon._core import Tensor
from andon.errors import InputError
from andon.graph import Path


class GgufTensors(dict[str, Tensor]):
    """A file's tensors by name. Asking for one that was left out says why it was."""

    def __init__(
        self, tensors: Mapping[str, Tensor], path: str, unsupported: Mapping[str, str]
    ) -> None:
        super().__init__(tensors)
        self._reasons = {
            name: f"{path}: tensor '{name}' is in the format {format}, which Andon lacks"
            for name, format in unsupported.items()
        }

    def __missing__(self, name: str) -> Tensor:
        raise KeyError(self._reasons.get(name, name))

    def check_none_left_out(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._reasons and name not in self:
                raise InputError(self._reasons[name])


@dataclasses.dataclass(frozen=True)
class GgufFile:
    path: str
    metadata: dict[str, Any] = dataclasses.field(repr=False)
    """Bools, ints, floats, strings and lists of those."""
    tensors: dict[str, Tensor] = dataclasses.field(repr=False)
    """They are read-only, with shapes in NumPy's order."""
    unsupported: dict[str, str]
    """The tensors that were left out, each with the name of its format, which Andon lacks."""


def load_gguf(path: Path) -> GgufFile:
    """Maps the file. Any part of a split file stands for all of them."""
    path = os.fspath(path)
    metadata, tensors, unsupported = _core.load_gguf(path)
    return GgufFile(path, metadata, GgufTensors(tensors, path, unsupported), unsupported)
