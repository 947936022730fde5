"""`@andon.jit`: a plain function, traced into a graph for each signature that it is called with."""

import dataclasses
import functools
import inspect
import numbers
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Unpack, overload

from andon import _core, trees
from andon.errors import InputError, InputTypeError
from andon.executable import Executable
from andon.graph import Dimension, Graph, Value
from andon.options import OptionArguments, Options, parse_options
from andon.records import Plan
from andon.varying import Tape, VaryingFloat, plain

# Bounds the cache of a function that is called with new numbers or shapes each time.
_MAX_TRACES = 256
# A float with this many values stays a constant, which the compiler can fold. The next one varies.
_MAX_CONSTANT_VALUES = 2
# Bounds the graphs that a call tries, when the function branches on a varying float.
_MAX_BRANCHES = 8

#: Every function by its token, which is how a graph of PyTorch's refers to it.
FUNCTIONS: weakref.WeakValueDictionary[str, "JitFunction"] = weakref.WeakValueDictionary()


class GradientWarning(UserWarning):
    """A tensor that needs a gradient has gone into a call that records none."""


@dataclasses.dataclass(slots=True)
class Arguments:
    """Those of one call, in the order of the function's parameters."""

    structure: trees.Structure
    leaves: list[Any]
    names: list[str]
    shapes: list[Sequence[Dimension] | None]  # What `shapes` declares for each leaf.


class _Trace(NamedTuple):
    executable: Executable
    results: trees.Structure


class _VaryingTrace(NamedTuple):
    trace: _Trace
    tape: Tape
    varying: list[int]  # Among the call's floats.
    constants: dict[int, str]  # The others, as they were spelled.


@dataclasses.dataclass
class _Family:
    """The calls that differ only in the values of their floats."""

    seen: list[set[str]]
    pinned: set[int] = dataclasses.field(default_factory=set)
    traces: list[_VaryingTrace] = dataclasses.field(default_factory=list)

    def find(self, floats: list[Any], spelled: Sequence[str]) -> tuple[_Trace, list[Any]] | None:
        for trace, tape, varying, constants in self.traces:
            if all(spelled[i] == text for i, text in constants.items()):
                inputs = tape.replay([floats[i] for i in varying])
                if inputs is not None:
                    return trace, inputs
        return None


# These two ask about types, since the answers can then be kept, and every call needs them.
@functools.lru_cache(maxsize=1024)
def _is_tensor_type(kind: type) -> bool:
    return hasattr(kind, "__dlpack__") and not issubclass(kind, numbers.Number)


@functools.lru_cache(maxsize=1024)
def _is_float_type(kind: type) -> bool:
    return issubclass(kind, numbers.Real) and not issubclass(kind, numbers.Rational)


def _is_tensor(argument: Any) -> bool:
    return hasattr(argument, "__dlpack__") and not isinstance(argument, numbers.Number)


def _types_and_shapes(args: tuple[Any, ...]) -> Hashable:
    """None unless each is a tensor that needs no gradient."""
    key: list[Any] = []
    for argument in args:
        kind: Any = type(argument)
        if not _is_tensor_type(kind) or getattr(argument, "requires_grad", False):
            return None
        key += argument.dtype, argument.shape
    return tuple(key)


def _static_key(name: str, argument: Any) -> Hashable:
    """A cache key that, unlike `==`, tells apart 1, 1.0 and True, and 0.0 and -0.0."""
    if isinstance(argument, numbers.Number):
        return type(argument), repr(argument)
    if isinstance(argument, tuple):
        return type(argument), *(_static_key(name, part) for part in argument)
    if _is_tensor(argument) or not isinstance(argument, Hashable):
        raise InputTypeError(
            f"argument {name!r} must be a tensor, a hashable value, or a list, tuple or dict of "
            f"those; found {type(argument).__name__}"
        )
    return type(argument), argument


def _distinct(names: list[str]) -> list[str]:
    """Keys such as 1 and "1" are spelled alike."""
    found: dict[str, None] = {}
    for name in names:
        while name in found:
            name += "'"
        found[name] = None
    return list(found)


def _remember(cache: dict[Any, Any], key: Hashable, value: Any) -> Any:
    if len(cache) >= _MAX_TRACES:
        cache.pop(next(iter(cache)), None)
    cache[key] = value
    return value


def _declare_outputs(
    graph: Graph, result: Any, function: str
) -> tuple[trees.Structure, list[Value]]:
    values: list[Value] = []
    structure: trees.Structure
    paths: trees.Structure
    if isinstance(result, tuple | list):  # Of any subclass, and its outputs go by position.
        items = tuple([trees.flatten(item, values) for item in result])
        structure, prefix, paths = (type(result), None, items), "result_", (tuple, None, items)
    else:
        structure = trees.flatten(dict(result) if isinstance(result, Mapping) else result, values)
        prefix, paths = "" if structure else "result", structure
    names = [prefix + ".".join(map(str, path)) for path in trees.paths(paths)]
    for name, value in zip(_distinct(names), values, strict=True):
        if not isinstance(value, Value):
            raise InputTypeError(
                f"{function} must return a Value, or tuples, lists or dicts of them; "
                f"its {name!r} is {type(plain(value)).__name__}"
            )
        graph.output(name, value)
    return structure, values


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
            if name.partition(".")[0] not in self._names:
                raise InputError(f"'shapes' names {name!r}, which {self._name} doesn't take")
        self._shapes = shapes
        self._options = options
        self._layouts: dict[trees.Structure, tuple[list[str], list[Any]]] = {}
        self._traces: dict[Hashable, _Trace] = {}
        self._shortcuts: dict[Hashable, _Trace] = {}
        self._families: dict[Hashable, _Family] = {}
        self._warned = False
        # A lock for each process, since a forked child may inherit its parent's while it is held.
        self._locks: dict[int, threading.RLock] = {}
        self._token = os.urandom(16).hex()
        FUNCTIONS[self._token] = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            from andon.torch.jit import call_while_compiling

            return call_while_compiling(self, args, kwargs)
        return self._call(args, kwargs)

    def graph(self, *args: Any, **kwargs: Any) -> Graph:
        """The graph for these arguments."""
        graph = Graph()
        self._trace(graph, self._bind(args, kwargs))
        return graph

    def plan(self, *args: Any, **kwargs: Any) -> Plan:
        """The kernels that a call with these arguments runs."""
        trace, inputs = self._find(self._bind(args, kwargs))
        return Plan(*trace.executable._handle.plan(inputs))

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # The usual call has only tensors, by position, and finds its trace in fewer steps.
        shortcut = trace = None
        if len(args) == len(self._names) and not kwargs:
            shortcut = _types_and_shapes(args)
            trace = self._shortcuts.get(shortcut)
        inputs: Sequence[Any] = args
        if trace is None:
            arguments = self._bind(args, kwargs)
            for leaf in arguments.leaves:
                if isinstance(leaf, Value):
                    return self._function(*args, **kwargs)  # It is part of the caller's graph.
                if getattr(leaf, "requires_grad", False) and not self._warned:
                    self._warn_of_gradient(arguments, leaf)
            trace, inputs = self._find(arguments)
            if shortcut is not None:
                with self._lock():
                    _remember(self._shortcuts, shortcut, trace)
        results = trace.executable._handle.run(inputs)
        if trace.results is None:
            return results[0]
        return trees.unflatten(trace.results, iter(results))

    def _warn_of_gradient(self, arguments: Arguments, tensor: Any) -> None:
        torch = sys.modules.get("torch")
        if torch is None or not isinstance(tensor, torch.Tensor) or not torch.is_grad_enabled():
            return
        self._warned = True
        name = arguments.names[[leaf is tensor for leaf in arguments.leaves].index(True)]
        warnings.warn(
            f"argument {name!r} of {self._name} needs a gradient, and the result has none; "
            "call it inside torch.compile to get one, or under torch.no_grad()",
            GradientWarning,
            stacklevel=4,
        )

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        if kwargs or len(args) != len(self._names) or not self._all_positional:
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args = tuple(bound.arguments.values())
        leaves: list[Any] = []
        structure = trees.flatten(args, leaves)
        names, shapes = self._layouts.get(structure) or self._name_leaves(structure)
        return Arguments(structure, leaves, names, shapes)

    def _name_leaves(self, structure: trees.Structure) -> tuple[list[str], list[Any]]:
        """Each leaf's name, such as "layers.0.w", and the shape declared for it or its holder."""
        names, shapes, holders = [], [], set(self._names)
        for position, *steps in trees.paths(structure):
            words = [self._names[position], *map(str, steps)]  # type: ignore[call-overload]
            inside_out = [".".join(words[:count]) for count in range(len(words), 0, -1)]
            names.append(inside_out[0])
            shapes.append(next((self._shapes[n] for n in inside_out if n in self._shapes), None))
            holders.update(inside_out)
        if unknown := sorted(self._shapes.keys() - holders):
            raise InputError(f"'shapes' names {unknown[0]!r}, which is not among the arguments")
        with self._lock():
            return _remember(self._layouts, structure, (_distinct(names), shapes))

    def _lock(self) -> threading.RLock:
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def _find(self, arguments: Arguments) -> tuple[_Trace, list[Any]]:
        """The trace for these arguments, and the inputs of its graph."""
        key: list[Hashable] = [arguments.structure]
        tensors, floats, spelled = [], [], []
        for position, leaf in enumerate(arguments.leaves):
            kind: Any = type(leaf)
            if kind is VaryingFloat:  # Of a function that is being traced, and calls this one.
                leaf = arguments.leaves[position] = plain(leaf)
                kind = type(leaf)
            if _is_float_type(kind):
                floats.append(leaf)
                spelled.append(repr(leaf))
                key.append(kind)
            elif _is_tensor_type(kind) or _is_tensor(leaf):
                tensors.append(leaf)
                key.append((leaf.dtype, leaf.shape if arguments.shapes[position] is None else None))
            else:
                key.append(_static_key(arguments.names[position], leaf))
        exact_key = *key, *spelled
        if trace := self._traces.get(exact_key):
            return trace, tensors
        family_key = tuple(key)
        family = self._families.get(family_key)
        if family and (found := family.find(floats, spelled)):
            return found[0], tensors + found[1]

        with self._lock():
            if floats and exact_key not in self._traces:
                family = self._families.get(family_key) or _remember(
                    self._families, family_key, _Family([set() for _ in floats])
                )
                if found := family.find(floats, spelled) or self._vary(family, arguments):
                    return found[0], tensors + found[1]
            if exact_key not in self._traces:
                graph = Graph()
                results, _ = self._trace(graph, arguments)
                _remember(
                    self._traces, exact_key, _Trace(Executable(graph, self._options), results)
                )
            return self._traces[exact_key], tensors

    def _vary(self, family: _Family, arguments: Arguments) -> tuple[_Trace, list[Any]] | None:
        """Compiles a graph that takes the floats that keep changing as inputs, if there are any."""
        kinds: list[Any] = [type(leaf) for leaf in arguments.leaves]
        places = [place for place, kind in enumerate(kinds) if _is_float_type(kind)]
        floats = [arguments.leaves[place] for place in places]
        for seen, value in zip(family.seen, floats, strict=True):
            if len(seen) <= _MAX_CONSTANT_VALUES:
                seen.add(repr(value))
        changing = {i for i, seen in enumerate(family.seen) if len(seen) > _MAX_CONSTANT_VALUES}
        while varying := sorted(changing - family.pinned):
            graph, values = Graph(), [floats[i] for i in varying]
            tape = Tape(graph, values, [arguments.names[places[i]] for i in varying])
            leaves = list(arguments.leaves)
            for i, stand_in in zip(varying, tape.floats, strict=True):
                leaves[places[i]] = stand_in
            try:
                results, _ = self._trace(graph, dataclasses.replace(arguments, leaves=leaves))
            except Exception:  # If the plain floats fail too, their trace raises the error.
                family.pinned.update(varying)
                return None
            finally:
                tape.close()
            if tape.pinned:
                family.pinned.update(varying[i] for i in tape.pinned)
                continue
            if (inputs := tape.replay(values)) is None:
                return None
            trace = _Trace(Executable(graph, self._options), results)
            constants = {i: repr(value) for i, value in enumerate(floats) if i not in varying}
            latest = _VaryingTrace(trace, tape, varying, constants)
            family.traces = [latest, *family.traces[: _MAX_BRANCHES - 1]]
            return trace, inputs
        return None

    def _trace(self, graph: Graph, arguments: Arguments) -> tuple[trees.Structure, list[Value]]:
        """Builds the function into `graph`, and gives its results."""
        leaves = list(arguments.leaves)
        for position, name in enumerate(arguments.names):
            if _is_tensor(leaves[position]):
                tensor = _core.as_tensor(leaves[position], f"argument {name!r}")
                declared = arguments.shapes[position]
                shape = tensor.shape if declared is None else declared
                leaves[position] = graph.input(name, tensor.dtype, shape)
        return self._apply(graph, dataclasses.replace(arguments, leaves=leaves))

    def _apply(self, graph: Graph, arguments: Arguments) -> tuple[trees.Structure, list[Value]]:
        """The same for arguments whose tensors are values of `graph` already."""
        values = trees.unflatten(arguments.structure, iter(arguments.leaves))
        named = dict(zip(self._names, values, strict=True))
        call = inspect.BoundArguments(self._signature, named)  # type: ignore[arg-type]
        return _declare_outputs(graph, self._function(*call.args, **call.kwargs), self._name)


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

    Tensors may come in lists, tuples and dicts. Any other argument is a constant of the graph, but
    a float that keeps changing becomes an input. `shapes` declares arguments' shapes, so that one
    graph serves every value of their named sizes: `shapes={"x": ("rows", 1024)}`.
    """
    decorate = functools.partial(JitFunction, shapes=shapes or {}, options=parse_options(options))
    return decorate if function is None else decorate(function)
