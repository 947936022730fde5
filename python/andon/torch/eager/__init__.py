"""The PyTorch device `andon`: tensors that stay on a GPU, and ops that run there one at a time."""

import threading

import torch

from andon import _core
from andon.errors import DeviceError, InputError
from andon.torch import storage

_lock = threading.Lock()


def device(name: str = "vulkan") -> torch.device:
    """Registers PyTorch's spare device type as `andon`, on the GPU "vulkan" or "vulkan:N".

    A process has one such device. Calling this again gives the same one.
    """
    if not isinstance(name, str) or name.partition(":")[0] != "vulkan":
        raise InputError(f"a PyTorch device is 'vulkan' or 'vulkan:N', not {name!r}")
    with _lock:
        if not storage.vulkan:
            from andon.torch.eager.registration import register

            if (taken := torch._C._get_privateuse1_backend_name()) != "privateuseone":
                raise DeviceError(f"PyTorch has one spare device type, and {taken!r} has taken it")
            opened = _core.open_storages(name)
            register()
            storage.vulkan = opened
        elif name != "vulkan" and _core.open_storages(name) != storage.vulkan:
            raise DeviceError(
                f"this process keeps PyTorch's tensors on {storage.vulkan} already, so it can't "
                f"use {name}; run a process for each GPU"
            )
    return torch.device(storage.NAME, 0)
