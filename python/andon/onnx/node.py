"""What an op's definition sees of a node, and the table of those definitions."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from andon import DType, Graph, Size, Value
from andon.errors import InputError
from andon.onnx.errors import RefusalError
from andon.onnx.known import Array, Entry, Known, andon_type, type_of
from andon.sizes import Dim

Results: TypeAlias = Entry | Sequence[Entry]
Attributes: TypeAlias = Mapping[str, Any]


@dataclasses.dataclass
class Node:
    op: str
    version: int
    """The opset in which the op last changed."""
    attributes: Attributes
    """With the defaults that the op's schema gives. Tensors are `Known`."""
    inputs: Sequence[Entry | None]
    output_count: int
    graph: Graph
    origins: Callable[[Value], frozenset[str]]
    """The model's inputs that a value is computed from."""
    expand: Callable[[], Results]
    """Imports the function by which ONNX defines the op."""
    inline: Callable[[Any], Results]
    """Imports a subgraph."""

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def entry(self, index: int) -> Entry:
        entry = self.inputs[index] if index < len(self.inputs) else None
        if entry is None:
            raise InputError(f"input {index} is missing")
        return entry

    def shape(self, index: int = 0) -> list[Dim]:
        return list(self.entry(index).shape)

    def dtype(self, index: int = 0) -> DType:
        return andon_type(type_of(self.entry(index)))

    def tensor(self, index: int = 0) -> Value:
        entry = self.entry(index)
        return entry.add_to(self.graph) if isinstance(entry, Known) else entry

    def tensors(self) -> list[Value]:
        return [self.tensor(index) for index in range(len(self.inputs))]

    def foldable(self, index: int = 0) -> Known | None:
        entry = self.entry(index)
        return entry if isinstance(entry, Known) and entry.foldable else None

    def all_foldable(self) -> list[Known]:
        """All the inputs if every one can be folded, and otherwise an empty list."""
        known = [entry for entry in self.inputs if isinstance(entry, Known) and entry.foldable]
        return known if len(known) == len(self.inputs) else []

    def array(self, index: int) -> Array:
        """The elements of an input that must be known at import, such as a shape."""
        entry = self.entry(index)
        if not isinstance(entry, Known):
            what = f"{self.op} whose input {index} is known only when the model runs"
            raise RefusalError(what, self.origins(entry))
        return entry.array

    def sizes(self, index: int) -> list[Dim]:
        return self.array(index).ravel().tolist()

    def fixed(self, size: Dim) -> int:
        if isinstance(size, Size):
            raise RefusalError(f"{self.op} over a dynamic size", frozenset())
        return size

    def integers(self, index: int) -> list[int]:
        return [self.fixed(size) for size in self.sizes(index)]

    def axis(self, axis: int, rank: int | None = None) -> int:
        """Resolves a negative axis. `rank` defaults to the first input's."""
        rank = len(self.shape()) if rank is None else rank
        if not -rank <= axis < rank:
            raise InputError(f"axis {axis} is out of range for rank {rank}")
        return axis % rank

    def axes(self, index: int = 1) -> list[int]:
        """The axes, which later opsets give as an input and earlier ones as an attribute."""
        return self.integers(index) if self.has(index) else list(self.get("axes", []))

    def full(self, shape: Sequence[Dim], number: float, dtype: DType) -> Value:
        return self.graph.apply("broadcast_to", self.graph.scalar(number, dtype), shape=shape)


Build: TypeAlias = Callable[[Node], Results]
Check: TypeAlias = Callable[[Attributes, int], None]


@dataclasses.dataclass(frozen=True)
class Definition:
    build: Build
    check: Check | None = None
    """Refuses by the attributes and the number of outputs, so it works with no inputs."""


DEFINITIONS: dict[str, Definition] = {}


def define(*ops: str, check: Check | None = None) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        DEFINITIONS.update(dict.fromkeys(ops, Definition(build, check)))
        return build

    return register
