"""Rewrites a traced graph as calls of Andon graphs, with PyTorch's own ops between them."""

import operator
from collections import Counter, defaultdict
from collections.abc import Container, Mapping
from typing import Any

from torch import fx

from andon.options import Options
from andon.torch.builder import Feed
from andon.torch.fallbacks import can_repeat, in_eager_terms
from andon.torch.guards.checks import Call, Check
from andon.torch.layouts import is_broadcast
from andon.torch.partition import Partition, Role
from andon.torch.segment import Segment
from andon.torch.storage import is_on_device
from andon.torch.traced import Traced


def _is_alike(new: Any, old: Any) -> bool:
    same = new.dtype == old.dtype and list(map(str, new.shape)) == list(map(str, old.shape))
    return same and is_on_device(old) and not is_broadcast(old)


class Program:
    """`run` takes a `Call` and the traced graph's arguments, and gives that graph's outputs.

    The kernels that compute the nodes in `guards` check them. Those in `scans` are read again.
    """

    def __init__(
        self,
        traced: Traced,
        partition: Partition,
        options: Options,
        guards: Mapping[fx.Node, Check],
        scans: Mapping[fx.Node, Check],
    ) -> None:
        self.traced = traced
        self.partition = partition
        self.options = options
        #: The segment that exports a node.
        self.segments: dict[fx.Node, Segment] = {}
        self._guards = guards
        self._repeatable = {n for n, role in partition.roles.items() if role == Role.REPEATABLE}
        self._scans = scans
        self._graph = fx.Graph()
        self._call = self._graph.placeholder("andon_call")
        self._copies: dict[fx.Node, fx.Node] = {}
        for node in traced.arguments:
            self._copies[node] = self._graph.node_copy(node)
        for node in traced.arguments:
            self._scan(node)
        self._add_steps()
        #: Whether its segments do all the work, so that PyTorch runs nothing between them.
        self.is_all_segments = all(
            x.op == "placeholder" or x in self.segments for x in self._copies if x.op != "output"
        )
        self.run = fx.GraphModule(traced.module, self._graph).forward
        del self._graph, self._copies

    def _add_steps(self) -> None:
        by_step = defaultdict(list)
        for node, step in self.partition.steps.items():
            if node not in self._repeatable and node.op != "output":
                by_step[step].append(node)
        last = max(by_step, default=0)
        for step, nodes in sorted(by_step.items()):
            if step % 2 == 0:
                for node in nodes:
                    self._in_torch(node)
            elif self.partition.exports[step]:
                exports = self.partition.exports[step]
                self._add_segment(nodes, exports, self._updates(exports) if step == last else {})
        self._in_torch(self.traced.module.graph.output_node())

    def _in_torch(self, node: fx.Node) -> fx.Node:
        if node not in self._copies:
            copy = self._copies[node] = self._graph.node_copy(node, self._in_torch)
            in_eager_terms(copy)
            if not can_repeat(node):
                self._graph.call_method("keep", (self._call, node.name, copy))
            self._scan(node)
        return self._copies[node]

    def _scan(self, node: fx.Node) -> None:
        if node in self._scans:
            method = "scan" if self._scans[node] == Check.FINITE else "scan_but_for_masks"
            self._graph.call_method(method, (self._call, self._copies[node]))

    def _updates(self, exports: Container[fx.Node]) -> dict[fx.Node, fx.Node]:
        """The new values that the last graph can write into the device's tensors itself.

        Nothing may stop the call after that graph, and no other output may be the same tensor.
        """
        if self._scans or not self.traced.on_device:
            return {}
        outputs = Counter(self._base(x) for x in self.traced.module.graph.output_node().args[0])
        return {
            node: argument
            for node, argument in ((each.node, each.updates) for each in self.traced.results)
            if argument is not None
            and node in exports
            and outputs[self._base(node)] == 1
            and self._guards.get(node) != Check.FINITE
            and _is_alike(node.meta["val"], argument.meta["val"])
        }

    def _base(self, node: Any) -> Any:
        while node in self._repeatable and node.args and isinstance(node.args[0], fx.Node):
            node = node.args[0]
        return node

    def _add_segment(
        self, nodes: list[fx.Node], exports: dict[fx.Node, bool], updates: dict[fx.Node, fx.Node]
    ) -> None:
        segment = Segment(
            self.traced, nodes, exports, self._repeatable, self._guards, self.options, updates
        )

        def run_andon(call: Call, *arguments: Any) -> Any:
            return segment.run(call, *arguments)

        arguments = (self._call, *map(self._feed, segment.feeds))
        results = self._graph.call_function(run_andon, arguments)
        for position, node in enumerate(exports):
            self._copies[node] = self._graph.call_function(operator.getitem, (results, position))
            self.segments[node] = segment
            self._scan(node)

    def _feed(self, feed: Feed) -> fx.Node:
        copies = tuple(map(self._in_torch, feed.nodes))
        return (
            copies[0] if feed.convert is None else self._graph.call_function(feed.convert, copies)
        )
