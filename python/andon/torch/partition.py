"""Decides which nodes Andon computes, and groups them into as few graphs as it can.

Each node is assigned a step. In even steps PyTorch runs its nodes, and in each odd step one Andon
graph runs. Views and constants cost nothing, so they have no step: each user rematerialises them.
"""

import enum
import operator
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from andon.errors import InputError, LimitError
from andon.torch.builder import Builder
from andon.torch.custom_ops import andon_ops
from andon.torch.fallbacks import may_read_storage, op_of
from andon.torch.layouts import is_dense
from andon.torch.sizes import UnsupportedError
from andon.torch.traced import Traced

aten = torch.ops.aten

_ASSERT_METADATA = aten._assert_tensor_metadata.default
_HIDDEN_VIEWS = {aten._unsafe_view.default, aten.lift_fresh_copy.default}
_OVERLAPPING_VIEWS = {
    aten.expand.default,
    aten.as_strided.default,
    aten.unfold.default,
    aten.lift_fresh_copy.default,
    torch.ops.prims.broadcast_in_dim.default,
}


class Role(enum.Enum):
    COMPUTED = enum.auto()  # By Andon.
    REPEATABLE = enum.auto()  # A view or a constant.
    GIVEN = enum.auto()  # An argument, or Python's arithmetic on numbers.
    FALLBACK = enum.auto()  # An op that PyTorch runs.


@dataclass
class Partition:
    roles: dict[fx.Node, Role]
    steps: dict[fx.Node, int]
    #: The ops that PyTorch runs, with the reason where Andon has the op itself.
    fallbacks: list[str]
    #: For each odd step, the nodes that leave its graph, and whether each needs eager's exact
    #: strides, in memory that PyTorch owns.
    exports: dict[int, dict[fx.Node, bool]]


def partition(traced: Traced) -> Partition:
    _detach_sizes_from_tensors(traced)
    roles, fallbacks = _classify(traced)
    steps = _schedule(traced.module.graph, roles)
    return Partition(roles, steps, fallbacks, _find_exports(traced, roles, steps))


def find_fallbacks(traced: Traced) -> list[str]:
    return _classify(traced)[1]


def _detach_sizes_from_tensors(traced: Traced) -> None:
    """Removes the uses of a tensor that only read or check its metadata, which tracing knows."""
    graph = traced.module.graph
    for node in list(graph.nodes):
        if node.target is _ASSERT_METADATA:
            graph.erase_node(node)
        elif node.target in (aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default):
            number = node.meta.get("val")
            binding = traced.sizes.bind(number) if isinstance(number, torch.SymInt) else None
            if binding is not None and node not in binding.nodes:
                node.target, node.args = binding.evaluate, tuple(binding.nodes)


def _is_scalar_work(node: fx.Node) -> bool:
    """Arithmetic on numbers, on the f64 tensors that Dynamo wraps them in, or an assertion."""
    if node.target in (aten._assert_async.msg, aten._assert_async.default):
        return True
    values = [each.meta.get("val") for each in (node, *node.all_input_nodes)]
    if isinstance(values[0], torch.SymInt | torch.SymFloat | torch.SymBool | int | float):
        return True
    tensors: list[Any] = [each for each in values if isinstance(each, torch.Tensor | tuple | list)]
    if any(getattr(each, "ndim", None) != 0 for each in tensors):
        return False
    return not tensors or any(each.dtype == torch.float64 for each in tensors)


def _is_fractional_range(node: fx.Node) -> bool:
    """PyTorch computes such a range in f64. It reads no tensor, and so cuts no graph."""
    if getattr(node.target, "overloadpacket", None) is not aten.arange:
        return False
    numbers = fx.node.map_arg(node.args, lambda each: each.meta["val"])
    start_and_step = numbers[::2] if len(numbers) > 1 else ()
    return node.meta["val"].is_floating_point() and any(
        isinstance(each, torch.SymFloat) or (isinstance(each, float) and not each.is_integer())
        for each in start_and_step
    )


def _is_repeatable(node: fx.Node) -> bool:
    if node.op == "get_attr" or node.target.is_view or node.target in _HIDDEN_VIEWS:
        return True
    return not any(isinstance(each.meta.get("val"), torch.Tensor) for each in node.all_input_nodes)


def _classify(traced: Traced) -> tuple[dict[fx.Node, Role], list[str]]:
    """Tries to lower every node into a scratch graph. PyTorch runs those that fail."""
    trial = Builder(traced)
    roles: dict[fx.Node, Role] = {}
    fallbacks = set()
    for node in traced.module.graph.nodes:
        if node.target is operator.getitem:
            roles[node] = roles[node.args[0]]
            if roles[node] in (Role.COMPUTED, Role.REPEATABLE):
                trial.lower(node)
            continue
        roles[node] = Role.GIVEN
        if node.op in ("placeholder", "output") or node.target is _ASSERT_METADATA:
            continue
        if node.target is andon_ops.seed.default:
            continue
        if node.op != "get_attr" and (_is_scalar_work(node) or _is_fractional_range(node)):
            # Random numbers and side effects keep their order, as fallbacks do.
            roles[node] = Role.FALLBACK if node.is_impure() else Role.GIVEN
            continue
        try:
            trial.lower(node)
        except (UnsupportedError, InputError, LimitError) as refusal:
            if node.op != "get_attr":
                roles[node] = Role.FALLBACK
                name = str(getattr(op_of(node), "overloadpacket", op_of(node)))
                fallbacks.add(f"{name} ({refusal})" if str(refusal) else name)
        else:
            roles[node] = Role.REPEATABLE if _is_repeatable(node) else Role.COMPUTED
    return roles, sorted(fallbacks)


def _readers(node: fx.Node, roles: dict[fx.Node, Role]) -> Iterator[fx.Node]:
    """The users of a node, and of its views."""
    for user in node.users:
        if roles[user] == Role.REPEATABLE:
            yield from _readers(user, roles)
        else:
            yield user


def _schedule(graph: fx.Graph, roles: dict[fx.Node, Role]) -> dict[fx.Node, int]:
    steps: dict[fx.Node, int] = {}
    last_fallback = 0
    for node in graph.nodes:
        step = max((steps[each] for each in node.all_input_nodes), default=0)
        if roles[node] == Role.COMPUTED:
            step += 1 - step % 2
        elif roles[node] != Role.REPEATABLE:
            step += step % 2
        if roles[node] == Role.FALLBACK:
            step = last_fallback = max(step, last_fallback)
        steps[node] = step

    # What only a later graph reads moves into that graph, where it can fuse.
    computed = [node for node in graph.nodes if roles[node] == Role.COMPUTED]
    for node in reversed(computed):
        readers = list(_readers(node, roles))
        if readers and all(roles[reader] == Role.COMPUTED for reader in readers):
            steps[node] = min(steps[reader] for reader in readers)
    for node in computed:
        if node.target is operator.getitem:
            steps[node] = steps[node.args[0]]
    return steps


def _find_exports(
    traced: Traced, roles: dict[fx.Node, Role], steps: dict[fx.Node, int]
) -> dict[int, dict[fx.Node, bool]]:
    graph = traced.module.graph
    results = {result.node for result in traced.results}
    # After a graph break, an op may read the storage around a view.
    returns_views = all(result.final for result in traced.results)
    reads_layout = any(node.target is aten.as_strided.default for node in graph.nodes)

    def demands(node: fx.Node, step: int, whole: bool) -> Iterator[tuple[fx.Node | None, bool]]:
        """For each use outside this step: the view that could serve it, and if strides matter."""
        for user in node.users:
            if roles[user] == Role.REPEATABLE:
                yield from demands(user, step, whole or user.target in _OVERLAPPING_VIEWS)
            elif user.op == "output":
                serves = node in results and returns_views and not whole and steps[node] <= step
                yield node if serves else None, node in results
            elif roles[user] != Role.COMPUTED:
                exact = roles[user] == Role.FALLBACK and may_read_storage(user)
                serves = roles[user] == Role.FALLBACK and not exact and not whole
                yield node if serves and steps[node] <= step else None, exact
            elif steps[user] != step:
                yield None, False

    exports: dict[int, dict[fx.Node, bool]] = defaultdict(dict)
    for node in graph.nodes:
        uses = (
            list(demands(node, steps[node], reads_layout)) if roles[node] == Role.COMPUTED else []
        )
        if uses:
            # When only one view leaves, such as the last token's logits, only that is computed.
            views = {view for view, _ in uses}
            only = views.pop() if len(views) == 1 else None
            exact = any(exact for _, exact in uses)
            # PyTorch takes the views of a whole tensor, and counts on the strides that it traced.
            exact |= only is None and not is_dense(node.meta["val"])
            exports[steps[node]][only or node] = exact
    return exports
