"""Turns FX nodes into one Andon graph."""

import collections
import functools
import operator
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from andon._core import Size, Tensor
from andon.dtypes import boolean, f32, i64
from andon.graph import Graph, Value
from andon.sizes import Dim
from andon.torch import storage
from andon.torch.lowerings import Op, dtype_of, find_lowering
from andon.torch.quantization import Rounding, rounding_of
from andon.torch.scalars import scalar_inputs
from andon.torch.sizes import UnsupportedError
from andon.torch.sources import source_of
from andon.torch.traced import Traced

# A larger constant is read in place, as an input.
_MAX_CONSTANT_ELEMENTS = 1024


class Feed(NamedTuple):
    """Gives an input's tensor: the value of one node, or `convert` of the values of `nodes`."""

    nodes: Sequence[fx.Node]
    convert: Callable[..., torch.Tensor] | None = None


def _check_tensor(traced: Any) -> None:
    if not isinstance(traced, torch.Tensor):
        raise UnsupportedError(f"takes a {type(traced).__name__}")
    if traced.device.type not in ("cpu", storage.NAME):
        raise UnsupportedError(f"on {traced.device}")
    if traced.layout != torch.strided or traced.is_nested or traced.is_neg():
        raise UnsupportedError("not a plain strided tensor")


@functools.lru_cache
def _integer(number: int, dtype: torch.dtype) -> Tensor:
    if dtype == torch.int64 and abs(number) < 2**53:
        return Tensor.full(i64, (), number)
    return Tensor(torch.as_tensor(number, device="cpu").to(dtype))


def _as_scalar(dtype: torch.dtype) -> Callable[..., Any]:
    def as_scalar(number: Any) -> Any:
        # The usual cases are much quicker this way, which holds the number in a double.
        if type(number) is float and dtype == torch.float32:
            return Tensor.full(f32, (), number)
        if type(number) is int:
            return _integer(number, dtype)
        wide = torch.float64 if isinstance(number, float) else None
        return torch.as_tensor(number, dtype=wide).to(dtype)

    return as_scalar


@functools.lru_cache
def _empty_rows(count: int) -> torch.Tensor:
    return torch.empty((count, 0), dtype=torch.bool, device="cpu")


def _size_carrier(evaluate: Callable[..., int]) -> Callable[..., torch.Tensor]:
    def size_carrier(*values: Any) -> torch.Tensor:
        """An empty tensor whose shape passes the value of a named size that no other input has."""
        return _empty_rows(evaluate(*values))

    return size_carrier


class Builder:
    """Builds one graph. An operand that is neither lowered nor `repeatable` becomes an input."""

    def __init__(
        self, traced: Traced, repeatable: Container[fx.Node] = (), freeze: bool = False
    ) -> None:
        self.graph = Graph()
        #: The node behind each input and weight, by its name in the graph.
        self.ports: dict[str, fx.Node] = {}
        #: The weights that are quantised, by name.
        self.roundings: dict[str, Rounding] = {}
        self._traced = traced
        self._repeatable = repeatable
        self._freeze = freeze
        self._inputs: list[Feed] = []
        self._weights: list[Feed] = []
        self._size_names: set[str] = set()
        self._values: dict[fx.Node, Any] = {}
        self._scalars: dict[tuple[fx.Node, torch.dtype], Value] = {}
        self._name_counts = collections.Counter[str]()

    def lower(self, node: fx.Node) -> None:
        source = source_of(node)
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
        self._name_counts[name] += 1
        return name if self._name_counts[name] == 1 else f"{name} #{self._name_counts[name]}"

    def sizes(self, *numbers: int | torch.SymInt) -> tuple[Dim, ...]:
        """The numbers as dimensions, whose named sizes every call will bind."""
        sizes = self._traced.sizes.shape(numbers)
        self._size_names.update(name for s in sizes if isinstance(s, Size) for name in s.names)
        return sizes

    def finish(self) -> list[Feed]:
        """Adds an input for each named size that no other binds. Gives the inputs, then weights."""
        dimensions = {size for port in self.graph.inputs for size in port.shape}
        for name in sorted(self._size_names):
            if Size.named(name) not in dimensions:
                self.graph.input(self.unique(f"size {name}"), boolean, [Size.named(name), 0])
                nodes, evaluate = self._traced.sizes.bind_name(name)
                self._inputs.append(Feed(nodes, _size_carrier(evaluate)))
        return [*self._inputs, *self._weights]

    def _lower(self, node: fx.Node) -> Any:
        if node.op == "get_attr":
            return self._constant(operator.attrgetter(node.target)(self._traced.module))
        if node.target is operator.getitem:
            return self.read(node.args[0])[node.args[1]]
        function = find_lowering(node.target)
        if function is None:
            raise UnsupportedError("")
        op = Op(self.graph, self._traced.sizes, node, self._traced.backward)
        for result in op.results:
            _check_tensor(result)
            self.sizes(*result.shape)
        arguments, named = list(node.args), dict(node.kwargs)
        for place, dtype in scalar_inputs(node, self._traced.sizes):
            given: Any = arguments if isinstance(place, int) else named
            given[place] = fx.node.map_arg(given[place], functools.partial(self._scalar, dtype))
        return op.lower(function, *fx.node.map_arg((arguments, named), self.read))

    def _constant(self, tensor: Any) -> Value:
        _check_tensor(tensor)
        if tensor.numel() > _MAX_CONSTANT_ELEMENTS:
            raise UnsupportedError("")
        return self.graph.constant(storage.on_host(tensor))

    def _scalar(self, dtype: torch.dtype, node: fx.Node) -> Value:
        if (node, dtype) not in self._scalars:
            self._scalars[node, dtype] = self._port(Feed([node], _as_scalar(dtype)), dtype, ())
        return self._scalars[node, dtype]

    def _from_outside(self, node: fx.Node) -> Any:
        traced = node.meta.get("val")
        if isinstance(traced, int | float):
            return traced
        if isinstance(traced, torch.SymInt):
            return self.sizes(traced)[0]
        _check_tensor(traced)
        return self._port(Feed([node]), traced.dtype, self.sizes(*traced.shape))

    def _port(self, feed: Feed, dtype: torch.dtype, shape: Sequence[Dim]) -> Value:
        [node] = feed.nodes
        frozen = self._freeze and node in self._traced.parameters and feed.convert is None
        frozen = frozen and all(isinstance(size, int) for size in shape)
        name, source = self.unique(self._traced.name(node)), source_of(node)
        rounding = rounding_of(node, self._traced.weight_format) if frozen else None
        if rounding is not None:
            self.roundings[name] = rounding
        is_transposed = rounding is not None and rounding.is_transposed
        with self.graph.source(file=source.file, line=source.line):
            declare = self.graph.weight if frozen else self.graph.input
            value = declare(name, dtype_of(dtype), shape[::-1] if is_transposed else shape)
            value = value.mT if is_transposed else value
        (self._weights if frozen else self._inputs).append(feed)
        self.ports[name] = node
        return value
