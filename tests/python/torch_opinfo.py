"""Runs PyTorch's OpInfo samples through Andon, and compares values, types and strides with eager's.

As a program it prints a line for each kind of difference, and fails if there is one:

    python tests/python/torch_opinfo.py [--shard 3/16] [--samples 8] [--ops 'nn.*' add]
"""

import argparse
import collections
import contextlib
import fnmatch
import gc
import random
import sys
import warnings
from typing import NamedTuple
from unittest import mock

import torch
from torch import fx
from torch._guards import TracingContext, tracing
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.testing._internal import common_methods_invocations as invocations
from torch.utils import _pytree

import andon
import andon.torch

# As a share of the largest expected magnitude, or of 1. For the halves, that is two roundings.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 2**-9, torch.bfloat16: 2**-6}
DTYPES = [*TOLERANCES, torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool]
BATCH = 16
UNINITIALISED = ("empty*", "new_empty*")
# These change their argument's storage, or need more than tensors as arguments.
NOT_FUNCTIONS = ("resize_", "resize_as_", "jiterator_*")


def _channels_last(x):
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    return x.contiguous(memory_format=formats[x.ndim]) if x.ndim in formats else x


def _with_gaps(x):
    return torch.stack([x, x], -1)[..., 0] if x.numel() > 1 else x


def _column_major(x):
    axes = list(reversed(range(x.ndim)))
    return x.permute(axes).contiguous().permute(axes)


LAYOUTS = {
    "given": lambda x: x,
    "gaps": _with_gaps,
    "column-major": _column_major,
    "channels-last": _channels_last,
}


class Sample(NamedTuple):
    label: str
    leaves: list
    structure: _pytree.TreeSpec

    def tensors(self):
        return [leaf for leaf in self.leaves if torch.is_tensor(leaf)]

    def call(self, op, tensors):
        """The tensors that the op gives, with the next of `tensors` in place of each of its own."""
        leaves = [next(tensors) if torch.is_tensor(leaf) else leaf for leaf in self.leaves]
        args, kwargs = _pytree.tree_unflatten(leaves, self.structure)
        return [x for x in _pytree.tree_leaves(op(*args, **kwargs)) if torch.is_tensor(x)]


def _with_clones(results, positions):
    """A bare view would be left to PyTorch, and so test nothing."""
    return results + [results[i].clone() for i in positions]


def matches(name, patterns):
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def all_ops():
    return [info for info in invocations.op_db if not matches(info.full_name, NOT_FUNCTIONS)]


def samples_of(info, count, seed):
    """`count` samples, drawn from every type and layout; all of them if it is 0."""
    rng = random.Random(f"{seed} {info.full_name}")
    samples = []
    dtypes = [dtype for dtype in DTYPES if info.supports_dtype(dtype, "cpu")]
    for dtype in dtypes:
        for number, given in enumerate(info.sample_inputs_func(info, "cpu", dtype, False)):
            leaves, structure = _pytree.tree_flatten(((given.input, *given.args), given.kwargs))
            if any(torch.is_tensor(x) and x.layout != torch.strided for x in leaves):
                continue
            seen = set()
            for layout, arrange in LAYOUTS.items():
                arranged = [arrange(x.detach()) if torch.is_tensor(x) else x for x in leaves]
                strides = tuple(x.stride() for x in arranged if torch.is_tensor(x))
                if strides not in seen:
                    seen.add(strides)
                    label = f"{str(dtype).removeprefix('torch.')} #{number} {layout}"
                    samples.append(Sample(label, arranged, structure))
    return rng.sample(samples, count) if 0 < count < len(samples) else samples


def _significant_strides(x):
    return [step for size, step in zip(x.shape, x.stride(), strict=True) if size > 1 and x.numel()]


def difference(actual, expected, sample, check_values):
    """The kind of the first difference and its details, or None."""
    if len(actual) != len(expected):
        return "count", f"{len(actual)} results, not {len(expected)}"
    coarsest = max(
        TOLERANCES.get(x.dtype, 1e-4) for x in [*sample.tensors(), *expected, torch.ones(0)]
    )
    for got, wanted in zip(actual, expected, strict=True):
        if got.dtype != wanted.dtype:
            return "type", f"{got.dtype}, not {wanted.dtype}"
        if got.shape != wanted.shape:
            return "shape", f"{list(got.shape)}, not {list(wanted.shape)}"
        if wanted.layout != torch.strided or not wanted.numel():
            continue
        if check_values:
            inexact = wanted.is_floating_point() or wanted.is_complex()
            if inexact:
                a, b = (x.to(torch.promote_types(x.dtype, torch.float64)) for x in (got, wanted))
                scale = b.abs().nan_to_num(0, 0, 0).max().clamp(min=1).item()
                wrong = ~torch.isclose(a, b, rtol=0, atol=coarsest * scale, equal_nan=True)
            else:
                wrong = got != wanted
            if wrong.any():
                first = got[wrong][0].item(), wanted[wrong][0].item()
                return "value", "{:.7g}, not {:.7g}".format(*first)
        if _significant_strides(got) != _significant_strides(wanted):
            return "strides", f"{got.stride()}, not {wanted.stride()} of {list(wanted.shape)}"
    return None


def _through_aot(function, tensors, options):
    """Compiles as `torch.compile` does, but spares Dynamo's reading of the bytecode."""
    graph = fx.Graph()
    arguments = tuple(graph.placeholder(f"x{i}") for i in range(len(tensors)))
    flat = graph.call_function(function, arguments)
    graph.output(tuple(graph.call_method("__getitem__", (flat, i)) for i in range(function.count)))
    fake_mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True, allow_non_fake_inputs=True)
    with tracing(TracingContext(fake_mode)):
        return andon.torch.backend(fx.GraphModule({}, graph), tensors, options=options)


def _through_dynamo(function, backend, options=None):
    torch.compiler.reset()
    return torch.compile(function, backend=backend, dynamic=False, options=options)


class Sweep:
    def __init__(self, device="cpu"):
        self.device = device
        self.counts = collections.Counter()
        #: For each op and kind of difference, the samples that show it.
        self.differences = collections.defaultdict(list)
        #: Where the backend "aot_eager", which runs eager's kernels, differs in the same way.
        self.changed_by_tracing = set()

    def run_op(self, info, count=0, seed=0):
        # OpInfo seeds each random op by itself, which a compiled graph can't follow.
        plain = mock.patch.object(invocations, "wrapper_set_seed", lambda op, *a, **k: op(*a, **k))
        with plain, warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            torch.manual_seed(seed)
            samples = [x for x in samples_of(info, count, seed) if self._eager_accepts(info, x)]
            random.Random(seed).shuffle(samples)
            is_lowered = False
            for start in range(0, len(samples), BATCH):
                is_lowered |= self._run_batch(info, samples[start : start + BATCH])
                if not is_lowered:
                    break
        self.counts["ops lowered" if is_lowered else "ops left to PyTorch"] += 1

    def _eager_accepts(self, info, sample):
        with contextlib.suppress(Exception):
            return bool(sample.call(info.op, map(_copy, sample.tensors())))
        return False

    def _run_batch(self, info, samples):
        """Returns whether Andon computed any of it."""
        tensors = [x for sample in samples for x in sample.tensors()]

        def function(*tensors):
            stream = iter(tensors)
            return [
                x
                for sample, positions in zip(samples, views, strict=True)
                for x in _with_clones(sample.call(info.op, stream), positions)
            ]

        def run(function):
            torch.manual_seed(0)
            return function(*map(_copy, tensors))

        torch.manual_seed(0)
        stream = map(_copy, tensors)
        eager = [sample.call(info.op, stream) for sample in samples]
        # Eager says which results are views, since tracing may disagree.
        views = [[i for i, x in enumerate(results) if x._is_view()] for results in eager]
        expected = list(map(_with_clones, eager, views))
        function.count = sum(map(len, expected))
        # With guards on, a healthy sample also shows that it doesn't stop.
        floats = [x for x in _pytree.tree_leaves([tensors, expected]) if x.is_floating_point()]
        check_values = not matches(info.full_name, UNINITIALISED)
        healthy = check_values and all(x.to_dense().double().isfinite().all() for x in floats)
        options = {"device": self.device, "guard": "on" if healthy else "off"}

        def compare(compile):
            try:
                results = iter(run(compile()))
            except Exception as error:
                first_line = str(error).strip().partition("\n")[0][:160]
                return [("error", f"{type(error).__name__}: {first_line}")] * len(samples)
            return [
                difference([next(results) for _ in wanted], wanted, sample, check_values)
                for sample, wanted in zip(samples, expected, strict=True)
            ]

        with andon.torch.explaining() as explanation:
            found = compare(lambda: _through_aot(function, list(map(_copy, tensors)), options))
        if len(samples) > 1 and any(found):
            again = [sample for sample, each in zip(samples, found, strict=True) if each]
            self.counts["samples agree"] += (len(samples) - len(again)) * bool(explanation.plans)
            lowered = [self._run_batch(info, [sample]) for sample in again]
            return bool(explanation.plans) or any(lowered)
        if any(found):
            # What counts is `torch.compile` itself, which leaves to Python what it can't trace.
            with andon.torch.explaining() as explanation:
                found = compare(lambda: _through_dynamo(function, "andon", options))
        if not any(found):
            self.counts["samples agree"] += len(samples) * bool(explanation.plans)
        elif compare(lambda: _through_dynamo(function, "aot_eager"))[0] == found[0]:
            self.counts["samples that PyTorch's tracing changes"] += 1
            self.changed_by_tracing.add(f"{info.full_name} ({found[0][0]})")
        else:
            self.counts["samples differ"] += 1
            self.differences[info.full_name, found[0][0]].append(
                f"{samples[0].label}: {found[0][1]}"
            )
        return bool(explanation.plans)

    def lines(self, name=None):
        return [
            f"{op}: {kind} in {len(cases)}; {'; '.join(cases[:2])}"
            for (op, kind), cases in self.differences.items()
            if name in (None, op)
        ]


def _copy(x):
    """A tensor with the same strides and surroundings, in case the op writes to it."""
    return x.new_empty(0).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shard", default="0/1", help="i/n runs every n-th op, from the i-th")
    parser.add_argument("--samples", type=int, default=0, help="for each op; by default, all")
    parser.add_argument("--ops", nargs="+", default=["*"], help="names, or patterns with *")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    first, step = map(int, arguments.shard.split("/"))
    torch.set_num_threads(1)
    gc.freeze()  # Every collection would walk all of PyTorch's table of ops.
    sweep = Sweep(arguments.device)
    with contextlib.suppress(KeyboardInterrupt):
        for info in [x for x in all_ops() if matches(x.full_name, arguments.ops)][first::step]:
            sweep.run_op(info, arguments.samples, arguments.seed)
            for line in sweep.lines(info.full_name):
                print(line, flush=True)
    print(", ".join(f"{count} {what}" for what, count in sorted(sweep.counts.items())))
    print("changed by tracing:", ", ".join(sorted(sweep.changed_by_tracing)) or "none")
    return 1 if sweep.differences else 0


if __name__ == "__main__":
    sys.exit(main())
