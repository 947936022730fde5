"""Rewrites a traced graph as calls of Andon graphs, with PyTorch's own ops between them."""

import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from andon import ops
from andon._core import Size
from andon.dtypes import boolean
from andon.options import Options
from andon.torch.builder import Builder, Traced, scalar_type
from andon.torch.partition import Partition, Role
from andon.torch.segment import Segment
from andon.torch.sizes import example


def _size_carrier(size: int) -> torch.Tensor:
    """An empty tensor whose shape passes the value of a named size that no other input has."""
    return torch.empty((size, 0), dtype=torch.bool)


def _as_scalar(number: Any, dtype: torch.dtype) -> torch.Tensor:
    return torch.as_tensor(number, dtype=dtype)


def _permuted(tensor: torch.Tensor, axes: Sequence[int]) -> torch.Tensor:
    # Autograd would refuse to update the result in place if it knew it for a view.
    return tensor.permute(axes).detach()


def _memory_order(traced: torch.Tensor) -> list[int] | None:
    """The axes from the outermost in memory to the innermost, or None for a row-major tensor."""
    order = sorted(range(traced.ndim), key=lambda axis: -example(traced.stride(axis)))
    long_axes = [axis for axis in order if example(traced.shape[axis]) != 1]
    return None if long_axes == sorted(long_axes) else order


class _Assembler:
    def __init__(self, traced: Traced, partition: Partition, options: Options) -> None:
        self._traced = traced
        self._partition = partition
        self._options = options
        self._repeatable = {n for n, role in partition.roles.items() if role == Role.REPEATABLE}
        self._graph = fx.Graph()
        self._copies: dict[fx.Node, fx.Node] = {}

    def assemble(self) -> fx.GraphModule:
        by_step = defaultdict(list)
        for node, step in self._partition.steps.items():
            if node not in self._repeatable and node.op != "output":
                by_step[step].append(node)
        for step, nodes in sorted(by_step.items()):
            if step % 2 == 0:
                for node in nodes:
                    self._in_torch(node)
            elif self._partition.exports[step]:
                self._add_segment(nodes, self._partition.exports[step])
        self._in_torch(self._traced.module.graph.output_node())
        return fx.GraphModule(self._traced.module, self._graph)

    def _in_torch(self, node: fx.Node) -> fx.Node:
        if node not in self._copies:
            self._copies[node] = self._graph.node_copy(node, self._in_torch)
        return self._copies[node]

    def _add_segment(self, nodes: list[fx.Node], exports: dict[fx.Node, bool]) -> None:
        builder = Builder(self._traced, self._repeatable)
        for node in nodes:
            builder.lower(node)
        # Later ops, and the user, count on the layouts that PyTorch traced.
        orders = [_memory_order(node.meta["val"]) for node in exports]
        for (node, guarded), order in zip(exports.items(), orders, strict=True):
            value = builder.read(node)
            with builder.graph.source():
                value = value if order is None else ops.transpose(value, order)
                builder.graph.output(builder.unique(self._traced.name(node)), value, guarded)

        arguments = [*map(self._argument, builder.inputs), *self._size_carriers(builder)]
        arguments += map(self._argument, builder.weights)
        has_live_parameters = any(node in self._traced.parameters for node in builder.inputs)
        segment = Segment(builder.graph, self._options, has_live_parameters)

        def run_andon(*arguments: Any) -> list[torch.Tensor]:
            return segment.run(*arguments)

        results = self._graph.call_function(run_andon, tuple(arguments))
        for position, (node, order) in enumerate(zip(exports, orders, strict=True)):
            result = self._graph.call_function(operator.getitem, (results, position))
            if order is not None:
                axes = [order.index(axis) for axis in range(len(order))]
                result = self._graph.call_function(_permuted, (result, axes))
            self._copies[node] = result

    def _argument(self, node: fx.Node) -> fx.Node:
        dtype = scalar_type(node.meta["val"])
        copy = self._in_torch(node)
        return copy if dtype is None else self._graph.call_function(_as_scalar, (copy, dtype))

    def _size_carriers(self, builder: Builder) -> list[fx.Node]:
        """Adds an input for each named size that the others don't bind, and gives their values."""
        dimensions = {size for port in builder.graph.inputs for size in port.shape}
        carriers = []
        for name in sorted(builder.size_names):
            if Size.named(name) not in dimensions:
                builder.graph.input(builder.unique(f"size {name}"), boolean, [Size.named(name), 0])
                nodes, evaluate = self._traced.sizes.bind_name(name)
                size = self._graph.call_function(evaluate, tuple(map(self._in_torch, nodes)))
                carriers.append(self._graph.call_function(_size_carrier, (size,)))
        return carriers


def assemble(traced: Traced, partition: Partition, options: Options) -> fx.GraphModule:
    """A module that takes and gives what the traced one does."""
    return _Assembler(traced, partition, options).assemble()
