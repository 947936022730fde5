"""Reads Python's stack, to learn where a graph stands in the function that the user compiled.

When a helper function has a graph break, Dynamo compiles it apart from its caller. Its last graph
then ends in a `return`, and yet gives only intermediates.
"""

import dis
import itertools
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch._dynamo.utils import orig_code_map
from torch.utils import _pytree

_NOT_THE_USERS = {"torch", "andon", *sys.stdlib_module_names}
_ONLY_MOVES = ("LOAD_FAST", "STORE_FAST", "LOAD_CONST", "BUILD_", "NOP", "EXTENDED_ARG")


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _is_entry(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__")
    return frame.f_code.co_name == "compile_wrapper" and module == "torch._dynamo.eval_frame"


def _is_rewritten(frame: FrameType) -> bool:
    """Whether Dynamo has compiled the frame's function."""
    return frame.f_code in orig_code_map


def _is_users(frame: FrameType) -> bool:
    # The code that PyTorch generates belongs to no module.
    package = str(frame.f_globals.get("__name__", "torch")).partition(".")[0]
    return package not in _NOT_THE_USERS or _is_rewritten(frame)


def users_frames() -> list[FrameType]:
    """The user's frames within the call of the compiled function, from the innermost."""
    frames: list[FrameType] = []
    for frame in _stack():
        if _is_entry(frame):
            return frames
        if _is_users(frame):
            frames.append(frame)
    return []


def _returns_next(frame: FrameType) -> bool:
    """Whether the function only returns, once the call that it is making has ended."""
    instructions = list(dis.get_instructions(frame.f_code))
    position = max(i for i, each in enumerate(instructions) if each.offset <= frame.f_lasti)
    if (original := orig_code_map.get(frame.f_code)) is not None:
        # Dynamo has rewritten the function. Find the same call in what the user wrote.
        call = instructions[position].positions
        instructions = list(dis.get_instructions(original))
        same = [i for i, x in enumerate(instructions) if x.positions == call and "CALL" in x.opname]
        if not same:
            return False
        position = same[-1]
    rest = (each.opname for each in instructions[position + 1 :])
    return next((name for name in rest if not name.startswith(_ONLY_MOVES)), "") == "RETURN_VALUE"


def returns_to_user() -> bool:
    """Whether the compiled function ends when the frame of the graph that is running does."""
    frames = list(itertools.dropwhile(lambda frame: not _is_rewritten(frame), users_frames()))
    return all(
        callee.f_code.co_name.startswith("torch_dynamo_resume_in") or _returns_next(caller)
        for callee, caller in itertools.pairwise(frames)
    )


def may_be_intermediate(tensor: Any) -> bool:
    """Whether this argument of a graph may have been computed within the compiled function."""
    entry = next(filter(_is_entry, _stack()), None)
    if entry is None or isinstance(tensor, torch.nn.Parameter) or len(users_frames()) < 2:
        return False
    given = _pytree.tree_leaves([entry.f_locals.get("args"), entry.f_locals.get("kwargs")])
    return all(each is not tensor for each in given)
