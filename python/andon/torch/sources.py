"""Where an FX node came from, in the words of the user's model."""

import os
import re

import torch
from torch import fx

from andon.records import Source

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_TORCH = os.path.dirname(torch.__file__) + os.sep
_PLUMBING = {"getattr", "_modules", "_parameters", "_buffers", "_orig_mod", "__dict__"}


def readable(path: str) -> str:
    """Turns Dynamo's `L['self']._modules['layers'][0]` into `layers.0`."""
    path = re.sub(r"\b[LG]\[", "[", path)
    parts = [part for part in re.findall(r"\w+", path) if part not in _PLUMBING]
    # The compiled module is `self`, or `fn` when Dynamo had to wrap it.
    return ".".join(parts[1:] if parts[:1] in (["self"], ["fn"], ["kwargs"]) else parts)


def source_of(node: fx.Node, backward: bool) -> Source:
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    name = readable(list(modules.values())[-1][0]) if modules else ""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    outside = [frame for frame in frames if not frame[0].startswith(_TORCH)]
    file, line = (outside or frames or [("", 0)])[-1]
    op = ""
    if node.op == "call_function":
        target = node.meta.get("original_aten") or node.target
        op = target.__name__.split(".")[0].lstrip("_").removeprefix("native_")
        op += " in the backward pass" if backward else ""
    return Source(op, name, file, int(line))
