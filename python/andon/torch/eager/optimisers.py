"""Makes an optimiser's step all or nothing.

While `Optimizer.step` runs, each write to a parameter or to the optimiser's state is guarded, and
what it replaces is kept. That seldom takes a copy, since a write swaps memory with its result.
"""

import dataclasses
import itertools
import re
import sys
import threading
from collections.abc import Sequence
from types import FrameType
from typing import Any

import torch

from andon import _core
from andon.errors import GuardError
from andon.records import GuardReport
from andon.torch import storage
from andon.torch.eager import tensors
from andon.torch.guards.culprits import number_at, unravel
from andon.torch.guards.reports import kind_of


class Step:
    """One call of `Optimizer.step`, which `frame` is making."""

    def __init__(self, optimiser: torch.optim.Optimizer, frame: FrameType) -> None:
        self.optimiser = optimiser
        self.frame = frame
        self._states = [(key, dict(state)) for key, state in optimiser.state.items()]
        # PyTorch counts the steps on the host, unless the optimiser is fused.
        self._counters = [
            (value, value.item())
            for _, state in self._states
            for value in state.values()
            if isinstance(value, torch.Tensor) and value.is_cpu and value.ndim == 0
        ]
        self._held: list[Any] = []
        self._objects: set[int] = set()
        self._storages: set[int] | None = None
        self._state_count = -1
        #: The targets of each write, with what they held before it.
        self._replaced: list[tuple[Sequence[torch.Tensor], Sequence[torch.Tensor]]] = []
        self._swapped: set[int] = set()

    def _parameters(self) -> list[tuple[int, int, torch.Tensor]]:
        groups = enumerate(self.optimiser.param_groups)
        return [(g, i, x) for g, group in groups for i, x in enumerate(group["params"])]

    def watches(self, tensor: torch.Tensor) -> bool:
        states = self.optimiser.state
        if len(states) != self._state_count:  # The first step makes the state as it goes.
            self._held = [x for group in self.optimiser.param_groups for x in group["params"]]
            self._held += itertools.chain.from_iterable(map(dict.values, states.values()))
            self._objects, self._storages = set(map(id, self._held)), None
            self._state_count = len(states)
        if id(tensor) in self._objects:
            return True
        if self._storages is None:
            self._storages = set(
                map(storage.storage_number, filter(storage.is_on_device, self._held))
            )
        return storage.storage_number(tensor) in self._storages

    def write(self, targets: Sequence[torch.Tensor], values: Sequence[torch.Tensor]) -> None:
        addresses = set(map(torch.Tensor.data_ptr, targets))
        if addresses <= self._swapped:  # What they held before the step is kept already.
            tensors.take_values(targets, values)
            return
        old, refused = list(values), _core.exchange_storages(targets, values)
        for i in refused:  # Until it has been copied, which may run out of memory.
            old[i] = targets[i]
        self._replaced.append((targets, old))
        if not refused:
            self._swapped |= addresses
        for i in refused:
            old[i] = targets[i].detach().clone()
        for i in refused:
            tensors.copy(values[i], targets[i])

    def undo(self) -> None:
        current.step = None
        for targets, old in reversed(self._replaced):
            tensors.take_values(targets, old)
        for counter, count in self._counters:
            counter.fill_(count)
        self.optimiser.state.clear()
        self.optimiser.state.update(self._states)

    def _name(self, leaf: Any) -> str:
        number = storage.storage_number(leaf) if storage.is_on_device(leaf) else None
        for group, i, parameter in self._parameters():
            names = self.optimiser.param_groups[group].get("param_names")
            name = f"parameter {names[i]!r}" if names else f"parameter {i} of group {group}"
            held = {name: parameter, f"the gradient of {name}": parameter.grad}
            held |= {f"{key!r} of {name}": x for key, x in self.optimiser.state[parameter].items()}
            for label, x in held.items():
                if storage.is_on_device(x) and storage.storage_number(x) == number:
                    return label
        return "a value within the step"

    def examine(
        self,
        targets: Sequence[torch.Tensor],
        values: Sequence[torch.Tensor],
        report: GuardReport,
        leaves: Sequence[Any],
    ) -> None:
        """After an alarm: stops the step, unless each bad element was there before."""
        for target, value in zip(targets, values, strict=True):
            new, old = storage.on_host(value), storage.on_host(target)
            bad = ~new.isfinite() & (new != old) & ~(new.isnan() & old.isnan())
            if not self.watches(target) or not bad.any():
                continue
            index, name = unravel(int(bad.flatten().nonzero()[0]), bad.shape), self._name(target)
            headline = f"guard: {kind_of(number_at(new, index))} in the new value of {name}"
            # The report's inputs are named by their positions among the op's operands.
            rest = re.sub(
                r"input '<(\d+)>'",
                lambda found: self._name(leaves[int(found[1])]),
                report.message.partition("\n")[2],
            )
            message = f"{headline} at {list(index)}, so the optimiser's step was undone\n{rest}"
            raise GuardError(dataclasses.replace(report, message=message, output=name, index=index))


class _Current(threading.local):
    step: Step | None = None


current = _Current()


def running_step() -> Step | None:
    """A step that raised an error of its own never ended, so this looks for it on the stack."""
    if (step := current.step) is not None:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not step.frame:
            frame = frame.f_back
        if frame is None:
            current.step = None
    return current.step


def begin_step(optimiser: torch.optim.Optimizer, *_: Any) -> None:
    if torch.compiler.is_compiling() or running_step() is not None:
        return
    if any(storage.is_on_device(x) for group in optimiser.param_groups for x in group["params"]):
        current.step = Step(optimiser, sys._getframe(1))


def end_step(optimiser: torch.optim.Optimizer, *_: Any) -> None:
    if torch.compiler.is_compiling() or current.step is None:
        return
    if current.step.frame is sys._getframe(1):
        current.step = None
