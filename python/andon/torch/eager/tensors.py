"""The ops that make tensors, resize them and copy between them."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from andon import _core
from andon._core import DType
from andon.executable import Executable
from andon.graph import Graph
from andon.options import Options
from andon.torch import storage
from andon.torch.layouts import is_broadcast
from andon.torch.lowerings.registry import DTYPES, converted

_Tensor = _core.Tensor


def _strides(shape: Sequence[int], memory_format: Any) -> Sequence[int]:
    if memory_format not in (None, torch.contiguous_format):
        return torch.empty(shape, device="meta", memory_format=memory_format).stride()
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= max(size, 1)
    return strides[::-1]


def empty_strided(
    size: Sequence[int],
    stride: Sequence[int],
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
    **_: Any,
) -> torch.Tensor:
    if device is not None and device.index:
        raise RuntimeError(f"{device} is not a device; a process has only {storage.NAME}:0")
    if len(size) != len(stride) or min((0, *size, *stride)) < 0:
        raise RuntimeError(f"a tensor can't have the size {size} and the strides {stride}")
    return storage.empty(size, stride, dtype or torch.get_default_dtype())


def empty(size: Sequence[int], *, memory_format: Any = None, **options: Any) -> torch.Tensor:
    return empty_strided(size, _strides(size, memory_format), **options)


def resize(x: torch.Tensor, size: Sequence[int], *, memory_format: Any = None) -> torch.Tensor:
    """A tensor that outgrows its storage moves to a new one, which its views don't follow."""
    if min((0, *size)) < 0:
        raise RuntimeError(f"a tensor can't have the size {size}")
    if tuple(size) == x.shape and memory_format is None:
        return x
    memory, count = x.untyped_storage(), torch.Size(size).numel()
    needed = (x.storage_offset() + count) * x.itemsize if count else 0
    if needed > memory.nbytes():
        old, memory = memory, storage.empty([needed], [1], torch.uint8).untyped_storage()
        if old.nbytes():
            as_bytes(memory)[: old.nbytes()].copy_(as_bytes(old))
    return x.set_(memory, x.storage_offset(), size, _strides(size, memory_format))


def as_bytes(memory: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=memory.device).set_(memory)


def set_to_nothing(x: torch.Tensor) -> torch.Tensor:
    return x.set_(storage.empty([0], [1], x.dtype))


def item(x: torch.Tensor) -> Any:
    if x.numel() == 0:
        raise RuntimeError("a tensor with no elements can't be converted to a number")
    number = torch.empty((), dtype=x.dtype, device="cpu")
    _Tensor(number).copy_from(_Tensor(x)[(0,) * x.ndim])
    return number.item()


@functools.cache
def _copier(source: DType, target: DType, rank: int) -> Executable:
    graph = Graph()
    x = graph.input("source", source, [f"n{axis}" for axis in range(rank)])
    graph.output("target", converted(x, target))
    return Executable(graph, Options(device=storage.vulkan, guard="off"))


def _merged_axes(source: torch.Tensor, target: torch.Tensor) -> tuple[list[int], ...]:
    """The shape and each tensor's strides, in the target's order and in the fewest axes."""
    shape: list[int] = []
    reads: list[int] = []
    writes: list[int] = []
    axes = zip(target.stride(), target.shape, source.stride(), strict=True)
    for write, size, read in sorted((axis for axis in axes if axis[1] != 1), reverse=True):
        if shape and (reads[-1], writes[-1]) == (read * size, write * size):
            shape[-1], reads[-1], writes[-1] = shape[-1] * size, read, write
        else:
            shape, reads, writes = [*shape, size], [*reads, read], [*writes, write]
    return shape, reads, writes


def check_writable(target: torch.Tensor) -> None:
    if 0 in target.stride() and target.numel() and is_broadcast(target):
        raise RuntimeError(
            "can't write to a tensor that has more than one element at one place in memory; "
            "clone() it first"
        )


def copy(source: torch.Tensor, target: torch.Tensor) -> None:
    """Either tensor may be on the CPU. The source broadcasts, and is converted."""
    check_writable(target)
    if source.is_neg() or target.is_neg():  # The negation has only been noted, and is done here.
        flips = source.is_neg() != target.is_neg()
        source, target = (x._neg_view() if x.is_neg() else x for x in (source, target))
        source = -source if flips else source
    if source.shape != target.shape:
        source = source.expand(target.shape)
    if target.numel() == 0:
        return
    if target.is_cpu and (source.dtype != target.dtype or target.is_conj()):
        target.copy_(source.cpu())
    elif target.is_cpu:
        _Tensor(target).copy_from(source if source.is_contiguous() else source.clone())
    elif source.is_cpu:
        source = source.to(target.dtype)
        if target.is_contiguous():
            _Tensor(target).copy_from(source)
        else:  # A kernel is far quicker at strides than the device's copy commands are.
            copy(source.contiguous().to(target.device), target)
    elif not storage.is_on_device(source) or not storage.is_on_device(target):
        target.copy_(source.cpu())
    else:
        _copy_on_device(source, target)


def _copy_on_device(source: torch.Tensor, target: torch.Tensor) -> None:
    shape, reads, writes = _merged_axes(source, target)
    if storage.storage_number(source) == storage.storage_number(target):
        if (source.data_ptr(), source.dtype, reads) == (target.data_ptr(), target.dtype, writes):
            return
        _copy_on_device(source.clone(), target)
        return
    copier = _copier(DTYPES[source.dtype], DTYPES[target.dtype], len(shape))
    copier.run([_core.restrided(source, shape, reads)], [_core.restrided(target, shape, writes)])


def take_values(targets: Sequence[torch.Tensor], values: Sequence[torch.Tensor]) -> None:
    """Stores each new tensor in its target, by a swap of their memory where that can be done."""
    for i in _core.exchange_storages(targets, values):
        copy(values[i], targets[i])
