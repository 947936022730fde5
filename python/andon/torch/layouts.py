"""The strides of results, which are to be eager PyTorch's."""

import contextlib
import ctypes
import functools
import mmap
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils import _pytree
from torch.utils._python_dispatch import _disable_current_modes

from andon.sizes import Dim, product
from andon.torch.sizes import example

_CPU = torch.device("cpu")
_HUGE_PAGE = 2 << 20


def memory_order(tensor: torch.Tensor) -> list[int]:
    """The axes from the outermost in memory to the innermost."""
    order = sorted(range(tensor.ndim), key=lambda axis: -example(tensor.stride(axis)))
    long_axes = [axis for axis in order if example(tensor.shape[axis]) != 1]
    return list(range(tensor.ndim)) if long_axes == sorted(long_axes) else order


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether the elements fill a block of memory, in any order of the axes."""
    expected = 1
    for axis in reversed(memory_order(tensor)):
        size = example(tensor.shape[axis])
        if size != 1 and example(tensor.stride(axis)) != expected:
            return example(tensor.numel()) == 0
        expected *= size
    return True


def is_broadcast(tensor: torch.Tensor) -> bool:
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return any(example(size) > 1 and example(stride) == 0 for size, stride in axes)


def dense_strides(shape: Sequence[Dim], order: Sequence[int]) -> list[Dim]:
    return [product(shape[inner] for inner in order[place + 1 :]) for place in inverse(order)]


@functools.cache
def _madvise() -> Any:
    function = ctypes.CDLL(None).madvise
    function.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return function


def allocate(shape: Sequence[Any], strides: Sequence[Any], dtype: torch.dtype) -> torch.Tensor:
    """A tensor in PyTorch's own memory. One in Andon's can't be resized."""
    tensor = torch.empty_strided(shape, strides, dtype=dtype, device=_CPU)
    if tensor.nbytes >= 2 * _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        # Faulting in small pages would take longer than the kernel that fills them.
        skipped = -tensor.data_ptr() % _HUGE_PAGE
        length = (tensor.nbytes - skipped) // _HUGE_PAGE * _HUGE_PAGE
        _madvise()(tensor.data_ptr() + skipped, length, mmap.MADV_HUGEPAGE)
    return tensor


def _is_row_major(tensor: torch.Tensor) -> bool:
    return memory_order(tensor) == list(range(tensor.ndim))


def is_packed(tensor: torch.Tensor) -> bool:
    """Whether it is row-major with no gaps. Unlike `is_contiguous`, this adds no guard."""
    return _is_row_major(tensor) and is_dense(tensor)


def _stand_in(traced: Any) -> Any:
    if isinstance(traced, torch.Tensor):
        shape, strides = (list(map(example, each)) for each in (traced.shape, traced.stride()))
        span = 1 + sum(max(size - 1, 0) * step for size, step in zip(shape, strides, strict=True))
        fill = torch.ones if traced.is_floating_point() else torch.zeros
        return fill(span, dtype=traced.dtype, device=_CPU).as_strided(shape, strides)
    if isinstance(traced, torch.SymInt):
        return example(traced)
    if isinstance(traced, torch.device):
        return _CPU
    return traced.node.hint if isinstance(traced, torch.SymFloat | torch.SymBool) else traced


def _eager_results(op: Any, args: Any, kwargs: Any) -> list[Any] | None:
    """Runs the op on stand-ins. None means that it refused them."""
    with _disable_current_modes(), unset_fake_temporarily(), contextlib.suppress(Exception):
        args, kwargs = _pytree.tree_map(_stand_in, (args, kwargs))
        return _pytree.tree_leaves(op(*args, **kwargs))
    return None


def _laid_out_like(tensor: Any, eager: Any) -> Any:
    if not isinstance(tensor, torch.Tensor) or not isinstance(eager, torch.Tensor):
        return tensor
    order = memory_order(eager)
    if tensor.ndim != eager.ndim or order == memory_order(tensor) or not is_dense(eager):
        return tensor
    return (
        tensor.permute(order).clone(memory_format=torch.contiguous_format).permute(inverse(order))
    )


def with_eager_layout(op: Any, decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """The decomposition, with the axes of its results in the order that eager `op` gives them.

    Nothing but the op's own kernel knows that order, so the kernel is run once while tracing,
    unless the operands and the results are all row-major.
    """
    if op.is_view or op._schema.is_mutable or torch.Tag.nondeterministic_seeded in op.tags:
        return decomposition

    def decompose(*args: Any, **kwargs: Any) -> Any:
        made = decomposition(*args, **kwargs)
        tensors = [x for x in _pytree.tree_leaves((args, kwargs, made)) if torch.is_tensor(x)]
        plain = all(x.layout == torch.strided and not x.is_nested for x in tensors)
        if made is NotImplemented or not plain or all(map(_is_row_major, tensors)):
            return made
        results, structure = _pytree.tree_flatten(made)
        eager = _eager_results(op, args, kwargs)
        if eager is None or len(eager) != len(results):
            return made
        return _pytree.tree_unflatten(map(_laid_out_like, results, eager), structure)

    return decompose
