"""One Andon graph within a compiled PyTorch program."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import fx

from andon import ops
from andon._core import DeviceOutputs, Size, Tensor, restrided
from andon.errors import GuardError, OutOfMemoryError
from andon.executable import Executable
from andon.options import Options
from andon.records import Plan
from andon.sizes import Dim
from andon.torch import layouts, storage
from andon.torch.builder import Builder
from andon.torch.guards.checks import RESULT_GUARD, Call, Check
from andon.torch.notices import explanation, warn_once
from andon.torch.sizes import UnsupportedError
from andon.torch.traced import Traced
from andon.torch.weights import Fingerprint

_address = torch.Tensor.data_ptr
_RESHAPES = (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)


class _Placement(NamedTuple):
    """An output that goes into PyTorch's memory, with exactly the strides that were traced."""

    position: int
    shape: Sequence[Dim]
    strides: Sequence[Dim]
    dtype: torch.dtype
    #: The graph gives the axes in this order; None if it is their own.
    order: Sequence[int] | None
    dense: bool
    on_device: bool
    #: The graph gives the elements in this other shape, of which the tensor is a reshape.
    stored_shape: Sequence[Dim] | None


def _behind_reshapes(node: fx.Node, computed: Container[fx.Node]) -> fx.Node:
    """Later kernels can read an output back only if it is the very value that they use."""
    base = node
    while base.target in _RESHAPES:
        base = base.args[0]
    is_plain = base in computed and all(layouts.is_packed(x.meta["val"]) for x in (node, base))
    return base if is_plain else node


class Segment:
    """Computes the `exports` among `nodes`. `feeds` tell how to get its arguments.

    `updates` maps some exports to the arguments that they are written into, and are given back as.
    """

    def __init__(
        self,
        traced: Traced,
        nodes: Sequence[fx.Node],
        exports: Mapping[fx.Node, bool],
        repeatable: Container[fx.Node],
        checks: Mapping[fx.Node, Check],
        options: Options,
        updates: Mapping[fx.Node, fx.Node],
    ) -> None:
        self.exports = list(exports)
        self._options = options
        self._placements: list[_Placement] = []
        self._latest_placements: tuple[dict[str, int], list[_Placement]] = {}, []
        self._permutations: list[tuple[int, Sequence[int]]] = []
        builder = Builder(traced, repeatable, traced.freeze)
        for node in nodes:
            builder.lower(node)
        self._on_device = traced.on_device
        outputs = [(node, is_exact) for node, is_exact in exports.items() if node not in updates]
        self._output_count, computed = len(outputs), set(nodes)
        for node, argument in updates.items():
            with builder.graph.source():
                builder.graph.update(builder.read(argument), builder.read(node), node in checks)
        for position, (node, is_exact) in enumerate(outputs):
            stored = _behind_reshapes(node, computed) if self._on_device else node
            value, check = builder.read(stored), checks.get(node)
            stored_shape = None if stored is node else value.shape
            order = self._plan_layout(builder, position, node.meta["val"], is_exact, stored_shape)
            with builder.graph.source(RESULT_GUARD if check == Check.FINITE else ""):
                value = value if order is None else ops.transpose(value, order)
                if check == Check.FINITE:
                    ops.guard(value)
                name = builder.unique(traced.name(node))
                builder.graph.output(name, value, check == Check.FINITE_OR_MASK)
        self.feeds = builder.finish()
        self.ports = builder.ports
        fed = {feed.nodes[0]: i for i, feed in enumerate(self.feeds) if feed.convert is None}
        #: For each update, its position among the exports and among the inputs.
        self._updates = [(i, fed[updates[x]]) for i, x in enumerate(exports) if x in updates]
        self._roundings = builder.roundings
        self._graph = builder.graph
        inputs = self._graph.inputs
        self._input_count = len(inputs)
        self._has_live_parameters = any(self.ports.get(x.name) in traced.parameters for x in inputs)
        #: For each named size, an input and an axis that has it.
        self._size_axes = {
            size.names[0]: (position, axis)
            for position, port in enumerate(inputs)
            for axis, size in enumerate(port.shape)
            if isinstance(size, Size) and size == Size.named(size.names[0])
        }
        self._device_outputs: DeviceOutputs | None = None
        if self._on_device and all(each.on_device and each.dense for each in self._placements):
            pairs = zip(self._placements, self._graph.outputs, strict=True)
            described = [(port.dtype, x.shape, x.strides, port.shape) for x, port in pairs]
            self._device_outputs = DeviceOutputs(described, self._size_axes)
        # Dynamo reuses a program for every module of the same class, so the key holds the weights.
        self._executables: dict[tuple[int, ...], tuple[Fingerprint, Executable]] = {}
        self._plain_run: Callable[[Sequence[Any]], list[torch.Tensor]] | None = None

    def run(self, call: Call, *arguments: Any) -> list[torch.Tensor]:
        """A tripped guard is only noted in `call`, since the program may yet drop the bad value."""
        inputs, weights = arguments[: self._input_count], arguments[self._input_count :]
        key = (self._options.threads or torch.get_num_threads(), *map(_address, weights))
        fingerprint, executable = self._executables.get(key, (None, None))
        if executable is None or (weights and fingerprint and not fingerprint.matches(weights)):
            executable = self._compile_and_keep(key, weights)
        if (record := explanation.get()) is not None:
            record.graphs.append(self._graph)
            record.plans.append(Plan(*executable._handle.plan(inputs)))
        if self._updates and (call.alarms or not call.may_update):
            inputs = self._sparing_updated(inputs)
        try:
            try:
                return self._execute(executable, inputs)
            except OutOfMemoryError:
                if not self._on_device:
                    raise
            return storage.retrying(self._execute, executable, inputs)
        except GuardError as error:
            call.alarms.append((self.ports, error.report))
        return self.run_unguarded(*arguments)

    def run_unguarded(self, *arguments: Any) -> list[torch.Tensor]:
        inputs, weights = arguments[: self._input_count], arguments[self._input_count :]
        return self._execute(self._compile(weights, "off"), self._sparing_updated(inputs))

    def run_plainly(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        """As `run`, in fewer steps, for a segment on the device with no weight, update or guard."""
        if self._plain_run is not None and explanation.get() is None:
            try:
                return self._plain_run(inputs)
            except OutOfMemoryError:
                pass  # `run` makes room, and tries again.
        results = self.run(Call(), *inputs)
        if self._device_outputs is not None:
            for _, executable in list(self._executables.values()):
                self._plain_run = functools.partial(self._device_outputs.run, executable._handle)
        return results

    def release(self) -> None:
        """Frees the kernels' scratch memory. The next call loads them again."""
        self._executables.clear()
        self._plain_run = None

    def _sparing_updated(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        """Copies take the updates of a call that may yet be stopped. PyTorch then stores them."""
        updated = {position for _, position in self._updates}
        return tuple(x.detach().clone() if i in updated else x for i, x in enumerate(inputs))

    def _plan_layout(
        self,
        builder: Builder,
        position: int,
        traced: torch.Tensor,
        is_exact: bool,
        stored_shape: Sequence[Dim] | None,
    ) -> list[int] | None:
        """Later ops, and the user, count on the layouts that PyTorch traced."""
        order: list[int] | None = layouts.memory_order(traced)
        order = None if order == list(range(traced.ndim)) else order
        if is_exact or self._on_device:
            shape, dense = builder.sizes(*traced.shape), layouts.is_dense(traced) or not is_exact
            strides: Sequence[Dim] = layouts.dense_strides(shape, order or range(traced.ndim))
            # A backward graph may lack a symbol that only the strides have.
            with contextlib.suppress(UnsupportedError):
                if is_exact and not layouts.is_broadcast(traced):
                    strides = builder.sizes(*traced.stride())
            self._placements.append(
                _Placement(
                    position,
                    shape,
                    strides,
                    traced.dtype,
                    order,
                    dense,
                    not traced.is_cpu,
                    stored_shape,
                )
            )
        elif order is not None:
            self._permutations.append((position, layouts.inverse(order)))
        return order

    def _execute(self, executable: Executable, inputs: Sequence[Any]) -> list[torch.Tensor]:
        if self._device_outputs is None:
            results = self._place_and_run(executable, inputs)
        else:
            results = self._device_outputs.run(executable._handle, inputs)
        for position, source in self._updates:
            results.insert(position, inputs[source])
        return results

    def _place_and_run(self, executable: Executable, inputs: Sequence[Any]) -> list[torch.Tensor]:
        outputs: list[Any] = [None] * self._output_count
        placed, copies = [], []
        for placement in self._sized_placements(inputs):
            position, shape, strides, dtype, order, dense, on_device, stored_shape = placement
            tensor = (storage.empty if on_device else layouts.allocate)(shape, strides, dtype)
            placed.append((position, tensor))
            if stored_shape is not None:
                outputs[position] = restrided(tensor, stored_shape, ())  # type: ignore[arg-type]
            elif dense:
                outputs[position] = tensor if order is None else Tensor(tensor).transpose(order)
            else:  # A kernel that stored at such strides would be compiled again for each new size.
                target = tensor if order is None else tensor.permute(order)
                copies.append((position, target))
                if self._on_device:
                    outputs[position] = target.new_empty(target.shape)
        results = executable._handle.run(inputs, outputs, True)
        for position, target in copies:
            target.copy_(results[position])
        for position, tensor in placed:
            results[position] = tensor
        for position, axes in self._permutations:
            # Autograd would refuse to update the result in place if it knew it for a view.
            results[position] = results[position].permute(axes).detach()
        return results

    def _sized_placements(self, inputs: Sequence[Any]) -> Sequence[_Placement]:
        if not self._size_axes:
            return self._placements
        sizes = {name: inputs[i].shape[axis] for name, (i, axis) in self._size_axes.items()}
        known_at, placements = self._latest_placements
        if sizes != known_at:

            def evaluate(dims: Sequence[Dim]) -> list[int]:
                return [n if isinstance(n, int) else n.evaluate(sizes) for n in dims]

            placements = [
                x._replace(
                    shape=evaluate(x.shape),
                    strides=evaluate(x.strides),
                    stored_shape=x.stored_shape and evaluate(x.stored_shape),
                )
                for x in self._placements
            ]
            self._latest_placements = sizes, placements
        return placements

    def _compile(self, weights: Sequence[torch.Tensor], guard: str) -> Executable:
        ports = self._graph.weights
        bound = {port.name: weight.detach() for port, weight in zip(ports, weights, strict=True)}
        bound |= {name: how.apply(name, bound[name]) for name, how in self._roundings.items()}
        threads = self._options.threads or torch.get_num_threads()
        options = replace(self._options, threads=threads, guard=guard, action="stop")
        return Executable(self._graph, options, bound)

    def _compile_and_keep(self, key: tuple[int, ...], weights: Sequence[Any]) -> Executable:
        # The executable holds the weights' memory, so no other tensor can get the same key.
        # It doesn't hold the parameter objects themselves, and is evicted when they are freed.
        executable = self._compile(weights, self._options.guard)
        if self._has_live_parameters and not self._on_device and "vulkan" in executable.device:
            warn_once(
                "Andon uploads the model's parameters to the GPU on every call, since it can't see "
                'when they change. For inference, options={"freeze": True} keeps them there.'
            )
        if key not in self._executables:
            for weight in weights:
                weakref.finalize(weight, _forget, weakref.ref(self), key)
        self._executables[key] = Fingerprint(weights), executable
        return executable


def _forget(reference: "weakref.ref[Segment]", key: tuple[int, ...]) -> None:
    segment = reference()
    if segment is not None:
        segment._executables.pop(key, None)
