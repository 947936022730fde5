"""`@andon.jit`: a plain function, traced into a graph for each signature that it is called with."""

import functools
import inspect
import numbers
import os
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Unpack, overload

from andon import _core
from andon.errors import InputError, InputTypeError
from andon.executable import Executable
from andon.graph import Dimension, Graph, Value
from andon.options import OptionArguments, Options, parse_options
from andon.records import Plan

# Bounds the cache of a function that is called with new numbers or shapes each time.
_MAX_TRACES = 256


class _Trace(NamedTuple):
    executable: Executable
    rebuild: Callable[[list[Any]], Any]


def _is_tensor(argument: Any) -> bool:
    return hasattr(argument, "__dlpack__") and not isinstance(argument, numbers.Number)


def _static_key(name: str, argument: Any) -> Hashable:
    """A cache key that, unlike `==`, tells apart 1, 1.0 and True, and 0.0 and -0.0."""
    if isinstance(argument, tuple):
        return tuple(_static_key(name, part) for part in argument)
    if isinstance(argument, numbers.Number):
        return type(argument), repr(argument)
    if _is_tensor(argument) or not isinstance(argument, Hashable):
        raise InputTypeError(
            f"argument {name!r} must be a tensor, or hashable and free of tensors; "
            f"found {type(argument).__name__}"
        )
    return type(argument), argument


def _declare_outputs(graph: Graph, result: Any, function: str) -> Callable[[list[Any]], Any]:
    """Returns the function that puts a call's results in the form of `result`."""
    if isinstance(result, Value):
        graph.output("result", result)
        return lambda results: results[0]
    if isinstance(result, Mapping):
        names = list(result)
        for name in names:
            graph.output(str(name), result[name])
        return lambda results: dict(zip(names, results, strict=True))
    if isinstance(result, tuple | list):
        for position, value in enumerate(result):
            graph.output(f"result_{position}", value)
        return getattr(type(result), "_make", type(result))
    raise InputTypeError(
        f"{function} must return a Value, or a tuple, list or dict of them, "
        f"not {type(result).__name__}"
    )


class JitFunction:
    """A function that runs as a compiled graph; see `jit`."""

    def __init__(
        self,
        function: Callable[..., Any],
        shapes: Mapping[str, Sequence[Dimension]],
        options: Options,
    ) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._name = getattr(function, "__name__", "the function")
        self._signature = inspect.signature(function)
        self._names = list(self._signature.parameters)
        kinds = {parameter.kind for parameter in self._signature.parameters.values()}
        if kinds & {inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD}:
            raise InputTypeError(f"{self._name} must name each of its parameters")
        self._all_positional = inspect.Parameter.KEYWORD_ONLY not in kinds
        for name in shapes:
            if name not in self._names:
                raise InputError(f"'shapes' names {name!r}, which {self._name} doesn't take")
        self._shapes = shapes
        self._options = options
        self._traces: dict[Hashable, _Trace] = {}
        # A lock for each process, since a forked child may inherit its parent's while it is held.
        self._locks: dict[int, threading.RLock] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments = self._bind(args, kwargs)
        key, tensors = self._split(arguments)
        trace = self._traces.get(key)
        if trace is None:
            if any(isinstance(argument, Value) for argument in arguments):
                return self._function(*args, **kwargs)  # It is part of the caller's graph.
            trace = self._compile(key, arguments)
        return trace.rebuild(trace.executable._handle.run(tensors))

    def graph(self, *args: Any, **kwargs: Any) -> Graph:
        """The graph for these arguments."""
        return self._trace(self._bind(args, kwargs))[0]

    def plan(self, *args: Any, **kwargs: Any) -> Plan:
        """The kernels that a call with these arguments runs."""
        arguments = self._bind(args, kwargs)
        key, tensors = self._split(arguments)
        return Plan(*self._compile(key, arguments).executable._handle.plan(tensors))

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        if not kwargs and len(args) == len(self._names) and self._all_positional:
            return args
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def _split(self, arguments: tuple[Any, ...]) -> tuple[Hashable, list[Any]]:
        key: list[Hashable] = []
        tensors = []
        for name, argument in zip(self._names, arguments, strict=True):
            if _is_tensor(argument):
                tensors.append(argument)
                key.append((argument.dtype, None if name in self._shapes else argument.shape))
            else:
                key.append(_static_key(name, argument))
        return tuple(key), tensors

    def _compile(self, key: Hashable, arguments: tuple[Any, ...]) -> _Trace:
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            if key not in self._traces:
                graph, rebuild = self._trace(arguments)
                trace = _Trace(Executable(graph, self._options), rebuild)
                if len(self._traces) == _MAX_TRACES:
                    del self._traces[next(iter(self._traces))]
                self._traces[key] = trace
            return self._traces[key]

    def _trace(self, arguments: tuple[Any, ...]) -> tuple[Graph, Callable[[list[Any]], Any]]:
        graph = Graph()
        traced = {}
        for name, argument in zip(self._names, arguments, strict=True):
            traced[name] = argument
            if _is_tensor(argument):
                tensor = _core.as_tensor(argument, f"argument {name!r}")
                traced[name] = graph.input(name, tensor.dtype, self._shapes.get(name, tensor.shape))
        call = inspect.BoundArguments(self._signature, traced)  # type: ignore[arg-type]
        return graph, _declare_outputs(graph, self._function(*call.args, **call.kwargs), self._name)


@overload
def jit(
    function: Callable[..., Any],
    /,
    *,
    shapes: Mapping[str, Sequence[Dimension]] | None = None,
    **options: Unpack[OptionArguments],
) -> JitFunction: ...
@overload
def jit(
    *, shapes: Mapping[str, Sequence[Dimension]] | None = None, **options: Unpack[OptionArguments]
) -> Callable[[Callable[..., Any]], JitFunction]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    shapes: Mapping[str, Sequence[Dimension]] | None = None,
    **options: Unpack[OptionArguments],
) -> JitFunction | Callable[[Callable[..., Any]], JitFunction]:
    """Compiles a function of tensors, once for each combination of their types and shapes.

    Any other argument is a constant of the graph. `shapes` declares arguments' shapes, so that one
    graph serves every value of their named sizes: `shapes={"x": ("rows", 1024)}`.
    """
    decorate = functools.partial(JitFunction, shapes=shapes or {}, options=parse_options(options))
    return decorate if function is None else decorate(function)
