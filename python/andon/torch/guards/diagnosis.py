"""Follows a bad element back through Andon's graphs, PyTorch's ops and earlier calls."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import fx

from andon import ops
from andon.errors import Error, GuardError
from andon.executable import Executable
from andon.records import FaultStep, GuardReport, Source
from andon.torch.builder import Builder
from andon.torch.guards.checks import RESULT_GUARD
from andon.torch.guards.culprits import (
    Index,
    as_tensor,
    find_culprit,
    number_at,
    producer,
    unravel,
)
from andon.torch.guards.masks import Masks
from andon.torch.guards.replay import GoneError, Replay
from andon.torch.guards.reports import Trail
from andon.torch.partition import Role
from andon.torch.sources import source_of


@dataclass
class Provenance:
    """An argument is `node` of an earlier call; or if not `exact`, may have been made from it."""

    diagnosis: "Diagnosis"
    node: fx.Node
    exact: bool = True


class Diagnosis:
    """Examines one call. `provenance` tells, by name, where its arguments came from."""

    def __init__(self, replay: Replay, provenance: Mapping[str, Provenance | None]) -> None:
        self.replay = replay
        self.provenance = provenance
        self._program = replay.program
        self.masks = Masks(replay.value, functools.partial(_masks_of_argument, replay, provenance))
        #: How many calls this one keeps alive, one behind another.
        self.depth: int = 1 + max((x.diagnosis.depth for x in provenance.values() if x), default=0)

    def first_fault(self, node: fx.Node, value: Any, old: Any = None) -> Index | None:
        """The first bad element of a result that is no mask's, and wasn't so in its `old` value."""
        value = as_tensor(value)
        bad = ~value.isfinite()
        if old is not None and old.shape == value.shape:
            bad &= (value != old) & ~(value.isnan() & old.isnan())
        certain = bad & (value != -math.inf)
        if certain.any():
            bad = certain
        elif bad.any() and not self._program.traced.backward:
            bad &= ~self.masks.of(node)
        positions = bad.flatten().nonzero()
        return unravel(int(positions[0]), value.shape) if len(positions) else None

    def trace(self, node: fx.Node, index: Index, trail: Trail) -> None:
        """Extends `trail` back from this element to its origin."""
        at: tuple[fx.Node, Index] | None = node, index
        while at is not None:
            node, index = at
            try:
                at = self._step_back(node, index, trail)
            except (GoneError, Error, RuntimeError) as error:
                # The fault must be reported even so, as when computing it again runs out of memory.
                value = self.replay.known.get(node.name)
                number = trail.latest_value if value is None else number_at(value, index)
                step = FaultStep(source_of(node), "", index, number)
                trail.end_at(step, f"unknown, as the diagnosis could not go further back: {error}")
                return

    def trace_report(self, ports: Mapping[str, fx.Node], report: GuardReport, trail: Trail) -> None:
        """Extends `trail` along the report of one graph, and on through that graph's inputs."""
        if (at := self._follow(ports, report, trail)) is not None:
            self.trace(*at, trail)

    def _step_back(self, node: fx.Node, index: Index, trail: Trail) -> tuple[fx.Node, Index] | None:
        if node.op == "placeholder":
            self._trace_argument(node, index, trail)
            return None
        if self._program.partition.roles[node] in (Role.COMPUTED, Role.REPEATABLE):
            return self._probe(node, index, trail)
        value = number_at(self.replay.value(node), index)
        if node.op == "get_attr":
            trail.end_at(FaultStep(Source("constant"), "constant", index, value))
            return None
        op = producer(node)
        primitive = str(getattr(op.target, "overloadpacket", op.target))
        step = FaultStep(source_of(op), primitive, index, value)
        culprit = find_culprit(node, index, self.replay.value, self.masks.of)
        if culprit is None:
            trail.end_at(step, "an overflow or an operand out of range, in an op that PyTorch ran")
        else:
            trail.prepend([step])
        return culprit

    def _probe(self, node: fx.Node, index: Index, trail: Trail) -> tuple[fx.Node, Index] | None:
        """Has Andon diagnose one element, in a graph that guards only that."""
        builder = Builder(self._program.traced)
        for each in sorted(self._within_segment(node)):
            builder.lower(each)
        value = builder.read(node)
        with builder.graph.source(RESULT_GUARD):
            for axis, position in enumerate(index):
                value = ops.narrow(value, axis, position, 1)
            builder.graph.output(builder.unique("element"), ops.guard(value), guarded=False)
        inputs = self.replay.feed(builder.finish())
        options = replace(self._program.options, guard="on", action="stop", reproducer_dir="")
        options = replace(options, threads=options.threads or torch.get_num_threads(), tune=False)
        try:
            Executable(builder.graph, options).run(inputs)
        except GuardError as error:
            if RESULT_GUARD in error.report.message.partition("\n")[0]:
                return self._follow(builder.ports, error.report, trail)
        step = FaultStep(source_of(node), "", index, number_at(self.replay.value(node), index))
        trail.end_at(step, "unknown, as the element is finite when it is computed on its own")
        return None

    def _within_segment(self, node: fx.Node) -> set[fx.Node]:
        """`node`, and the nodes behind it that its own segment computes."""
        partition = self._program.partition
        found, pending = {node}, [node]
        while pending:
            for each in pending.pop().all_input_nodes:
                if each in found or each.name in self.replay.known:
                    continue
                role, is_exported = partition.roles[each], each in self._program.segments
                earlier = is_exported and partition.steps[each] != partition.steps[node]
                if role in (Role.COMPUTED, Role.REPEATABLE) and not earlier:
                    found.add(each)
                    pending.append(each)
        return found

    def _follow(
        self, ports: Mapping[str, fx.Node], report: GuardReport, trail: Trail
    ) -> tuple[fx.Node, Index] | None:
        trail.note_turn(report)
        origin = report.origin
        if origin.primitive not in ("input", "weight"):
            trail.end_with(report)
            return None
        trail.prepend(report.chain[1:])
        return ports[origin.source.name], origin.index

    def _trace_argument(self, node: fx.Node, index: Index, trail: Trail) -> None:
        earlier = self.provenance.get(node.name)
        if earlier is not None and earlier.exact:
            earlier.diagnosis.trace(earlier.node, index, trail)
            return
        if earlier is not None:
            there = earlier.diagnosis.replay.value(earlier.node)
            if (first := earlier.diagnosis.first_fault(earlier.node, there)) is not None:
                trail.is_certain = False
                earlier.diagnosis.trace(earlier.node, first, trail)
                return
        traced = self._program.traced
        kind = "weight" if traced.freeze and node in traced.parameters else "input"
        source = replace(source_of(node), op=kind, name=traced.name(node))
        step = FaultStep(source, kind, index, number_at(self.replay.value(node), index))
        trail.end_at(step)
        trail.is_parameter = node in traced.parameters


def _masks_of_argument(
    replay: Replay, provenance: Mapping[str, Provenance | None], node: fx.Node
) -> torch.Tensor:
    """An argument's -Inf is a mask's, unless an earlier graph is known to have made it."""
    masks = replay.value(node) == -math.inf
    earlier = None if replay.program.traced.backward else provenance.get(node.name)
    if earlier is None:
        return masks
    there = earlier.diagnosis.masks.of(earlier.node)
    if earlier.exact:
        return there
    made = (earlier.diagnosis.replay.value(earlier.node) == -math.inf) & ~there
    return masks & ~made.any()
