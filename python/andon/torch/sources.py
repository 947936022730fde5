"""Where an FX node came from, in the words of the user's model."""

import operator
import os
import re
from typing import Any

import torch
from torch import fx

from andon.records import Source

#: How a report begins the name of an op's part of the backward pass.
GRADIENT_OF = "the gradient of "

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_TORCH = os.path.dirname(torch.__file__) + os.sep
_ANDON = os.path.dirname(os.path.dirname(__file__)) + os.sep  # The frames of a `jit` function.
_PLUMBING = {"getattr", "_modules", "_parameters", "_buffers", "_orig_mod", "__dict__"}

# Python's names for the operators that PyTorch calls something else.
_OPERATORS = {
    "getitem": "indexing",
    "getattr": "a view",
    "setitem": "indexed assignment",
    "truediv": "div",
    "itruediv": "div",
    "floordiv": "floor_divide",
    "ifloordiv": "floor_divide",
    "mod": "remainder",
    "imod": "remainder",
    "iadd": "add",
    "isub": "sub",
    "imul": "mul",
    "ipow": "pow",
}
_FUNCTIONS = {
    name.replace("_", ""): name for name in dir(torch.nn.functional) if name.strip("_") == name
}


def readable(path: str) -> str:
    """Turns Dynamo's `L['self']._modules['layers'][0]` into `layers.0`."""
    path = re.sub(r"\b[LG]\[", "[", path)
    parts = [part for part in re.findall(r"\w+", path) if part not in _PLUMBING]
    # The compiled module is `self`, or `fn` when Dynamo had to wrap it.
    return ".".join(parts[1:] if parts[:1] in (["self"], ["fn"], ["kwargs"]) else parts)


def _function_of(module_class: str) -> str:
    """`BatchNorm2d` is `batch_norm`. A class with no such function keeps its name."""
    name = module_class.lower()
    return _FUNCTIONS.get(name) or _FUNCTIONS.get(re.sub(r"(\dd|loss)$", "", name), module_class)


def _plain_name(function: Any) -> str:
    if isinstance(function, type):
        return _function_of(function.__name__)
    name = getattr(function, "__name__", None) or str(function)
    name = name.split(".")[0].strip("_")
    name = re.sub(r"^(native|linalg|special|fft)_", "", name)
    return _OPERATORS.get(name, name)


def users_op(node: fx.Node) -> str:
    """The function, method or operator that the user called, which may be many of ATen's ops."""
    if node.meta.get("is_gradient_acc"):
        return "the sum of gradients"
    if calls := node.meta.get("fwd_source_fn_stack"):
        return GRADIENT_OF + _plain_name(calls[-1][1])
    if calls := node.meta.get("source_fn_stack"):
        return _plain_name(calls[-1][1])
    if node.target is operator.getitem:
        return users_op(node.args[0])
    if node.op != "call_function":
        return ""
    return _plain_name(node.meta.get("original_aten") or node.target)


def source_of(node: fx.Node) -> Source:
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    name = readable(list(modules.values())[-1][0]) if modules else ""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    outside = [frame for frame in frames if not frame[0].startswith((_TORCH, _ANDON))]
    file, line = (outside or frames or [("", 0)])[-1]
    return Source(users_op(node), name, file, int(line))
