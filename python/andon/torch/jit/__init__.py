"""A `jit` function inside `torch.compile`, where its ops become PyTorch's own.

So they fuse with those around them, have gradients, and suit any backend. Dynamo doesn't look into
the function. It records one call of `_run_in_pytorch`, which AOTAutograd then traces through.
"""

import dataclasses
import threading
import types
from typing import Any

import torch

from andon import trees
from andon.dtypes import as_dtype
from andon.torch.jit.mirror import MirroredGraph
from andon.tracing import FUNCTIONS, JitFunction

# A graph's call can give only tensors, so the form of the function's result is left here.
_latest = threading.local()
_containers = types.ModuleType("containers")


@torch._dynamo.nonstrict_trace
def _run_in_pytorch(token: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    function = FUNCTIONS[token]
    arguments = function._bind(args, kwargs)
    tensors = [leaf for leaf in arguments.leaves if isinstance(leaf, torch.Tensor)]
    graph = MirroredGraph(tensors[0].device, dict(function._options.sizes))
    leaves = []
    for name, leaf, declared in zip(
        arguments.names, arguments.leaves, arguments.shapes, strict=True
    ):
        if isinstance(leaf, torch.Tensor):
            shape = [int(size) for size in leaf.shape]
            named = zip(declared or (), shape, strict=False)
            graph.sizes.update({str(size): n for size, n in named if str(size).isidentifier()})
            leaf = graph.mirror(graph.input(name, as_dtype(leaf.dtype), shape), leaf)
        elif isinstance(leaf, torch.SymInt | torch.SymFloat):
            leaf = int(leaf) if isinstance(leaf, torch.SymInt) else float(leaf)
        leaves.append(leaf)
    _latest.results, values = function._apply(graph, dataclasses.replace(arguments, leaves=leaves))
    return [graph.tensor_of(value) for value in values]


def _spelled(structure: trees.Structure) -> Any:
    """With names in `_containers` for its types. Dynamo can't use a type that a constant holds."""
    if structure is None:
        return None
    kind, keys, children = structure
    setattr(_containers, f"type_{id(kind)}", kind)
    return f"type_{id(kind)}", keys, tuple(map(_spelled, children))


def _unspelled(spelled: Any) -> trees.Structure:
    if spelled is None:
        return None
    name, keys, children = spelled
    return getattr(_containers, name), keys, tuple([_unspelled(child) for child in children])


@torch.compiler.assume_constant_result
def _latest_results() -> Any:
    """Dynamo calls this just after it has run `_run_in_pytorch` on fake tensors."""
    return _spelled(_latest.results)


@torch.compiler.disable
def _run_by_itself(function: JitFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function._call(args, kwargs)


def call_while_compiling(
    function: JitFunction, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Dynamo traces this. Arguments that its graphs can't hold, such as arrays, break the graph."""
    leaves = torch.utils._pytree.tree_leaves((args, kwargs))
    others = [leaf for leaf in leaves if not isinstance(leaf, torch.Tensor)]
    plain = (int, float, str, torch.dtype, type(None))
    if len(others) < len(leaves) and all(isinstance(leaf, plain) for leaf in others):
        tensors = _run_in_pytorch(function._token, args, kwargs)
        return trees.unflatten(_unspelled(_latest_results()), iter(tensors))
    return _run_by_itself(function, args, kwargs)
