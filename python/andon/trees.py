"""Nested lists, tuples and dicts, as a flat list of leaves and a hashable structure."""

import functools
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, TypeAlias

#: None for a leaf. Otherwise the container's type, a dict's keys, and its items' structures.
Structure: TypeAlias = "tuple[type, tuple[Hashable, ...] | None, tuple[Structure, ...]] | None"


@functools.lru_cache(maxsize=1024)
def _container_for(kind: type) -> type | None:
    """The type that rebuilds a container of this one; None if it is a leaf's."""
    if kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return kind
    # A mapping that has a hash is an object in its own right, such as a frozen configuration.
    if issubclass(kind, Mapping) and not issubclass(kind, Hashable):
        return OrderedDict if kind is OrderedDict else dict
    return None


def flatten(tree: Any, leaves: list[Any]) -> Structure:
    """Appends the leaves of `tree`, depth first."""
    kind = _container_for(type(tree))  # type: ignore[arg-type]
    if kind is None:
        leaves.append(tree)
        return None
    if kind is dict or kind is OrderedDict:
        return kind, tuple(tree), tuple([flatten(item, leaves) for item in tree.values()])
    return kind, None, tuple([flatten(item, leaves) for item in tree])


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [unflatten(child, leaves) for child in children]
    if keys is not None:
        return kind(zip(keys, items, strict=True))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def paths(structure: Structure) -> Iterator[tuple[Hashable, ...]]:
    """For each leaf, the keys, the field names and the positions that lead to it."""
    if structure is None:
        yield ()
        return
    kind, keys, children = structure
    steps = keys or getattr(kind, "_fields", ()) or range(len(children))
    for step, child in zip(steps, children, strict=True):
        for rest in paths(child):
            yield step, *rest
