"""Ops that write elements by their position, and the one that sorts."""

import andon
from andon import Value, scatters
from andon.errors import InputError
from andon.onnx.errors import RefusalError
from andon.onnx.node import Attributes, Node, define


def _check_reduction(attributes: Attributes, output_count: int) -> None:
    if attributes.get("reduction") in ("mul", "max", "min"):
        raise RefusalError(f"a scatter with the reduction {attributes['reduction']}")


def _adds(node: Node) -> bool:
    return bool(node.choice("reduction", "none", "add") == "add")


@define("Scatter", "ScatterElements", check=_check_reduction)
def _scatter_elements(node: Node) -> Value:
    x, indices, values = node.tensors()
    axis = node.axis(node["axis"])
    return scatters.scatter_elements(x, indices, values, axis, wrap=True, adds=_adds(node))


@define("ScatterND", check=_check_reduction)
def _scatter_nd(node: Node) -> Value:
    x, indices, values = node.tensors()
    depth = node.fixed(indices.shape[-1])
    if not 1 <= depth <= x.ndim:
        raise InputError(f"an index has {depth} coordinates, and the data has rank {x.ndim}")
    coordinates = [indices[..., position] for position in range(depth)]
    return scatters.put_at(x, coordinates, values, 0, adds=_adds(node))


@define("TopK")
def _top_k(node: Node) -> list[Value]:
    x, axis = node.tensor(), node.axis(node["axis"])
    [count] = [node["k"]] if node.version < 10 else node.sizes(1)
    node.ignore("sorted")  # A sorted result is right either way.
    indices = andon.argsort(x, axis, bool(node.get("largest", 1)), count)
    return [andon.take_along_axis(x, indices, axis, wrap=False), indices]
