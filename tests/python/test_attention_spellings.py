"""Attention from each front end must get the kernel and the schedule of the `attention` op."""

import re

import onnx
import pytest
import torch
import torch.nn.functional as F
from torch_support import assert_matches, compiled

import andon
import andon.onnx
import andon.torch

SHAPE = (2, 3, 128, 16)
TARGET = "vulkan-coopmat2"


def inner_loops(graph, folder):
    """The one kernel's schedule, and the hooks that its loops run, each as one expression."""
    [kernel] = graph.plan(target=TARGET)["kernels"]
    graph.dump(folder, target=TARGET)
    text = (folder / "k000_attention.expr").read_text()
    values = dict(re.findall(r"(%\d+): \w+ = (.*?)(?:  .*)?$", text, re.MULTILINE))

    def expand(expression):
        return re.sub(r"%\d+", lambda name: f"({expand(values[name[0]])})", expression)

    hooks = dict(re.findall(r"^ *(q|k|v|score): gives (%\d+)", text, re.MULTILINE))
    assert len(hooks) == 4, text
    hooks = {name: re.sub(r"b\d+\[", "[", expand(value)) for name, value in hooks.items()}
    return hooks, [kernel[field] for field in ("method", "extents", "operand", "tiles")]


@pytest.fixture(scope="module")
def wanted(tmp_path_factory):
    graph = andon.Graph()
    graph.output("y", andon.attention(*(graph.input(name, andon.f16, SHAPE) for name in "qkv")))
    return inner_loops(graph, tmp_path_factory.mktemp("op"))


def sdpa(q, k, v):
    return F.scaled_dot_product_attention(q, k, v)


def as_llama(q, k, v):
    return torch.softmax(q @ k.mT * 0.25, -1, dtype=torch.float32).to(q.dtype) @ v


def as_gpt_j(q, k, v):
    return torch.softmax(q.float() @ k.float().mT / 4, -1).to(v.dtype) @ v


def as_bloom(q, k, v):
    q, k, v = (x.flatten(0, 1) for x in (q, k, v))
    return torch.baddbmm(q.new_empty(1), q, k.mT, beta=0, alpha=0.25).softmax(-1) @ v


def by_einsum(q, k, v):
    weights = torch.einsum("bhkd,bhqd->bhkq", k * 0.5, q * 0.5).softmax(2)
    return torch.einsum("bhkq,bhkd->bhqd", weights, v)


@pytest.mark.parametrize("function", [sdpa, as_llama, as_gpt_j, as_bloom, by_einsum])
def test_through_pytorch(function, wanted, tmp_path):
    operands = [torch.randn(SHAPE).half() for _ in range(3)]
    with andon.torch.explaining() as explanation:
        assert_matches(compiled(function)(*operands), function(*operands), 5e-3)
    [graph] = explanation.graphs
    assert inner_loops(graph, tmp_path) == wanted


EXPORTED = """
    root = Constant<value = float {0.5}>()
    half = Cast<to = 10>(root)
    kt = Transpose<perm = [0, 1, 3, 2]>(k)
    qs = Mul(q, half)
    ks = Mul(kt, half)
    scores = MatMul(qs, ks)
    p = Softmax(scores)
    y = MatMul(p, v)
"""


@pytest.mark.parametrize("body", [EXPORTED, "y = Attention(q, k, v)"], ids=["exported", "op"])
def test_through_onnx(body, wanted, tmp_path):
    q, k, v, y = (f"float16{list(SHAPE)} {name}" for name in "qkvy")
    text = f'<ir_version: 10, opset_import: ["" : 23]> g ({q}, {k}, {v}) => ({y}) {{ {body} }}'
    assert inner_loops(andon.onnx.load(onnx.parser.parse_model(text)), tmp_path) == wanted
