"""Gives PyTorch's spare device type its kernels. Nothing undoes this."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from andon.torch import storage
from andon.torch.eager import (
    autocast,
    collectives,
    composites,
    dispatch,
    foreach,
    module,
    optimisers,
    private,
    tensors,
)

aten = torch.ops.aten

# A library's kernels last as long as it does.
_libraries = {name: torch.library.Library(name, "IMPL") for name in ("_", "aten", "andon", "c10d")}


def _implement(key: str, kernels: Iterable[tuple[Any, Callable[..., Any]]]) -> None:
    for op, kernel in kernels:
        private.hide_from_dynamo(kernel)
        _libraries[op.namespace].impl(op, kernel, key, allow_override=True)


def _storage_on_device(memory: torch.UntypedStorage) -> torch.UntypedStorage:
    return tensors.as_bytes(memory).to(storage.NAME, copy=True).untyped_storage()


def register() -> None:
    private.claim_the_device_type(module)
    module.manual_seed(torch.initial_seed())
    private.hide_from_dynamo(dispatch.fallback)
    _libraries["_"].fallback(dispatch.fallback, "PrivateUse1")
    _libraries["_"].fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    _implement("PrivateUse1", dispatch.kernels(private.aten_ops()))
    _implement("PrivateUse1", foreach.kernels())
    _implement("AutocastPrivateUse1", autocast.kernels())
    for key in ("PrivateUse1", "AutogradPrivateUse1"):
        _implement(key, composites.KERNELS.items())
    with warnings.catch_warnings(action="ignore"):  # That these replace kernels of PyTorch's.
        _implement("PrivateUse1", collectives.kernels())
    # The device's copies are staged anyway, so a data loader's pinned memory is ordinary memory.
    _implement("CPU", [(aten._pin_memory.default, lambda x, device=None: x.clone())])
    # Autograd's thread for the device would only add a handover to each backward pass, and doesn't
    # exist at all if the process has run one already.
    torch.autograd.set_multithreading_enabled(False)
    private.print_through_the_host()
    private.make_storages_by(_storage_on_device)
    register_optimizer_step_pre_hook(optimisers.begin_step)
    register_optimizer_step_post_hook(optimisers.end_step)
