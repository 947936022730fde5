"""Computes again the values of a call that has ended."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

from torch import fx
from torch.utils import _pytree

from andon.torch.builder import Feed
from andon.torch.fallbacks import can_repeat
from andon.torch.program import Program
from andon.torch.storage import on_host


class GoneError(Exception):
    """A value depends on an argument that has been freed."""


class Replay:
    """Computes only what is asked for. `known` has the arguments and the kept values, by name."""

    def __init__(self, program: Program, known: Mapping[str, Any]) -> None:
        self.program = program
        self.known = known
        self._values: dict[fx.Node, Any] = {}
        self._copies: dict[fx.Node, Any] = {}

    def value(self, node: fx.Node) -> Any:
        """On the host, where a diagnosis examines it."""
        if not self.program.traced.on_device:
            return self._native(node)
        if node not in self._copies:
            self._copies[node] = _pytree.tree_map(on_host, self._native(node))
        return self._copies[node]

    def _native(self, node: fx.Node) -> Any:
        pending = [node]
        while pending:  # A model may be deeper than Python's stack.
            last = pending[-1]
            missing = [each for each in self._operands(last) if each not in self._values]
            if missing:
                pending += missing
            elif pending.pop() not in self._values:
                self._compute(last)
        return self._values[node]

    def feed(self, feeds: Iterable[Feed]) -> list[Any]:
        return [
            self._native(nodes[0]) if convert is None else convert(*map(self._native, nodes))
            for nodes, convert in feeds
        ]

    def _operands(self, node: fx.Node) -> list[fx.Node]:
        if node.name in self.known or node in self._values:
            return []
        if (segment := self.program.segments.get(node)) is not None:
            return [each for feed in segment.feeds for each in feed.nodes]
        return node.all_input_nodes

    def _compute(self, node: fx.Node) -> None:
        if node.name in self.known:
            self._values[node] = self.known[node.name]
        elif (segment := self.program.segments.get(node)) is not None:
            results = segment.run_unguarded(*self.feed(segment.feeds))
            self._values.update(zip(segment.exports, results, strict=True))
        elif node.op == "get_attr":
            self._values[node] = operator.attrgetter(node.target)(self.program.traced.module)
        elif node.op == "placeholder" or not can_repeat(node):
            raise GoneError("the forward pass's arguments have been freed")
        else:
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), self._values.__getitem__)
            self._values[node] = node.target(*args, **kwargs)
