"""The options of `compile`, which `jit` and the framework front ends take too."""

import dataclasses
import numbers
import os
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypedDict

from andon.errors import InputError, InputTypeError

TileSize = tuple[int, int, int]


class OptionArguments(TypedDict, total=False):
    """`Options` as keyword arguments."""

    device: str
    target: str | os.PathLike[str]
    guard: Literal["off", "on", "strict"]
    precision: Literal["exact", "f16", "bf16", "i8"]
    threads: int
    action: Literal["stop", "log"]
    epsilon: float
    sample_rate: int
    reproducer_dir: str | os.PathLike[str]
    sizes: dict[str, int]
    tiling: tuple[TileSize, TileSize, TileSize] | None
    tune: bool
    tune_seconds: float
    tune_progress: Callable[[str, float], None] | None


@dataclasses.dataclass(frozen=True)
class Options:
    """Checked options; docs/python.md gives their meanings."""

    device: str = "auto"
    target: str = ""
    guard: str = "on"
    precision: str = "exact"
    threads: int = 0
    action: str = "stop"
    epsilon: float = 1e-5
    sample_rate: int = 1000
    reproducer_dir: str = ""
    sizes: dict[str, int] = dataclasses.field(default_factory=dict)
    tiling: tuple[TileSize, TileSize, TileSize] | None = None
    tune: bool = False
    tune_seconds: float = 30.0
    tune_progress: Callable[[str, float], None] | None = None


_DEFAULTS = dataclasses.asdict(Options())
# By an option's name, or else by the type of its default.
_ACCEPTED: dict[str | type, tuple[Any, str]] = {
    bool: (bool, "True or False"),
    str: (str, "a string"),
    int: (numbers.Integral, "an integer"),
    float: (numbers.Real, "a number"),
    dict: (dict, "a dict of names to integers"),
    "tiling": ((tuple, list, type(None)), "three (m, n, k) triples"),
    "tune_progress": ((Callable, type(None)), "a function of a stage and a fraction"),
}


def parse_options(given: Mapping[str, Any], also_known: tuple[str, ...] = ()) -> Options:
    """Checks names and types. `also_known` are a front end's own options, which are ignored."""
    values = {}
    for name, value in given.items():
        if name in also_known:
            continue
        if name not in _DEFAULTS:
            known = ", ".join([*_DEFAULTS, *also_known])
            raise InputError(f"unknown option {name!r}; the options are {known}")
        values[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
        accepted, description = _ACCEPTED.get(name) or _ACCEPTED[type(_DEFAULTS[name])]
        if not isinstance(values[name], accepted):
            raise InputTypeError(f"option {name!r} must be {description}, not {value!r}")
    return Options(**values)
