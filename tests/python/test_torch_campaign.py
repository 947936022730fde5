"""The fault campaign through torch.compile, on random programs with fallbacks and graph breaks.

Each layer of a program has a parameter through which a fault can be planted, so a program is
compiled once for all of its faults. Eager PyTorch says whether a fault reaches a result.
"""

import math
import os
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_support import assert_matches

import andon

pytestmark = pytest.mark.filterwarnings("ignore::andon.torch.FallbackWarning")
SIZE = 4
INF, NAN = math.inf, math.nan

# A layer changes `h`, with its parameter `p`, which is positive. Both are square. Each fault is a
# value for one element of `p`, and the op to blame; None blames the parameter.
CARRIED = [(NAN, None), (INF, None)]
OURS = [
    ("h = (h @ p / 4).tanh()", [(NAN, None)]),
    ("h = h.mT + p.sqrt()", [(-1, "sqrt"), (0, "the gradient of sqrt")]),
    ("h = h + p.log()", [(-1, "log"), (0, "log")]),
    ("h = h / p", [(0, "div")]),
    ("h = h.softmax(-1) + p.exp()", [(99, "exp")]),
    ("h = F.layer_norm(h, (SIZE,)) * p", CARRIED),
    ("h = (h + p.rsqrt()).sort(-1).values", [(-1, "rsqrt"), (0, "rsqrt")]),
    ("h = h.scatter_add(0, places, p)", CARRIED),
    ("h = F.conv1d(h[None], p[:, :, None] / 4)[0]", CARRIED),
    ("h = F.avg_pool1d(h + p, 3, 1, 1)", CARRIED),
]
FALLBACKS = [
    ("h = F.conv1d(h[None].double(), p[:, :, None].double() / 4)[0].float()", CARRIED),
    ("h = (h + p.rsqrt()).double().sort(-1).values.float()", [(-1, "rsqrt"), (0, "rsqrt")]),
    ("h = h.double().scatter_add(0, places, p.double()).float()", CARRIED),
    ("h = h + (p / 4).erfinv()", [(8, "erfinv"), (-4, "erfinv")]),
    ("h = h * p.double().sqrt().float()", [(-1, "sqrt"), (0, "the gradient of sqrt")]),
    ("h = F.avg_pool1d(F.dropout(h, 0.25) + p, 3, 1, 1)", CARRIED),
]
# Their NaNs and infinities reach no result.
HEALTHY = [
    ("t = h - gaps; t[gaps.isnan()] = 0; h = t + p", CARRIED),
    ("h = h + torch.cat([p, gaps.abs().nan_to_num() / 0 + INF], 1).nan_to_num(INF, INF)"
     ".topk(SIZE, largest=False).values", []),
    ("t = (h - gaps).abs(); h = h * p; graph_break(); h = t.where(gaps == gaps, h) + h", CARRIED),
    ("h = (h + p).masked_fill(gaps.isnan(), -INF).sort(-1).values.softmax(-1)", []),
]  # fmt: skip


def random_program(seed):
    """A module, and for each of its faults: the layer, the value and the op to blame."""
    rng = random.Random(seed)
    layers = [rng.choice(kind) for kind in (OURS, OURS, FALLBACKS, FALLBACKS, HEALTHY)]
    rng.shuffle(layers)
    breaks = rng.sample(range(len(layers)), rng.randint(0, 2))
    lines = ["def forward(self, h, gaps, places):"]
    for i, (code, _) in enumerate(layers):
        lines.append(f"    {'graph_break(); ' * (i in breaks)}p = self.layers[{i}]; {code}")
    source = "\n".join([*lines, "    return h"])
    scope = globals() | {"graph_break": torch._dynamo.graph_break, "F": F}
    exec(compile(source, f"program-{seed}", "exec"), scope)
    model = type("Program", (nn.Module,), {"forward": scope["forward"]})()
    model.layers = nn.ParameterList(torch.rand(SIZE, SIZE) + 0.5 for _ in layers)
    faults = [(i, *fault) for i, (_, planted) in enumerate(layers) for fault in planted]
    return model, source, faults


def is_finite(tensors):
    return all(tensor.isfinite().all() for tensor in tensors)


def run_program(seed):
    """Returns how many faults were named, and how many came to nothing."""
    torch.compiler.reset()
    torch.manual_seed(seed)
    model, source, faults = random_program(seed)
    trains = seed % 2 == 1
    gaps = torch.randn(SIZE, SIZE).fill_diagonal_(NAN)
    arguments = torch.randn(SIZE, SIZE), gaps, torch.randint(SIZE, (SIZE, SIZE))
    weights = torch.randn(SIZE, SIZE)

    def step(function):
        torch.manual_seed(seed)
        with torch.set_grad_enabled(trains):
            result = function(*arguments)
        gradients = torch.autograd.grad(result, list(model.layers), weights) if trains else ()
        return result, *gradients

    run = torch.compile(model, backend="andon")
    assert is_finite(step(model)), source
    assert_matches(step(run), step(model), name=source)
    named = harmless = 0
    for layer, value, op in faults:
        parameter, index = model.layers[layer].data, (layer % SIZE, seed % SIZE)
        healthy, parameter[index] = parameter[index].item(), value
        expected, context = step(model), f"{source}\nwith {value} in layer {layer}"
        if is_finite(expected):
            assert_matches(step(run), expected, name=context)
            harmless += 1
        else:
            with pytest.raises(andon.GuardError) as caught:
                step(run)
            origin, context = caught.value.report.origin, f"{context}\n{caught.value}"
            if op is None:
                assert (origin.source.name, origin.index) == (f"layers.{layer}", index), context
            else:
                # An infinity that is absorbed still spoils the gradient of the op that made it.
                ops = (op, f"the gradient of {op}") if is_finite(expected[:1]) else (op,)
                assert origin.source.op in ops, context
                assert (origin.source.line, origin.index) == (layer + 2, index), context
            named += 1
        parameter[index] = healthy
    assert_matches(step(run), step(model), name=source)
    return named, harmless


def seeds():
    count = int(os.environ.get("ANDON_CAMPAIGN_GRAPHS", "0"))
    longer = [pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 10)]
    return range(count) if count else [0, 1, *longer]


@pytest.mark.parametrize("seed", seeds())
def test_every_fault_that_reaches_a_result_is_named_and_no_other_stops(seed):
    named, harmless = run_program(seed)
    print(f"{named} faults named, {harmless} harmless")
    assert named > 0
