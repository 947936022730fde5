"""Runs a program, and after an alarm decides whether to stop, to log or to go on."""

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import fx

from andon import _core
from andon.errors import GuardError
from andon.options import Options
from andon.records import GuardReport
from andon.torch import notices
from andon.torch.guards import frames
from andon.torch.guards.checks import RESULT_GUARD, Call, is_finite, may_be_bad
from andon.torch.guards.culprits import Index, number_at
from andon.torch.guards.diagnosis import Diagnosis, Provenance
from andon.torch.guards.memory import bad_values
from andon.torch.guards.placement import Watch, place_checks
from andon.torch.guards.replay import Replay
from andon.torch.guards.reports import Trail, kind_of, write_report
from andon.torch.partition import Partition
from andon.torch.program import Program
from andon.torch.traced import Result, Traced


def _headline(report: GuardReport) -> str:
    return report.message.partition("\n")[0]


def _is_of_a_result(report: GuardReport) -> bool:
    return report.kind != "deviation" and bool(report.output or RESULT_GUARD in _headline(report))


class Monitor:
    """`forward` is the monitor of the forward pass, if this is that of the backward pass."""

    def __init__(
        self, traced: Traced, partition: Partition, options: Options, forward: "Monitor | None"
    ) -> None:
        self._traced = traced
        self._partition = partition
        self._options = options
        self._forward = forward
        self._is_on = options.guard != "off"
        self._logged: set[Result] = set()
        #: Whether a backward pass may ask for `_latest_call`: its arguments and kept values.
        self.has_backward = False
        self._latest_call: tuple[list[Any], dict[str, Any]] = [], {}
        self._latest_provenance: dict[str, Provenance | None] = {}
        self._set_watch(Watch.RESULTS)

    def run(self, arguments: Sequence[Any]) -> Any:
        program, call = self._program, Call(may_update=not bad_values.calls)
        try:
            outputs = program.run(call, *arguments)
        except Exception:
            if call.alarms:  # A lost NaN may be the cause of the error, as of a bad index.
                self._examine_other_alarms(self._diagnosis(program, call, arguments), call)
            raise
        if not self._is_on:
            return outputs
        if bad_values.calls:
            bad_values.calls.pop(self, None)
        if self.has_backward:
            # Weak references, so that the diagnosis of a gradient costs a training step no memory.
            kept = {name: _weakly(value) for name, value in call.kept.items()}
            self._latest_call = list(map(_weakly, arguments)), kept
            self._latest_provenance = self._provenance(arguments) if bad_values.calls else {}
        if call.alarms or call.scan_failed or bad_values.calls:
            with torch.no_grad(), torch._C._DisableAutocast():
                self._examine(program, call, arguments, outputs)
        return outputs

    def _set_watch(self, watch: Watch) -> None:
        checks = place_checks(self._traced, self._partition, watch) if self._is_on else ({}, {})
        options = (
            replace(self._options, guard="off") if watch == Watch.ONLY_SCANS else self._options
        )
        self._program = Program(self._traced, self._partition, options, *checks)
        self._watch = watch

    def _examine(
        self, program: Program, call: Call, arguments: Sequence[Any], outputs: Any
    ) -> None:
        backward = self._traced.backward
        is_last = backward or frames.returns_to_user()
        finals = [result.final and is_last for result in self._traced.checked_results]
        try:
            # An earlier graph's -Inf passes this one's checks for a mask's.
            if call.alarms or call.scan_failed or (not backward and bad_values.hold_minus_inf()):
                diagnosis = self._diagnosis(program, call, arguments)
                only_masks = self._examine_results(diagnosis, call, outputs, finals)
                self._examine_other_alarms(diagnosis, call)
                self._avoid_another_alarm(call, only_masks)
        finally:
            if all(finals):
                bad_values.calls.clear()

    def _examine_results(
        self, diagnosis: Diagnosis, call: Call, outputs: Any, finals: Sequence[bool]
    ) -> bool:
        """Returns whether some results were not finite, and all of those only for their masks."""
        bad, masked, reported = {}, False, False
        pairs = zip(self._traced.checked_results, finals, strict=True)
        for result, final in sorted(pairs, key=lambda pair: not pair[1]):
            value = outputs[result.position]
            if not may_be_bad(value) or is_finite(value):
                continue
            stops = final and self._options.action == "stop"
            if stops or result not in self._logged:
                old = None if result.updates is None else diagnosis.replay.value(result.updates)
                index = diagnosis.first_fault(result.node, value, old)
                if index is None:
                    masked = True
                    continue
                # One fault often spoils many results, and the first report speaks for them all.
                if not reported:
                    self._act(self._report(diagnosis, call, result, value, index, final), stops)
                self._logged.add(result)
                reported = True
            bad[result.node] = value.detach()
        if bad and not all(finals):
            bad_values.remember(self, diagnosis, bad)
        return masked and not bad

    def _report(
        self,
        diagnosis: Diagnosis,
        call: Call,
        result: Result,
        value: Any,
        index: Index,
        final: bool,
    ) -> GuardReport:
        trail = Trail(number_at(value, index))
        diagnosis.trace(result.node, index, trail)
        name = self._traced.name(result.node)
        kind = kind_of(trail.found)
        headline = f"guard: {kind} in the {name} at {list(index)}"
        headline += ", in the backward pass" if self._traced.backward else ""
        headline += "" if final else ", at a graph break, where later code may still drop it"
        reproducer = next((report.reproducer for _, report in call.alarms), "")
        return write_report(headline, name, index, trail, reproducer)

    def _examine_other_alarms(self, diagnosis: Diagnosis, call: Call) -> None:
        """Acts on lost NaNs, and on what the strict mode finds."""
        for ports, report in call.alarms:
            if _is_of_a_result(report) or not self._is_a_fault(diagnosis, ports, report):
                continue
            if report.kind != "deviation" and report.chain:
                trail = Trail(report.chain[-1].value)
                diagnosis.trace_report(ports, report, trail)
                report = write_report(_headline(report), "", report.index, trail, report.reproducer)
            self._act(report, self._options.action == "stop")

    def _is_a_fault(
        self, diagnosis: Diagnosis, ports: Mapping[str, fx.Node], report: GuardReport
    ) -> bool:
        if report.kind == "deviation":
            return True
        if self._traced.backward:
            # Its comparisons and inputs are PyTorch's, and meet NaNs that the user masked out.
            return False
        if f" in input '{report.origin.source.name}' at " not in _headline(report):
            return True
        # The strict mode has refused an input of a segment, which may be an intermediate.
        node = ports[report.origin.source.name]
        return node.op == "placeholder" and not diagnosis.provenance.get(node.name)

    def _avoid_another_alarm(self, call: Call, only_masks: bool) -> None:
        """The call goes on, so the next one may well be like it, and should need no diagnosis."""
        if not all(_is_of_a_result(report) for _, report in call.alarms):
            # The strict mode is for debugging, and goes on checking however slow that is.
            if self._options.guard != "strict" or self._options.action == "log":
                self._set_watch(Watch.ONLY_SCANS)
        elif only_masks and self._watch == Watch.RESULTS and not self._traced.backward:
            self._set_watch(Watch.MASK_PATHS)
        elif call.alarms:
            self._set_watch(Watch.SCANS)

    def _act(self, report: GuardReport, stops: bool) -> None:
        if stops:
            raise GuardError(report)
        notices.logged.append(report)
        _core.log_warning(report.message)

    def _diagnosis(self, program: Program, call: Call, arguments: Sequence[Any]) -> Diagnosis:
        known = {
            node.name: value.detach() if isinstance(value, torch.Tensor) else value
            for node, value in zip(self._traced.arguments, arguments, strict=True)
        }
        provenance = self._provenance(arguments)
        if self._forward is not None:
            provenance |= self._forward._saved_values(known)
        return Diagnosis(Replay(program, known | call.kept), provenance)

    def _provenance(self, arguments: Sequence[Any]) -> dict[str, Provenance | None]:
        return {
            node.name: bad_values.provenance(value, self._traced.backward)
            for node, value in zip(self._traced.arguments, arguments, strict=True)
            if node not in self._traced.parameters
        }

    def _saved_values(self, saved: Mapping[str, Any]) -> dict[str, Provenance | None]:
        """Links the arguments of a backward pass to this, its forward pass. They share names."""
        arguments, kept = self._latest_call
        held = dict(zip((x.name for x in self._traced.arguments), arguments, strict=False)) | kept
        alive = {name: x() if isinstance(x, weakref.ref) else x for name, x in held.items()}
        known = {name: value for name, value in alive.items() if value is not None}
        diagnosis = Diagnosis(Replay(self._program, {**known, **saved}), self._latest_provenance)
        nodes = self._traced.module.graph.nodes
        return {node.name: Provenance(diagnosis, node) for node in nodes if node.name in saved}


def _weakly(value: Any) -> Any:
    return weakref.ref(value) if isinstance(value, torch.Tensor) else value
