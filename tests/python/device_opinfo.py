"""Runs PyTorch's OpInfo samples eagerly on Andon's device, and compares the results with the CPU's.

As a program it prints each difference and the counts, and fails if there is one:

    python tests/python/device_opinfo.py [--shard 3/16] [--samples 2] [--ops 'nn.*' add]
"""

import argparse
import collections
import contextlib
import gc
import sys
import warnings

import torch
from torch.utils import _pytree
from torch_opinfo import UNINITIALISED, all_ops, difference, matches, samples_of

import andon.torch
from andon.torch.lowerings.registry import DTYPES

# The device's generator isn't the CPU's, so only the types and shapes of these are compared.
RANDOM = [
    "bernoulli",
    "cauchy",
    "exponential",
    "geometric",
    "log_normal",
    "multinomial",
    "normal*",
    "rand*",
    "uniform",
    "*dropout*",
    "*.rrelu",
    "*.fractional_max_pool*",
    "svd_lowrank",
    "pca_lowrank",
]
OUTCOMES = ("native", "through the host", "of a type that the device lacks", "wrong")


def _on(device, x):
    """A tensor with the same strides and surroundings."""
    memory = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage()).to(device, copy=True)
    return memory.as_strided(x.shape, x.stride(), x.storage_offset())


def _call(info, sample, device):
    def place(leaf):
        is_a_device = isinstance(leaf, torch.device) or (isinstance(leaf, str) and leaf == "cpu")
        return device if is_a_device else leaf

    moved = sample._replace(leaves=list(map(place, sample.leaves)))
    tensors = [_on(device, x) for x in sample.tensors()]
    if info.name == "tensor_split":  # PyTorch wants its indices on the CPU, whatever the device.
        tensors[1:] = sample.tensors()[1:]
    return moved.call(info.op, iter(tensors))


def _has_dropout(sample):
    return bool(_pytree.tree_unflatten(sample.leaves, sample.structure)[1].get("dropout_p"))


def _is_held(x):
    return x.dtype in DTYPES and x.layout == torch.strided


def outcome_of(info, sample, device):
    """One of OUTCOMES, with the details if it is wrong. None if the CPU refuses the sample."""
    try:
        expected = _call(info, sample, torch.device("cpu"))
    except Exception:
        return None
    if not all(map(_is_held, [*sample.tensors(), *expected])):
        return OUTCOMES[2], ""
    before = torch.andon.fallbacks()
    try:
        actual = [x.cpu() for x in _call(info, sample, device)]
    except Exception as error:
        if isinstance(error, TypeError) and "the device andon has no" in str(error):
            return OUTCOMES[2], ""
        return "wrong", f"{type(error).__name__}: {str(error).strip().splitlines()[0][:160]}"
    is_random = matches(info.full_name, [*UNINITIALISED, *RANDOM]) or _has_dropout(sample)
    # As between PyTorch's own devices, strides may differ.
    actual, expected = ([x.contiguous() for x in each] for each in (actual, expected))
    if found := difference(actual, expected, sample, not is_random):
        return "wrong", ": ".join(found)
    return OUTCOMES[torch.andon.fallbacks() != before], ""


def run_op(info, device, count, seed=0):
    """How many of the op's samples have each outcome, and a line for each that is wrong."""
    torch.manual_seed(seed)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        found = [(x, outcome_of(info, x, device)) for x in samples_of(info, count, seed)]
    found = [(sample, *outcome) for sample, outcome in found if outcome]
    lines = [f"{info.full_name} {x.label}: {why}" for x, kind, why in found if kind == "wrong"]
    kinds = collections.Counter(kind for _, kind, _ in found)
    return kinds, lines


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shard", default="0/1", help="i/n runs every n-th op, from the i-th")
    parser.add_argument("--samples", type=int, default=0, help="for each op; by default, all")
    parser.add_argument("--ops", nargs="+", default=["*"], help="names, or patterns with *")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    first, step = map(int, arguments.shard.split("/"))
    torch.set_num_threads(1)
    device = andon.torch.device()
    gc.freeze()  # Every collection would walk all of PyTorch's table of ops.
    ops, samples = collections.Counter(), collections.Counter()
    with contextlib.suppress(KeyboardInterrupt):
        for info in [x for x in all_ops() if matches(x.full_name, arguments.ops)][first::step]:
            kinds, lines = run_op(info, device, arguments.samples, arguments.seed)
            samples += kinds
            ops.update([max(kinds, key=OUTCOMES.index)] if kinds else [])
            for line in lines[:2]:
                print(line, flush=True)
    print("on the host:", " ".join(sorted(torch.andon.fallbacks())).replace("aten.", ""))
    for what, counts in (("samples", samples), ("ops, by their worst sample", ops)):
        print(f"{what}:", ", ".join(f"{counts[kind]} {kind}" for kind in OUTCOMES))
    return 1 if samples["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
