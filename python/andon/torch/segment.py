"""One Andon graph within a compiled PyTorch program, while it runs."""

import operator
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from andon.executable import Executable
from andon.graph import Graph
from andon.options import Options
from andon.records import Plan
from andon.torch.notices import explanation, warn_once

_address = torch.Tensor.data_ptr
_version = operator.attrgetter("_version")


def _versions(weights: Sequence[torch.Tensor]) -> tuple[int, ...]:
    try:
        return tuple(map(_version, weights))
    except RuntimeError:  # A tensor made in inference mode doesn't count its writes.
        return tuple(0 if weight.is_inference() else _version(weight) for weight in weights)


class Segment:
    """Takes the graph's inputs and then its weights, and gives its outputs."""

    def __init__(self, graph: Graph, options: Options, has_live_parameters: bool) -> None:
        self._has_live_parameters = has_live_parameters
        self._graph = graph
        self._options = options
        self._input_count = len(graph.inputs)
        # Dynamo reuses a program for every module of the same class, so the key holds the weights.
        self._executables: dict[tuple[int, ...], tuple[tuple[int, ...], Executable]] = {}

    def run(self, *arguments: Any) -> list[torch.Tensor]:
        inputs, weights = arguments[: self._input_count], arguments[self._input_count :]
        key = (self._options.threads or torch.get_num_threads(), *map(_address, weights))
        versions = _versions(weights)
        bound_at, executable = self._executables.get(key, (None, None))
        if executable is None or bound_at != versions:
            executable = self._compile(key, weights)
            self._executables[key] = versions, executable
        if (record := explanation.get()) is not None:
            record.graphs.append(self._graph)
            record.plans.append(Plan(*executable._handle.plan(inputs)))
        return executable._handle.run(inputs, None, True)

    def _compile(self, key: tuple[int, ...], weights: Sequence[torch.Tensor]) -> Executable:
        # The executable holds the weights' memory, so no other tensor can get the same key.
        # It doesn't hold the parameter objects themselves, and is evicted when they are freed.
        ports = self._graph.weights
        bound = {port.name: weight.detach() for port, weight in zip(ports, weights, strict=True)}
        executable = Executable(self._graph, replace(self._options, threads=key[0]), bound)
        if self._has_live_parameters and executable.device.startswith("vulkan"):
            warn_once(
                "Andon uploads the model's parameters to the GPU on every call, since it can't see "
                'when they change. For inference, options={"freeze": True} keeps them there.'
            )
        if key not in self._executables:
            for weight in weights:
                weakref.finalize(weight, _forget, weakref.ref(self), key)
        return executable


def _forget(reference: "weakref.ref[Segment]", key: tuple[int, ...]) -> None:
    segment = reference()
    if segment is not None:
        segment._executables.pop(key, None)
