"""The shapes of a model's inputs, with named sizes for their dynamic axes."""

from collections.abc import Mapping, Sequence
from typing import Any

from andon import Size
from andon.errors import Error, InputError
from andon.sizes import Dim

# Exporters write these where they have no name to give. Two such axes need not be equal.
_NAMELESS = {"", "?", "-1", "None", "*"}
# Optimum gives this label to a mask whose length is really past + sequence.
_MISLABELLED = {"past_sequence_length + 1"}


def input_shapes(
    inputs: Sequence[Any], given: Mapping[str, Sequence[Dim | str]]
) -> dict[str, list[Dim]]:
    """For each input that has a rank, in the model or in `given`."""
    declared = {
        info.name: list(info.type.tensor_type.shape.dim)
        for info in inputs
        if info.type.tensor_type.HasField("shape")
    }
    names = {dim.dim_param for name, dims in declared.items() if name not in given for dim in dims}
    shapes = {
        name: [_size(dim, f"{name}_{axis}", names) for axis, dim in enumerate(dims)]
        for name, dims in declared.items()
    }
    for name, shape in given.items():
        sizes = [Size(size) + 0 for size in shape]
        known = shapes.get(name, sizes)
        pairs = zip(known, sizes, strict=False)
        if len(known) != len(sizes) or any(isinstance(a, int) and a != b for a, b in pairs):
            text = ", ".join(map(str, known))
            raise InputError(f"input {name!r} has the shape [{text}], and not {list(shape)}")
        shapes[name] = sizes
    return shapes


def _size(dim: Any, fallback: str, names: set[str]) -> Dim:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    label = dim.dim_param
    if label in _NAMELESS:
        while fallback in names:
            fallback += "_"
        return Size.named(fallback)
    # "s69 + s98" is an expression if other axes give its names; "batch-size" is only a name.
    try:
        size = Size(label.replace("Max(", "max(").replace("Min(", "min("))
    except Error:
        return Size.named(label)
    is_expression = set(size.names) <= names and label not in _MISLABELLED
    return size + 0 if is_expression else Size.named(label)
