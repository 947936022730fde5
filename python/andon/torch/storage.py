"""Tensors on the PyTorch device that `andon.torch.device` registers, and their memory."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from andon import _core
from andon.errors import OutOfMemoryError
from andon.torch.lowerings.registry import DTYPES

#: The device's type in PyTorch.
NAME = "andon"
#: A data pointer's bits above these name its storage; see python/binding/torch_storage.cpp.
_OFFSET_BITS = 40

#: The Vulkan device that holds the tensors, such as "vulkan:0". Empty until one is registered.
vulkan = ""

Result = TypeVar("Result")


def is_on_device(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not value.is_cpu and value.device.type == NAME


def storage_number(tensor: torch.Tensor) -> int:
    """The same for all views of one storage, and 0 for a tensor with no elements."""
    return tensor.data_ptr() >> _OFFSET_BITS


def out_of_memory(error: Exception) -> Exception:
    counts = _core.memory_counts()
    allocated, total = (f"{counts[name] / 2**20:.1f} MiB" for name in ("allocated", "total"))
    return torch.OutOfMemoryError(
        f"{NAME}: {vulkan} is out of memory: {error}. Tensors take {allocated}, of {total} that "
        "Andon holds"
    )


def retrying(work: Callable[..., Result], *arguments: Any) -> Result:
    """After the device has refused memory: gives it back what is cached, and tries once more."""
    _core.release_unused_memory()
    try:
        return work(*arguments)
    except OutOfMemoryError as error:
        raise out_of_memory(error) from None


def empty(shape: Sequence[Any], strides: Sequence[Any], dtype: torch.dtype) -> torch.Tensor:
    try:
        return _core.empty_on_device(DTYPES[dtype], shape, strides)
    except KeyError:
        names = ", ".join(str(each).removeprefix("torch.") for each in DTYPES)
        raise TypeError(f"the device {NAME} has no {dtype}; its types are {names}") from None
    except OutOfMemoryError as error:
        raise out_of_memory(error) from None


def on_host(value: Any) -> Any:
    """A copy on the CPU, with the same strides, of a tensor on the device; or else `value`."""
    if isinstance(value, torch.device) and value.type == NAME:
        return torch.device("cpu")
    if not is_on_device(value):
        return value
    if value.numel() == 0:
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="cpu")
    value = value.detach()
    span = 1 + sum((n - 1) * step for n, step in zip(value.shape, value.stride(), strict=True))
    memory = torch.empty(span, dtype=value.dtype, device="cpu")
    _core.Tensor(memory).copy_from(value.as_strided([span], [1]))
    return memory.as_strided(value.shape, value.stride()).detach()
