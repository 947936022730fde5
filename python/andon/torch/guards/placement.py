"""Decides which values a program checks, and whether a kernel does it or a scan."""

import enum

from torch import fx

from andon.torch.guards.checks import Check, may_be_bad
from andon.torch.guards.culprits import producer
from andon.torch.guards.masks import forwarded_operands, mask_path
from andon.torch.partition import Partition, Role
from andon.torch.traced import Traced

Checks = dict[fx.Node, Check]


class Watch(enum.Enum):
    """How a program is checked. It starts with the first, and moves on after a needless alarm."""

    #: The results. A -Inf that may come from a fallback or an earlier segment raises an alarm.
    RESULTS = enum.auto()
    #: The results may hold a mask, so a -Inf is looked for wherever one could join its path.
    MASK_PATHS = enum.auto()
    #: Scans check the results, since a kernel's guard starts a diagnosis whenever it trips.
    SCANS = enum.auto()
    #: The same, and the kernels don't look for NaNs that get lost either.
    ONLY_SCANS = enum.auto()


def _carrier(node: fx.Node, partition: Partition, exported: set[fx.Node]) -> fx.Node:
    """The exported tensor that `node` is a view of, or else `node`."""
    base = node
    while base not in exported and partition.roles[base] == Role.REPEATABLE:
        if not base.args or not isinstance(base.args[0], fx.Node):
            break
        base = base.args[0]
    return base if base in exported else node


def _joints(node: fx.Node, partition: Partition, exported: set[fx.Node]) -> Checks:
    """Where a computed -Inf could join the mask path of `node`, outside its own segment."""
    joints = {}
    for each in mask_path(node):
        if each.op != "call_function" or not may_be_bad(each.meta.get("val")):
            continue
        if each in exported:
            if node not in exported or partition.steps[each] != partition.steps[node]:
                joints[each] = Check.FINITE_OR_MASK
        elif partition.roles[each] in (Role.FALLBACK, Role.GIVEN):
            op = producer(each)
            joints[each] = Check.FINITE_OR_MASK if forwarded_operands(op) else Check.FINITE
    return joints


def place_checks(traced: Traced, partition: Partition, watch: Watch) -> tuple[Checks, Checks]:
    """The checks that kernels make, and those that scans make."""
    results = [
        each.node for each in traced.checked_results if may_be_bad(each.node.meta.get("val"))
    ]
    if watch in (Watch.SCANS, Watch.ONLY_SCANS):
        return {}, dict.fromkeys(results, Check.FINITE)
    exported = {node for exports in partition.exports.values() for node in exports}
    checks: Checks = {}
    for result in results:
        node = _carrier(result, partition, exported)
        if traced.backward:  # No gradient is a mask.
            checks[node] = Check.FINITE
            continue
        joints = _joints(node, partition, exported)
        if watch == Watch.MASK_PATHS:
            checks |= {node: Check.FINITE_OR_MASK} | joints
        else:
            checks[node] = Check.FINITE if joints else Check.FINITE_OR_MASK
    guards = {node: check for node, check in checks.items() if node in exported}
    return guards, {node: check for node, check in checks.items() if node not in exported}
