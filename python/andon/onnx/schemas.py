"""What the onnx library knows about an op: its version, its defaults and its function."""

import functools
from collections.abc import Sequence
from typing import Any

import onnx

from andon.onnx.errors import RefusalError
from andon.onnx.known import Entry, type_of

FIRST_OPSET = 7
LAST_OPSET = 29


@functools.cache
def find_schema(op: str, opset: int) -> Any:
    """The op's schema. An unsupported opset is accepted if the op is unchanged in it."""
    newest = onnx.defs.onnx_opset_version()
    if opset > newest:
        raise RefusalError(f"{op} of opset {opset} (onnx {onnx.__version__} ends at {newest})")
    if not onnx.defs.has(op, opset):
        raise RefusalError(f"{op} of opset {opset}, which has no such op")
    schema = onnx.defs.get_schema(op, opset)
    nearest = min(max(opset, FIRST_OPSET), LAST_OPSET)
    if onnx.defs.get_schema(op, nearest).since_version != schema.since_version:
        raise RefusalError(f"{op} of opset {opset} (opsets {FIRST_OPSET} to {LAST_OPSET} are)")
    return schema


def default_attributes(schema: Any) -> dict[str, Any]:
    defaults = {name: attribute.default_value for name, attribute in schema.attributes.items()}
    return {name: value for name, value in defaults.items() if value.type}


def check_node(node: Any, opset: int) -> None:
    """Checks the counts of inputs and outputs, and the attributes' names and types."""
    if any(attribute.HasField("g") or attribute.HasField("t") for attribute in node.attribute):
        return  # The checker would look for a subgraph's names, or a tensor's file, on its own.
    if node.op_type == "GroupNormalization":
        opset = max(opset, 21)  # The checker rejects the deprecated version 18, which looks alike.
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {node.domain: opset}
    onnx.checker.check_node(node, context)


def function_body(schema: Any, opset: int, node: Any, inputs: Sequence[Entry | None]) -> Any:
    dependent = schema.has_context_dependent_function
    versions = (
        schema.context_dependent_function_opset_versions
        if dependent
        else schema.function_opset_versions
    )
    body = b""
    if versions:
        # An old op's function may be written in the ops of a later opset.
        version = max((v for v in versions if v <= opset), default=min(versions))
        if dependent:
            types = [_type_proto(entry).SerializeToString() for entry in inputs]
            build = schema.get_context_dependent_function_with_opset_version
            body = build(version, node.SerializeToString(), types)
        else:
            body = schema.get_function_with_opset_version(version)
    if not body:
        raise RefusalError(f"{node.op_type} of opset {opset} with these inputs")
    return onnx.FunctionProto.FromString(body)


def _type_proto(entry: Entry | None) -> Any:
    if entry is None:
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else str(size) for size in entry.shape]
    code = onnx.helper.np_dtype_to_tensor_dtype(type_of(entry))
    return onnx.helper.make_tensor_type_proto(code, shape)
