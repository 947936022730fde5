"""All that the device needs of PyTorch's private interfaces, which any release may change."""

import contextlib
import functools
import logging
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.types import FrameAction, FrameExecStrategy
from torch._guards import tracing
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from andon.torch import storage

_CPU = DispatchKeySet(DispatchKey.CPU)
_AUTOCAST = DispatchKeySet(DispatchKey.AutocastPrivateUse1)
#: What a new thread starts with.
_INCLUDED = DispatchKeySet(DispatchKey.BackendSelect) | DispatchKeySet(DispatchKey.ADInplaceOrView)
_EXCLUDED = _AUTOCAST | DispatchKeySet(DispatchKey.AutocastCPU)


def claim_the_device_type(module: types.ModuleType) -> None:
    _setup_privateuseone_for_python_backend(storage.NAME, module)


def aten_ops() -> Iterator[Any]:
    for name in torch._C._dispatch_get_all_op_names():
        namespace, _, rest = name.partition("::")
        if namespace == "aten":
            packet, _, overload = rest.partition(".")
            yield getattr(getattr(torch.ops.aten, packet), overload or "default")


def is_dispatched(op: Any) -> bool:
    """Some overloads exist only in TorchScript."""
    return torch._C._dispatch_has_kernel(op.name())


def has_kernel(op: Any, key: str) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def as_composite(op: Any, args: Any, kwargs: Any) -> Any:
    """Runs the op's entry for the CPU, which must only call other ops or describe memory."""
    return op._handle.redispatch_boxed(_CPU, *args, **kwargs)


def as_implicit_composite(op: Any, args: Any, kwargs: Any) -> Any:
    return op._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def without_autocast() -> contextlib.AbstractContextManager[Any]:
    return torch._C._ExcludeDispatchKeyGuard(_AUTOCAST)


@contextlib.contextmanager
def _silenced(logger: logging.Logger) -> Iterator[None]:
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


@contextlib.contextmanager
def apart_from_the_caller() -> Iterator[None]:
    """A kernel traces in a clean state, whatever modes and dispatch keys its caller has set.

    A trace that fails is not logged, since the op then runs on the host.
    """
    with (
        _disable_current_modes(),
        torch.inference_mode(False),
        torch._C._ForceDispatchKeyGuard(_INCLUDED, _EXCLUDED),
        torch.no_grad(),
        tracing(None),
        enable_python_dispatcher(),
        _silenced(logging.getLogger("torch._subclasses.fake_tensor")),
    ):
        yield


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    """At a graph break, Dynamo would compile the kernels' own Python. This costs a call nothing."""
    strategy = FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP)
    torch._C._dynamo.eval_frame.set_code_exec_strategy(function.__code__, strategy)


def wait_for(work: Any) -> None:
    if work is not None:
        torch.distributed.Work.unbox(work).wait()


def finished_work(result: Any) -> Any:
    future: Any = torch.futures.Future()
    future.set_result(result)
    return torch._C._distributed_c10d._create_work_from_future(future).boxed()


def print_through_the_host() -> None:
    """PyTorch would format the numbers with many small ops, some of them in f64."""
    formatter = torch._tensor_str._tensor_str

    @functools.wraps(formatter)
    def tensor_str(tensor: torch.Tensor, indent: int) -> str:
        return formatter(tensor.cpu() if storage.is_on_device(tensor) else tensor, indent)

    torch._tensor_str._tensor_str = tensor_str


def make_storages_by(upload: Callable[[torch.UntypedStorage], torch.UntypedStorage]) -> None:
    """Python can't give PyTorch an allocator, with which it would load and clone storages."""

    def deserialize(memory: torch.UntypedStorage, location: str) -> Any:
        return upload(memory) if location.partition(":")[0] == storage.NAME else None

    before_pytorchs_own = 15
    torch.serialization.register_package(before_pytorchs_own, lambda _: None, deserialize)
    clone = torch.UntypedStorage.clone

    @functools.wraps(clone)
    def clone_anywhere(memory: torch.UntypedStorage) -> torch.UntypedStorage:
        return upload(memory) if memory.device.type == storage.NAME else clone(memory)

    torch.UntypedStorage.clone = clone_anywhere
