"""Runs one op, or one function of a few ops, as a cached graph."""

import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from andon._core import describe_tensors
from andon.torch.eager.tracing import Freedom, Parameter, Variant, axis_order, trace_call
from andon.torch.guards.checks import Call

#: A function forgets the sizes that it has seen when there are this many. Its graphs stay.
_MOST_SIGNATURES = 1024

#: Longer than any list of indices, which may hold None.
_LONG_LIST = 16

_Tensor = torch.Tensor
_all: "weakref.WeakSet[Graphs]" = weakref.WeakSet()
# PyTorch's tracing keeps its state in globals.
_tracing = threading.RLock()


def _flatten(values: Any, signature: list[Any], leaves: list[Any]) -> bool:
    """Lists the tensors and numbers, and all that describes the call but the floats' values.

    Returns whether there is a float.
    """
    has_floats = False
    for value in values:
        kind = type(value)
        if kind is float:
            has_floats = True
            signature.append(kind)
            leaves.append(value)
        elif kind is int:
            signature.append(value)
            leaves.append(value)
        elif isinstance(value, _Tensor):
            signature += (value.dtype, value.shape, value.stride(), value.is_cpu)
            leaves.append(value)
        elif kind is list or kind is tuple:
            signature.append((len(value),))
            if len(value) > _LONG_LIST and isinstance(value[0], _Tensor):
                signature.append(describe_tensors(value))
                leaves += value
                continue
            has_floats |= _flatten(value, signature, leaves)
        else:
            signature.append((kind, value))
    return has_floats


def _structure(value: Any) -> Any:
    """What all the calls that a trace can serve have in common."""
    if isinstance(value, _Tensor):
        order = None if value.is_contiguous() else axis_order(value)
        return value.dtype, tuple([min(size, 2) for size in value.shape]), order, value.is_cpu
    if isinstance(value, list | tuple):
        return tuple(map(_structure, value))
    return type(value) if type(value) in (int, float) else (type(value), value)


class Graphs:
    """The graphs of one function. `check` sees the arguments of each new kind of call."""

    def __init__(
        self,
        function: Callable[..., Any],
        parameters: Sequence[Parameter],
        most: Freedom = Freedom.ALL,
        guarded: bool = False,
        check: Callable[[Any, Any], None] | None = None,
    ) -> None:
        self._function = function
        self._parameters = parameters
        self._most = most
        self._guarded = guarded
        self._check = check
        self._by_signature: dict[Hashable, Variant] = {}
        self._by_structure: dict[Hashable, list[Variant]] = {}
        _all.add(self)

    def run(self, args: Any, kwargs: Any, call: Call | None = None) -> Any:
        """The function's results, or NotImplemented if the device can't compute them."""
        signature: list[Any] = [*kwargs]
        leaves: list[Any] = []
        has_floats = _flatten((*args, *kwargs.values()) if kwargs else args, signature, leaves)
        key = (*signature, torch.get_default_dtype())
        variant = self._by_signature.get(key)
        if variant is None or (has_floats and not variant.accepts(leaves)):
            variant = self._find(args, kwargs, leaves)
            if len(self._by_signature) >= _MOST_SIGNATURES:
                self._by_signature.clear()
            self._by_signature[key] = variant
        if variant.shortcut is not None:
            return variant.shortcut(leaves)
        if variant.program is None:
            return NotImplemented
        arguments = [leaves[position] for position in variant.arguments]
        return variant.unflatten(variant.program.run(call or Call(), *arguments))

    def _find(self, args: Any, kwargs: Any, leaves: list[Any]) -> Variant:
        key = (*kwargs, _structure((*args, *kwargs.values())), torch.get_default_dtype())
        variants = self._by_structure.get(key)
        if variants is None:
            if self._check is not None:
                self._check(args, kwargs)
            variants = self._by_structure[key] = []
        for variant in variants:
            if variant.accepts(leaves):
                return variant
        with _tracing:
            traced = trace_call(
                self._function, self._parameters, args, kwargs, self._most, self._guarded
            )
        if traced is None:
            return Variant(lambda leaves: False)
        variants.append(traced)
        return traced

    def release(self) -> None:
        for variant in (each for variants in self._by_structure.values() for each in variants):
            for segment in variant.program.segments.values() if variant.program else ():
                segment.release()


def release_scratch() -> None:
    for graphs in list(_all):
        graphs.release()


def leaves_of(args: Any, kwargs: Any) -> list[Any]:
    """A call's tensors and numbers, in the order in which a guard's report numbers them."""
    leaves: list[Any] = []
    _flatten((*args, *kwargs.values()), [], leaves)
    return leaves
