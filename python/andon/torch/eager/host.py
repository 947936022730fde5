"""Runs on the CPU the ops that the device has no kernel for."""

import collections
import warnings
from typing import Any

import torch
from torch.utils import _pytree

from andon.torch import storage
from andon.torch.notices import FallbackWarning, explanation

counts = collections.Counter[str]()


def written_arguments(op: Any, args: Any, kwargs: Any) -> list[Any]:
    return [
        args[position] if position < len(args) else kwargs.get(declared.name)
        for position, declared in enumerate(op._schema.arguments)
        if declared.alias_info is not None and declared.alias_info.is_write
    ]


def _note(name: str) -> None:
    counts[name] += 1
    if (record := explanation.get()) is not None:
        record.fallbacks = sorted({*record.fallbacks, name})
    if len(counts) == 1 and counts[name] == 1:
        warnings.warn(
            f"Andon has no kernel for {name} with these operands, and runs it on the host. This is "
            "the only warning: torch.andon.fallbacks() lists all such ops",
            FallbackWarning,
            stacklevel=4,
        )


def run_on_host(op: Any, args: Any, kwargs: Any) -> Any:
    """An argument that PyTorch refuses raises the CPU's own error."""
    copies: dict[int, torch.Tensor] = {}

    def download(value: Any) -> Any:
        if not storage.is_on_device(value):
            return storage.on_host(value)
        if id(value) not in copies:
            copies[id(value)] = storage.on_host(value)
        return copies[id(value)]

    host_args, host_kwargs = _pytree.tree_map(download, (args, kwargs))
    results = op(*host_args, **host_kwargs)
    _note(str(op.overloadpacket))
    originals = {}
    for target in _pytree.tree_leaves(written_arguments(op, args, kwargs)):
        if storage.is_on_device(target):
            new = copies[id(target)]
            target.resize_(new.shape).copy_(new)
            originals[id(new)] = target
    device = kwargs.get("device") or torch.device(storage.NAME, 0)

    def upload(result: torch.Tensor) -> torch.Tensor:
        return originals[id(result)] if id(result) in originals else result.to(device)

    return _pytree.tree_map_only(torch.Tensor, upload, results)
