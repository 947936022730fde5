"""`torch.andon`, which is to the device what `torch.cuda` is to CUDA's."""

import contextlib
from typing import Any, NamedTuple

import torch

from andon import _core
from andon.errors import InputError
from andon.torch import storage
from andon.torch.custom_ops import seeds
from andon.torch.eager import graphs, host


class MemoryStats(NamedTuple):
    """In bytes."""

    #: What tensors take, now and at most.
    allocated: int
    peak_allocated: int
    #: The same with what the allocator has cached.
    reserved: int
    #: All that Andon holds, which adds the kernels' scratch and staging memory.
    total: int
    peak_total: int
    #: What has been copied to and from the device since the process began.
    uploaded: int
    downloaded: int


def memory_stats(device: Any = None) -> MemoryStats:
    return MemoryStats(**_core.memory_counts())


def memory_allocated(device: Any = None) -> int:
    return memory_stats().allocated


def max_memory_allocated(device: Any = None) -> int:
    return memory_stats().peak_allocated


def memory_reserved(device: Any = None) -> int:
    return memory_stats().reserved


def reset_peak_memory_stats(device: Any = None) -> None:
    _core.reset_memory_peaks()


def empty_cache() -> None:
    """Gives the GPU back the allocator's unused memory, and the scratch memory of eager ops."""
    graphs.release_scratch()
    _core.release_unused_memory()


def set_memory_limit(size: int | None) -> None:
    """Limits `memory_reserved` to this many bytes. None lifts the limit."""
    if size is not None and (not isinstance(size, int) or not 0 < size < 2**63):
        raise InputError(f"a memory limit is a positive number of bytes or None, not {size!r}")
    _core.set_memory_limit(size or 0)


def fallbacks() -> dict[str, int]:
    """How many times each op has run on the host, for want of a kernel."""
    return dict(host.counts)


def manual_seed(seed: int) -> None:
    seeds.initial, seeds.draws = int(seed) % 2**64, 0


manual_seed_all = manual_seed


def initial_seed() -> int:
    return seeds.initial


def get_rng_state(device: Any = None) -> torch.Tensor:
    words = (word.to_bytes(8, "little") for word in (seeds.initial % 2**64, seeds.draws))
    return torch.tensor(list(b"".join(words)), dtype=torch.uint8, device="cpu")


def set_rng_state(state: torch.Tensor, device: Any = None) -> None:
    if state.dtype != torch.uint8 or state.shape != (16,):
        raise InputError("that is not a state that torch.andon.get_rng_state() gave")
    data = bytes(state.tolist())
    seeds.initial, seeds.draws = (int.from_bytes(word, "little") for word in (data[:8], data[8:]))


def get_device_name(device: Any = None) -> str:
    return next(each.name for each in _core.devices() if each.id == storage.vulkan)


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.bfloat16, torch.float16]


def is_bf16_supported() -> bool:
    return True


def synchronize(device: Any = None) -> None:
    """Does nothing, since every op has ended when it returns."""


def is_available() -> bool:
    return True


is_initialized = is_available
_initialized = True  # A checkpoint restores the generator only if this is set.


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def set_device(device: Any) -> None:
    index = device if isinstance(device, int | None) else torch.device(device).index
    if index not in (None, -1, 0):
        raise RuntimeError(f"{storage.NAME}:{index} is not a device; a process has only number 0")


def device(device: Any) -> contextlib.AbstractContextManager[None]:
    set_device(device)
    return contextlib.nullcontext()


def _is_in_bad_fork() -> bool:
    return False
