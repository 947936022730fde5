"""Nested lists, tuples and dicts, as a flat list of leaves and a hashable structure."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, TypeAlias

#: None for a leaf. Otherwise the container's type, a dict's keys, and its items' structures.
Structure: TypeAlias = "tuple[type, tuple[Hashable, ...] | None, tuple[Structure, ...]] | None"


def flatten(tree: Any, leaves: list[Any]) -> Structure:
    """Appends the leaves of `tree`, depth first."""
    kind = type(tree)
    if kind is tuple or kind is list or (isinstance(tree, tuple) and hasattr(kind, "_make")):
        return kind, None, tuple([flatten(item, leaves) for item in tree])
    # A mapping that has a hash is an object in its own right, such as a frozen configuration.
    if kind.__hash__ is None and isinstance(tree, Mapping):
        items = tuple([flatten(item, leaves) for item in tree.values()])
        return OrderedDict if kind is OrderedDict else dict, tuple(tree), items
    leaves.append(tree)
    return None


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [unflatten(child, leaves) for child in children]
    if keys is not None:
        return kind(zip(keys, items, strict=True))
    return kind(items) if kind is tuple or kind is list else kind(*items)


def paths(structure: Structure) -> Iterator[tuple[Hashable, ...]]:
    """For each leaf, the keys, the field names and the positions that lead to it."""
    if structure is None:
        yield ()
        return
    kind, keys, children = structure
    steps = keys or getattr(kind, "_fields", range(len(children)))
    for step, child in zip(steps, children, strict=True):
        for rest in paths(child):
            yield step, *rest
