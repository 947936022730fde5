"""What is known about the ops that PyTorch runs."""

import operator
from typing import Any

import torch
from torch import fx
from torch._guards import detect_fake_mode
from torch._prims.rng_prims import run_and_save_rng_state, run_with_rng_state

from andon.torch.sources import users_op

aten = torch.ops.aten

# Within a checkpoint, a random op is an argument of one of these. The number is its position.
_RANDOM_WRAPPERS = {run_and_save_rng_state: 0, run_with_rng_state: 1}
_STORAGE_READERS = ("as_strided", "_reshape_alias", "resize", "_resize", "set")


def _is_pytorchs_own(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload) and target.namespace in ("aten", "prims")


def op_of(node: fx.Node) -> Any:
    position = _RANDOM_WRAPPERS.get(node.target)
    return node.target if position is None else node.args[position]


def can_repeat(node: fx.Node) -> bool:
    """Whether running the node again gives the same result, and has no other effect."""
    if not isinstance(node.target, torch._ops.OperatorBase):
        return True
    if not _is_pytorchs_own(node.target):
        return False
    return not node.is_impure() and torch.Tag.nondeterministic_seeded not in node.target.tags


def may_read_storage(node: fx.Node) -> bool:
    """Whether the result may depend on its operands' strides, or on what lies around them."""
    if not _is_pytorchs_own(node.target):
        return node.target is not operator.getitem
    return node.target.is_view or node.target.__name__.startswith(_STORAGE_READERS)


def _bernoulli_in_place(like: torch.Tensor, p: float = 0.5, **options: Any) -> torch.Tensor:
    return torch.empty_like(like).bernoulli_(p, **options).contiguous()


def in_eager_terms(node: fx.Node) -> None:
    """Undoes the one rewrite of tracing's that changes which random number goes where.

    Dropout draws its mask with `bernoulli_`, which may follow the tensor's order in memory. Tracing
    puts `bernoulli` in its place, which is always row-major.
    """
    if node.op != "call_function" or op_of(node) is not aten.bernoulli.p:
        return
    if users_op(node) == "bernoulli":
        return
    if node.target in _RANDOM_WRAPPERS:
        wrapper, position = node.target, _RANDOM_WRAPPERS[node.target]

        def draw(*args: Any, **options: Any) -> Any:
            return wrapper(*args[:position], _bernoulli_in_place, *args[position + 1 :], **options)

        node.target = draw
    else:
        node.target = _bernoulli_in_place


def describe_redrawn_values(backward: fx.GraphModule) -> None:
    """PyTorch leaves out the type and shape of a random tensor that a checkpoint draws again."""
    for node in backward.graph.find_nodes(op="call_function", target=run_with_rng_state):
        if "val" not in node.meta:
            args, kwargs = fx.node.map_arg((node.args[2:], node.kwargs), lambda x: x.meta["val"])
            with detect_fake_mode([node.args[0].meta.get("val"), args]):
                node.meta["val"] = op_of(node)(*args, **kwargs)
