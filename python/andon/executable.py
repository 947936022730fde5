"""Compiling a graph, and calling the result."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, Unpack

from andon import _core
from andon.errors import InputError, InputTypeError
from andon.gguf import GgufTensors
from andon.graph import Graph, Path
from andon.options import OptionArguments, Options, parse_options
from andon.records import GuardReport, Plan, Profile

Sizes: TypeAlias = Mapping[str, int] | None


class Executable:
    """A compiled graph. Many threads may call it at once.

    It takes anything that speaks DLPack. New results are PyTorch tensors when an input is one,
    else NumPy arrays when an input is one, else `Tensor`s. Those on a device are `Tensor`s.
    """

    def __init__(
        self, graph: Graph, options: Options, weights: Mapping[str, Any] | None = None
    ) -> None:
        if not isinstance(graph, Graph):
            raise InputTypeError(f"'graph' must be a Graph, not {type(graph).__name__}")
        if isinstance(weights, GgufTensors):
            weights.check_none_left_out(port.name for port in graph.weights)
        self._handle = _core.Executable(graph._handle, options, dict(weights or {}))
        self.inputs = self._handle.inputs()
        self.outputs = self._handle.outputs()
        self.updates = self._handle.updates()
        self.device = self._handle.device()
        self._input_names = [port.name for port in self.inputs]
        self._output_names = [port.name for port in self.outputs]

    def __call__(
        self,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        sizes: Sizes = None,
        /,
        **named: Any,
    ) -> dict[str, Any]:
        """Runs the graph by name. Results go into `outputs` where it names them.

        `sizes` are this call's named sizes that no input's shape gives. They may also go by the
        keyword `sizes`, unless an input has that name.
        """
        if "sizes" in named and "sizes" not in self._input_names:
            sizes = named.pop("sizes")
        given = None
        if outputs is not None:
            _refuse_unknown("output", outputs, self._output_names)
            given = [outputs.get(name) for name in self._output_names]
        results = self._handle.run(self._in_order(inputs, named), given, False, sizes)
        return dict(zip(self._output_names, results, strict=True))

    def run(
        self, inputs: Sequence[Any], outputs: Sequence[Any] | None = None, sizes: Sizes = None
    ) -> list[Any]:
        """Runs the graph by position. An output that is None is allocated."""
        return self._handle.run(inputs, outputs, False, sizes)

    def prepare(self, /, **ranges: tuple[int, int] | int) -> None:
        """Builds what calls at any of these named sizes need, so that none of them stalls.

        A range includes both of its ends: `prepare(seq=1, past=(0, 4095))`.
        """
        self._handle.prepare(ranges)

    @property
    def reports(self) -> list[GuardReport]:
        """What the action "log" has reported so far."""
        return self._handle.reports()

    def plan(
        self, inputs: Mapping[str, Any] | None = None, sizes: Sizes = None, /, **named: Any
    ) -> Plan:
        """The kernels that a call with these inputs runs."""
        return Plan(*self._handle.plan(self._in_order(inputs, named), sizes))

    def profile(
        self,
        inputs: Mapping[str, Any],
        *,
        min_seconds: float = 0.5,
        min_calls: int = 5,
        kernels: bool = True,
        ceiling: bool = True,
        progress: Callable[[str, float], None] | None = None,
        sizes: Sizes = None,
    ) -> Profile:
        """Times the call. `kernels` also times each kernel, and `ceiling` the device's peak."""
        ordered = self._in_order(inputs, {})
        return Profile(
            *self._handle.profile(
                ordered, min_seconds, min_calls, kernels, ceiling, progress, sizes
            )
        )

    def dump(self, inputs: Mapping[str, Any], folder: Path, sizes: Sizes = None) -> None:
        """Writes what `andon dump` does, for a call with these inputs."""
        self._handle.dump(self._in_order(inputs, {}), os.fspath(folder), sizes)

    def _in_order(self, inputs: Mapping[str, Any] | None, named: Mapping[str, Any]) -> list[Any]:
        if inputs is not None:
            # Test for a dict first, since that is much faster than the test for a Mapping.
            if not isinstance(inputs, dict) and not isinstance(inputs, Mapping):
                raise InputTypeError(
                    f"inputs go by name ({', '.join(self._input_names)}); "
                    "run([...]) takes them by position"
                )
            named = {**inputs, **named} if named else inputs
        try:
            ordered = [named[name] for name in self._input_names]
        except KeyError as missing:
            _refuse_unknown("input", named, self._input_names)
            raise InputError(f"input {missing} is missing") from None
        if len(named) > len(ordered):
            _refuse_unknown("input", named, self._input_names)
        return ordered


def _refuse_unknown(role: str, given: Mapping[str, Any], known: list[str]) -> None:
    for name in given:
        if name not in known:
            raise InputError(f"the graph has no {role} {name!r}; it has {', '.join(known)}")


def compile(
    graph: Graph, weights: Mapping[str, Any] | None = None, **options: Unpack[OptionArguments]
) -> Executable:
    """Compiles the graph as it stands now. `weights` are held, and must not change afterwards."""
    return Executable(graph, parse_options(options), weights)
