"""What an op's definition sees of a node, and the table of those definitions."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from andon import DType, Graph, Size, Value
from andon.dtypes import f32, is_float
from andon.errors import InputError
from andon.onnx.errors import RefusalError
from andon.onnx.known import Array, Entry, Known, andon_type, type_of
from andon.onnx.quantized import Dequantized, Weights
from andon.sizes import Dim

Results: TypeAlias = Entry | Sequence[Entry]
Attributes: TypeAlias = Mapping[str, Any]


@dataclasses.dataclass
class Node:
    """It notes what the definition reads, so that the importer can refuse a node with more."""

    op: str
    version: int
    """The opset in which the op last changed."""
    _attributes: Attributes
    """With the defaults that the op's schema gives. Tensors are `Known`."""
    _inputs: Sequence[Entry | None]
    output_count: int
    graph: Graph
    weights: Weights
    origins: Callable[[Value], frozenset[str]]
    """The model's inputs that a value is computed from."""
    _expand: Callable[[Sequence[Entry | None]], Sequence[Entry]]
    inline: Callable[[Any], Results]
    """Imports a subgraph."""
    _read: set[str | int] = dataclasses.field(default_factory=set)
    """The names of attributes, and the positions of inputs."""

    def __getitem__(self, attribute: str) -> Any:
        self._read.add(attribute)
        return self._attributes[attribute]

    def get(self, attribute: str, default: Any = None) -> Any:
        self._read.add(attribute)
        return self._attributes.get(attribute, default)

    def choice(self, attribute: str, *options: Any) -> Any:
        """An attribute that must be one of `options`. The first stands in for an absent one."""
        value = self.get(attribute, options[0])
        if value not in options:
            listed = ", ".join(map(repr, options))
            raise InputError(f"{attribute} is {value!r}, and must be one of {listed}")
        return value

    def ignore(self, *parts: str | int) -> None:
        """Says that these attributes and inputs can't change the result."""
        self._read.update(parts)

    def unread(self) -> list[str | int]:
        parts: list[str | int] = [*self._attributes, *filter(self.has, range(len(self._inputs)))]
        return [part for part in parts if part not in self._read]

    def expand(self, *attributes: str, in_f32: bool = False) -> Sequence[Entry]:
        """Imports the function by which ONNX defines the op, which must honour `attributes`."""
        self._read.update(attributes, range(len(self._inputs)))
        inputs = list(self._inputs)
        for index in range(len(inputs)):
            if in_f32 and self.has(index) and is_float(self.dtype(index)):
                inputs[index] = self.wide(index)
        return self._expand(inputs)

    def has(self, index: int) -> bool:
        return index < len(self._inputs) and self._inputs[index] is not None

    def entry(self, index: int) -> Entry:
        entry = self._inputs[index] if index < len(self._inputs) else None
        if entry is None:
            raise InputError(f"input {index} is missing")
        self._read.add(index)
        return entry

    def shape(self, index: int = 0) -> list[Dim]:
        return list(self.entry(index).shape)

    def dtype(self, index: int = 0) -> DType:
        return andon_type(type_of(self.entry(index)))

    def tensor(self, index: int = 0) -> Value:
        entry = self.entry(index)
        if isinstance(entry, Known):
            return entry.add_to(self.graph)
        self.dtype(index)  # This refuses a type that Andon only holds in a wider one.
        return entry

    def codes(self, index: int = 0) -> Value:
        """An integer input of a quantising op, which may be of a type such as INT4."""
        entry = self.entry(index)
        return entry.held.add_to(self.graph) if isinstance(entry, Known) else entry

    def rows(self, index: int, *axes: int) -> Value:
        """As `tensor`, for an op that sums over these axes or takes them whole."""
        entry = self.entry(index)
        if isinstance(entry, Dequantized):
            return entry.along(self.graph, axes)
        return self.tensor(index)

    def tensors(self) -> list[Value]:
        return [self.tensor(index) for index in range(len(self._inputs))]

    def wide(self, index: int = 0) -> Value:
        """A float input as f32, in which constants and inner values keep their range."""
        x = self.tensor(index)
        if not is_float(x.dtype):
            raise RefusalError(f"{self.op} of {x.dtype.name}")
        return x.astype(f32)

    def foldable(self, index: int = 0) -> Known | None:
        entry = self.entry(index)
        return entry if isinstance(entry, Known) and entry.foldable else None

    def all_foldable(self) -> list[Known]:
        """All the inputs if every one can be folded, and otherwise an empty list."""
        known = [entry for index in range(len(self._inputs)) if (entry := self.foldable(index))]
        return known if len(known) == len(self._inputs) else []

    def array(self, index: int) -> Array:
        """The elements of an input that must be known at import, such as a shape."""
        entry = self.entry(index)
        if isinstance(entry, Dequantized):
            raise RefusalError(f"{self.op} whose input {index} is quantised")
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
