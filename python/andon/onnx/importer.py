"""Walks a model's nodes, and builds the graph."""

import dataclasses
import os
from collections import ChainMap, Counter
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import onnx

from andon import Graph, Value
from andon.errors import Error, InputError, LimitError
from andon.onnx import schemas
from andon.onnx.dimensions import input_shapes
from andon.onnx.errors import RefusalError, UnsupportedError
from andon.onnx.folding import fold
from andon.onnx.known import MOST_FOLDED, Entry, Known, holder_type, numpy_type, type_of, typed
from andon.onnx.model_file import ModelFile
from andon.onnx.node import Node
from andon.onnx.ops import DEFINITIONS
from andon.onnx.quantized import Weights
from andon.sizes import Dim

_DEEPEST = 50  # The limit on the nesting of function calls.
# What an op's definition raises when a node's attributes or inputs make no sense.
_MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, onnx.checker.ValidationError)


def load(
    model: Any,
    *,
    shapes: Mapping[str, Sequence[Dim | str]] | None = None,
    values: Mapping[str, Any] | None = None,
) -> Graph:
    """The graph of an ONNX file or a `ModelProto`, with the values of its weights.

    `shapes` fixes or renames the dynamic axes of inputs. `values` turns inputs into constants, as
    is needed for one that gives a shape or an axis.
    """
    return Importer(ModelFile(model), shapes or {}, values or {}).run()


def supported_ops() -> list[str]:
    return sorted(DEFINITIONS)


def true_inputs(graph: Any) -> list[Any]:
    """The graph's inputs without its initialisers, which older models also list as inputs."""
    initialised = {tensor.name for tensor in graph.initializer}
    return [info for info in graph.input if info.name not in initialised]


def _opsets(owner: Any) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in owner.opset_import}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _full_name(node: Any) -> str:
    return f"{_domain(node.domain)}.{node.op_type}".lstrip(".")


@dataclasses.dataclass(frozen=True)
class _Scope:
    """The model's graph, a subgraph, or one call of a function."""

    entries: MutableMapping[str, Entry | None]
    """None for what a refused node would have given."""
    opsets: Mapping[str, int]
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The attributes of the node that calls this function."""
    prefix: str = ""
    caller: tuple[str, str] | None = None
    """Within one of ONNX's own functions: the op and the name that the user knows."""
    depth: int = 0

    def look_up(self, name: str) -> Entry | None:
        if name and name not in self.entries:
            raise InputError(f"no input, initialiser or earlier node gives {name!r}")
        return self.entries.get(name)


class _NodeError(InputError):
    """An error whose message already names its node."""


class Importer:
    def __init__(
        self, file: ModelFile, shapes: Mapping[str, Sequence[Dim | str]], values: Mapping[str, Any]
    ) -> None:
        self._file = file
        self._shapes = shapes
        self._values = values
        self._graph = Graph()
        self._functions = {(f.domain, f.name, f.overload): f for f in file.proto.functions}
        self._origins: dict[Value, frozenset[str]] = {}
        self._weights = Weights(self._graph)
        self._refusals: Counter[str] = Counter()
        self._curable: set[str] | None = set()
        self.output_types: dict[str, np.dtype[Any]] = {}
        """As the model has them. The graph holds some, such as INT4, in a wider type."""

    def run(self) -> Graph:
        try:
            self._import_model(self._file.proto)
        except _MALFORMED as error:
            kind = LimitError if isinstance(error, LimitError) else InputError
            raise kind(f"{self._file.name}: {error}") from error
        if self._refusals:
            raise UnsupportedError(self._file.name, self._refusals, self._curable)
        return self._graph

    def _import_model(self, model: Any) -> None:
        scope = _Scope({}, _opsets(model))
        with self._graph.source(file=os.path.basename(self._file.name)):
            self._declare_inputs(model.graph, scope)
            results = self._import_graph(model.graph, scope)
            named = {info.name: r for info, r in zip(model.graph.output, results, strict=True)}
            for name, result in named.items():
                try:
                    if result is not None:
                        value = result.add_to(self._graph) if isinstance(result, Known) else result
                        self._graph.output(name, value)
                        self.output_types[name] = type_of(result)
                except RefusalError as refusal:
                    self._note(refusal)

    def _note(self, refusal: RefusalError) -> None:
        self._refusals[str(refusal)] += 1
        if refusal.inputs is None:
            self._curable = None
        elif self._curable is not None:
            self._curable |= refusal.inputs

    def _declare_inputs(self, graph: Any, scope: _Scope) -> None:
        known = [info.name for info in graph.input]
        for name in (*self._shapes, *self._values):
            if name not in known:
                raise InputError(f"there is no input {name!r}; the inputs are {', '.join(known)}")
        for info in graph.input:
            if info.name in self._values:
                dtype = numpy_type(info.type.tensor_type.elem_type)
                array = np.array(self._values[info.name], dtype)
                scope.entries[info.name] = self._constant(array, info.name)
        inputs = [info for info in true_inputs(graph) if info.name not in self._values]
        shapes = input_shapes(inputs, self._shapes)
        self._weights.names.update(info.name for info in inputs)
        for info in inputs:
            scope.entries[info.name] = None
            try:
                scope.entries[info.name] = self._declare(info, shapes)
            except RefusalError as refusal:
                self._note(refusal)

    def _declare(self, info: Any, shapes: Mapping[str, list[Dim]]) -> Value:
        kind = info.type.WhichOneof("value")
        if kind != "tensor_type":
            raise RefusalError(f"an input of {str(kind).replace('_', ' ')}")
        dtype = numpy_type(info.type.tensor_type.elem_type)
        holder = holder_type(dtype)
        if info.name not in shapes:
            raise RefusalError("an input of unknown rank", frozenset())
        value = typed(self._graph.input(info.name, holder, shapes[info.name]), dtype)
        self._origins[value] = frozenset([info.name])
        return value

    def _constant(self, array: Any, name: str, weight: bool = False) -> Known:
        """Large constants are weights too, which keeps them out of the graph's text."""
        if not weight and array.size <= MOST_FOLDED:
            return Known(array, array.dtype)
        return Known(array, array.dtype, self._weights.unique(name))

    def _import_graph(self, graph: Any, scope: _Scope) -> list[Entry | None]:
        for tensor in graph.initializer:
            if scope.depth > 0 or tensor.name not in self._values:
                array = self._file.array(tensor)
                scope.entries[tensor.name] = self._constant(array, tensor.name, weight=True)
        for sparse in graph.sparse_initializer:
            scope.entries[sparse.values.name] = None
            self._note(RefusalError("a sparse initialiser"))
        return self._import_nodes(graph.node, scope, [info.name for info in graph.output])

    def _import_nodes(
        self, nodes: Sequence[Any], scope: _Scope, outputs: Sequence[str]
    ) -> list[Entry | None]:
        if scope.depth > _DEEPEST:
            raise InputError(f"functions and subgraphs nest past the limit of {_DEEPEST}")
        for node in nodes:
            own_name = scope.prefix + (node.name or next(iter(node.output), ""))
            op, name = scope.caller or (node.op_type, own_name)
            file = os.path.basename(self._file.name)
            results: Sequence[Entry | None] = []
            try:
                with self._graph.source(op, name, file):
                    results = self._import_node(node, scope, op, name)
            except RefusalError as refusal:
                if scope.caller:
                    raise
                self._note(refusal)
            except (_NodeError, LimitError):
                raise
            except _MALFORMED as error:
                reason = str(error).removeprefix(f"{file}: {op}: ")
                if not isinstance(error, Error | onnx.checker.ValidationError):
                    reason = f"its inputs or attributes are not valid ({error!r})"
                raise _NodeError(f"{op} {name!r}: {reason}") from error
            for position, output in enumerate(node.output):
                if output:
                    scope.entries[output] = results[position] if results else None
        return [scope.look_up(name) for name in outputs]

    def _import_node(self, proto: Any, scope: _Scope, op: str, name: str) -> Sequence[Entry | None]:
        """The node's outputs, or none if it depends on a node that was refused."""
        proto = _with_arguments(proto, scope.arguments)
        inputs = [scope.look_up(name) for name in proto.input]
        given = {attribute.name: attribute for attribute in proto.attribute}
        domain = _domain(proto.domain)
        if function := self._functions.get((proto.domain, proto.op_type, proto.overload)):
            arguments = {a.name: a for a in function.attribute_proto} | given
            inner = dataclasses.replace(scope, arguments=arguments, prefix=f"{name}/")
            return self._call(function, proto, inputs, inner)
        if _full_name(proto) not in DEFINITIONS:
            self._survey_subgraphs(proto)
            raise RefusalError(_full_name(proto))

        opset = scope.opsets.get(domain, 0)
        if domain:
            # The onnx package has no schemas for other domains, whose ops are all of version 1.
            if opset != 1:
                raise RefusalError(f"{_full_name(proto)} of opset {opset}")
            schema, version, defaults = None, opset, {}
        else:
            schema = schemas.find_schema(proto.op_type, opset)
            if scope.caller is None:
                schemas.check_node(proto, opset)
            version, defaults = schema.since_version, schemas.default_attributes(schema)
        arguments = defaults | given
        attributes = {key: self._attribute(value, name) for key, value in arguments.items()}
        output_count = max((i + 1 for i, output in enumerate(proto.output) if output), default=0)
        definition = DEFINITIONS[_full_name(proto)]
        if definition.check:
            definition.check(attributes, output_count)
        if any(name and entry is None for name, entry in zip(proto.input, inputs, strict=True)):
            return []

        def expand(inputs: Sequence[Entry | None]) -> Any:
            body = schemas.function_body(schema, opset, proto, inputs)
            inner = dataclasses.replace(scope, arguments=arguments, caller=(op, name))
            return self._call(body, proto, inputs, inner)

        def inline(subgraph: Any) -> Any:
            entries = ChainMap({}, scope.entries)
            inner = dataclasses.replace(scope, entries=entries, depth=scope.depth + 1)
            return self._import_graph(subgraph, inner)

        node = Node(
            _full_name(proto),
            version,
            attributes,
            inputs,
            output_count,
            self._graph,
            self._weights,
            lambda value: self._origins.get(value, frozenset()),
            expand,
            inline,
        )
        results = self._build(node)
        for part in node.unread():
            if isinstance(part, int):
                raise RefusalError(f"{node.op} with input {part}")
            # A node that spells out a default is the same as one that leaves it out.
            if part not in defaults or attributes[part] != self._attribute(defaults[part], name):
                raise RefusalError(f"{node.op} with the attribute {part}")
        sources = [node.origins(entry) for entry in inputs if isinstance(entry, Value)]
        for result in results:
            if isinstance(result, Value):
                self._origins.setdefault(result, frozenset().union(*sources))
        return results

    def _build(self, node: Node) -> Sequence[Entry]:
        built = fold(node) or DEFINITIONS[node.op].build(node)
        results = [built] if isinstance(built, Value | Known) else built
        if len(results) < node.output_count:
            raise InputError(f"it gives {len(results)} outputs, and not {node.output_count}")
        return results

    def _call(
        self, function: Any, proto: Any, inputs: Sequence[Entry | None], scope: _Scope
    ) -> list[Entry | None]:
        supplied = zip(function.input, proto.input, inputs, strict=False)
        entries = {formal: entry for formal, actual, entry in supplied if actual}
        if absent := set(function.input) - set(entries):
            function = _without_inputs(function, absent)
        opsets = {**scope.opsets, **_opsets(function)}
        inner = dataclasses.replace(scope, entries=entries, opsets=opsets, depth=scope.depth + 1)
        wanted = zip(function.output, proto.output, strict=False)
        outputs = [formal if actual else "" for formal, actual in wanted]
        if len(outputs) < len(proto.output):
            raise InputError(f"it gives {len(outputs)} outputs, and not {len(proto.output)}")
        return self._import_nodes(function.node, inner, outputs)

    def _survey_subgraphs(self, node: Any) -> None:
        """Records the unsupported ops in a refused node's subgraphs, to report them too."""
        for attribute in node.attribute:
            for inner in attribute.g.node:
                local = (inner.domain, inner.op_type, inner.overload) in self._functions
                if not local and _full_name(inner) not in DEFINITIONS:
                    self._note(RefusalError(_full_name(inner)))
                self._survey_subgraphs(inner)

    def _attribute(self, attribute: Any, node_name: str) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return self._constant(self._file.array(value), node_name)
        return value.decode(errors="replace") if isinstance(value, bytes) else value


def _with_arguments(node: Any, arguments: Mapping[str, Any]) -> Any:
    """A function's node, with the attributes that refer to its caller's filled in."""
    if not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    filled = onnx.NodeProto()
    filled.CopyFrom(node)
    del filled.attribute[:]
    for attribute in node.attribute:
        value = arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        if value is not None:
            filled.attribute.append(value)
            filled.attribute[-1].name = attribute.name
    return filled


def _without_inputs(function: Any, absent: set[str]) -> Any:
    """A function whose nodes leave out the optional inputs that its caller does."""
    copy = onnx.FunctionProto()
    copy.CopyFrom(function)
    for node in copy.node:
        node.input[:] = ["" if name in absent else name for name in node.input]
    return copy
