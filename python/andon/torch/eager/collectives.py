"""`torch.distributed` for the device's tensors. They travel through the host."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import _pytree

from andon.torch import storage
from andon.torch.eager.private import finished_work, wait_for

#: Each op, with whether it writes its first argument.
_OPS = {
    "send": False,
    **dict.fromkeys(
        """_allgather_base_ _reduce_scatter_base_ allgather_ allgather_coalesced_
        allgather_into_tensor_coalesced_ allreduce_ allreduce_coalesced_ alltoall_ alltoall_base_
        broadcast_ gather_ recv_ reduce_ reduce_scatter_ reduce_scatter_tensor_coalesced_
        scatter_""".split(),  # noqa: SIM905
        True,
    ),
    "barrier": False,
}


def _kernel(op: Any, writes: bool) -> Callable[..., Any]:
    def download(value: Any) -> Any:
        return value.detach().cpu() if storage.is_on_device(value) else value

    def kernel(*args: Any, **kwargs: Any) -> Any:
        copies = _pytree.tree_map(download, args)
        results = op(*copies, **kwargs)
        wait_for(results[-1] if isinstance(results, tuple) else results)
        targets = _pytree.tree_leaves(args[0])
        if writes:
            for target, new in zip(targets, _pytree.tree_leaves(copies[0]), strict=True):
                target.detach().copy_(new)
        work = finished_work(targets)
        return (args[0], work) if isinstance(results, tuple) else work

    return kernel


def kernels() -> Iterator[tuple[Any, Callable[..., Any]]]:
    for name, writes in _OPS.items() if torch.distributed.is_available() else ():
        op = getattr(torch.ops.c10d, name).default
        yield op, _kernel(op, writes)
