"""Turns FX nodes into one Andon graph."""

import operator
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from andon._core import Size
from andon.graph import Graph, Value
from andon.sizes import Dim
from andon.torch.lowerings import Op, dtype_of, find_lowering
from andon.torch.sizes import Sizes, UnsupportedError
from andon.torch.sources import source_of

# A larger constant is read in place, as an input.
_MAX_CONSTANT_ELEMENTS = 1024


@dataclass
class Traced:
    """A graph that AOT Autograd traced, and what is known about it."""

    module: fx.GraphModule
    backward: bool = False
    #: How many of the outputs are the user's; the rest are saved for the backward pass.
    user_outputs: int | None = None
    #: What errors call the arguments.
    names: Mapping[fx.Node, str] = field(default_factory=dict)
    #: The arguments that are a module's parameters or buffers, and that the graph only reads.
    parameters: Container[fx.Node] = ()
    #: Whether those become weights.
    freeze: bool = False

    def __post_init__(self) -> None:
        self.sizes = Sizes(self.module.graph)

    def name(self, node: fx.Node) -> str:
        name = self.names.get(node)
        if name is None:
            module = source_of(node, self.backward).name
            name = f"{node.name} of {module}" if module else node.name
        return f"{name} in the backward pass" if self.backward else name


def scalar_type(traced: Any) -> torch.dtype | None:
    """The type of the tensor that passes a run-time number into a graph."""
    if isinstance(traced, torch.Tensor):
        # Dynamo passes a Python float as a tensor, and computes on it in f64.
        return torch.float32 if traced.dtype == torch.float64 and traced.ndim == 0 else None
    return {torch.SymFloat: torch.float32, torch.SymBool: torch.bool}.get(type(traced))


def _check_tensor(traced: Any) -> None:
    if not isinstance(traced, torch.Tensor):
        raise UnsupportedError(f"takes a {type(traced).__name__}")
    if traced.device.type != "cpu":
        raise UnsupportedError(f"on {traced.device}")
    if traced.layout != torch.strided or traced.is_nested or traced.is_neg():
        raise UnsupportedError("not a plain strided tensor")


class Builder:
    """Builds one graph. An operand that is neither lowered nor `repeatable` becomes an input."""

    def __init__(self, traced: Traced, repeatable: Container[fx.Node] = ()) -> None:
        self.graph = Graph()
        self.inputs: list[fx.Node] = []
        self.weights: list[fx.Node] = []
        #: Every named size that the graph may use.
        self.size_names: set[str] = set()
        self._traced = traced
        self._repeatable = repeatable
        self._values: dict[fx.Node, Any] = {}
        self._taken: set[str] = set()

    def lower(self, node: fx.Node) -> None:
        source = source_of(node, self._traced.backward)
        with self.graph.source(source.op, source.name, source.file, source.line):
            self._values[node] = self._lower(node)

    def read(self, node: fx.Node) -> Any:
        if node not in self._values:
            if node in self._repeatable:
                self.lower(node)
            else:
                self._values[node] = self._from_outside(node)
        return self._values[node]

    def unique(self, name: str) -> str:
        while name in self._taken:
            name += "'"
        self._taken.add(name)
        return name

    def _lower(self, node: fx.Node) -> Any:
        if node.op == "get_attr":
            return self._constant(operator.attrgetter(node.target)(self._traced.module))
        if node.target is operator.getitem:
            return self.read(node.args[0])[node.args[1]]
        function = find_lowering(node.target)
        if function is None:
            raise UnsupportedError("")
        op = Op(self.graph, self._traced.sizes, node)
        for result in op.results:
            _check_tensor(result)
            self._note_sizes(*result.shape)
        return op.lower(function, *fx.node.map_arg((node.args, node.kwargs), self.read))

    def _constant(self, tensor: Any) -> Value:
        _check_tensor(tensor)
        if tensor.numel() > _MAX_CONSTANT_ELEMENTS:
            raise UnsupportedError("")
        return self.graph.constant(tensor)

    def _from_outside(self, node: fx.Node) -> Any:
        traced = node.meta.get("val")
        if isinstance(traced, int | float):
            return traced
        if isinstance(traced, torch.SymInt):
            return self._note_sizes(traced)[0]
        dtype = scalar_type(traced)
        shape: tuple[Dim, ...] = ()
        if dtype is None:
            _check_tensor(traced)
            dtype, shape = traced.dtype, self._note_sizes(*traced.shape)
        source = source_of(node, False)
        name = self.unique(self._traced.name(node))
        with self.graph.source(file=source.file, line=source.line):
            frozen = self._traced.freeze and node in self._traced.parameters
            if frozen and all(isinstance(size, int) for size in shape):
                value = self.graph.weight(name, dtype_of(dtype), shape)
                self.weights.append(node)
            else:
                value = self.graph.input(name, dtype_of(dtype), shape)
                self.inputs.append(node)
        return value

    def _note_sizes(self, *numbers: int | torch.SymInt) -> tuple[Dim, ...]:
        sizes = self._traced.sizes.shape(numbers)
        self.size_names.update(name for s in sizes if isinstance(s, Size) for name in s.names)
        return sizes
