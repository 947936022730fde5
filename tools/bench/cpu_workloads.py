"""What the CPU benchmark runs: each workload for Andon, for PyTorch and for ONNX Runtime."""

import dataclasses
import functools
import math
import random
from collections.abc import Callable, Iterator
from typing import Any

import bert
import numpy as np
import torch
import torch.nn.functional as F
from cpu_peers import Array, OnnxGraph

import andon

Shape = tuple[int, ...]
Function = Callable[..., Any]

ROW_ELEMENTS = 4096 * 1024
MINILM_WIDTH, MINILM_HEADS = 384, 12


@dataclasses.dataclass(frozen=True)
class Workload:
    """Each function takes the inputs and then the weights. PyTorch's may also write into `out`."""

    name: str
    inputs: list[Shape]
    graph: Function
    pytorch: Function
    onnx: list[Function]  # Spellings; the fastest counts.
    weights: list[Shape] = dataclasses.field(default_factory=list)
    flops: float = 0  # Without any, the figure is the bytes of the inputs and the output.
    b_by_rows: bool | None = None  # Set for a matmul, which oneDNN runs too.


def matmul(m: int, n: int, k: int, b_by_rows: bool = False, batch: int = 1) -> Workload:
    lead = (batch,) if batch > 1 else ()

    def for_onnx(g: OnnxGraph, a: str, b: str) -> str:
        return g.node("ms.FusedMatMul", a, b, transB=1) if b_by_rows else g.node("MatMul", a, b)

    return Workload(
        f"{batch} of " * (batch > 1) + f"{m}x{n}x{k}, B as {'[n, k]' if b_by_rows else '[k, n]'}",
        [(*lead, m, k), (*lead, n, k) if b_by_rows else (*lead, k, n)],
        lambda a, b: a @ (b.mT if b_by_rows else b),
        lambda a, b, out: torch.matmul(a, b.mT if b_by_rows else b, out=out),
        [for_onnx],
        flops=2 * batch * m * n * k,
        b_by_rows=b_by_rows,
    )


def matmuls(seed: int) -> Iterator[Workload]:
    draw = random.Random(seed)

    def side() -> int:
        return round(math.exp(draw.uniform(math.log(8), math.log(2048))))

    shapes = [(size, size, size, 1) for size in (64, 256, 1024, 2048)]
    shapes += [(1000, 999, 1001, 1), (128, 3072, 768, 1), (16, 768, 768, 1), (1, 3072, 768, 1)]
    shapes += [(128, 128, 64, 96), *((side(), side(), side(), 1) for _ in range(10))]
    for m, n, k, batch in shapes:
        for b_by_rows in (False, True):
            yield matmul(m, n, k, b_by_rows, batch)


def softmax(op: str, shape: Shape, axis: int) -> Workload:
    kind = {"softmax": "Softmax", "log_softmax": "LogSoftmax"}[op]
    return Workload(
        f"{op.replace('_', '-')} {_describe(shape, axis)}",
        [shape],
        lambda x: getattr(andon, op)(x, axis),
        lambda x, out: getattr(torch, op)(x, axis, out=out),
        [lambda g, x: g.node(kind, x, axis=axis)],
    )


def layer_norm(shape: Shape, axis: int) -> Workload:
    """Along the outer axis the peers have no op, and transpose around theirs."""

    def turned(x: Any) -> Any:
        return x.mT if axis == 0 else x

    def for_onnx(g: OnnxGraph, x: str, weight: Array, bias: Array) -> str:
        x = g.node("Transpose", x) if axis == 0 else x
        y = g.node("LayerNormalization", x, g.constant(weight), g.constant(bias))
        return g.node("Transpose", y) if axis == 0 else y

    return Workload(
        f"layer norm {_describe(shape, axis)}",
        [shape],
        lambda x, w, b: turned(andon.layer_norm(turned(x), w, b)),
        lambda x, w, b, out: turned(F.layer_norm(turned(x), w.shape, w, b)).contiguous(),
        [for_onnx],
        weights=[(shape[axis],)] * 2,
    )


def _describe(shape: Shape, axis: int) -> str:
    return f"{shape[0]}x{shape[1]}" + ", outer axis" * (axis == 0)


def row_programs() -> Iterator[Workload]:
    cases = [((ROW_ELEMENTS // length, length), 1) for length in (16, 128, 1000, 1024, 50257)]
    cases.append(((4096, 1024), 0))
    for op in ("softmax", "log_softmax"):
        yield from (softmax(op, shape, axis) for shape, axis in cases)
    yield from (layer_norm(shape, axis) for shape, axis in cases)


def reduction(op: str, axes: tuple[int, ...], shape: Shape = (4096, 1024)) -> Workload:
    along = "all axes" if len(axes) > 1 else ("outer axis", "inner axis")[axes[0]]
    theirs = {"sum": torch.sum, "max": torch.amax}[op]
    return Workload(
        f"{op} {shape[0]}x{shape[1]}, {along}",
        [shape],
        lambda x: getattr(andon, op)(x, axis=list(axes), keepdims=True),
        lambda x, out: theirs(x, axes, keepdim=True, out=out),
        [lambda g, x: g.node(f"Reduce{op.title()}", x, g.constant(list(axes)))],
    )


def transpose(*shape: int) -> Workload:
    order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
    return Workload(
        "transpose " + "x".join(map(str, shape)),
        [shape],
        andon.transpose,
        lambda x, out: out.copy_(x.mT),
        [lambda g, x: g.node("Transpose", x, perm=order)],
    )


def attention(heads: int, tokens: int, depth: int) -> Workload:
    """Andon and ONNX Runtime get it in primitives, and PyTorch its fused kernel."""
    scale = depth**-0.5

    def for_onnx(g: OnnxGraph, q: str, k: str, v: str) -> str:
        scores = g.node("ms.FusedMatMul", q, k, transB=1, alpha=scale)
        return g.node("MatMul", g.node("Softmax", scores), v)

    return Workload(
        f"attention {heads}x{tokens}x{depth}",
        [(1, heads, tokens, depth)] * 3,
        lambda q, k, v: andon.softmax(q @ k.mT * scale) @ v,
        lambda q, k, v, out: F.scaled_dot_product_attention(q, k, v),
        [for_onnx],
        flops=4 * heads * tokens * tokens * depth,
    )


def _onnx_encoder(
    layers: int, heads: int, fused: bool, g: OnnxGraph, x: str, *weights: Array
) -> str:
    """As an export gives it, or with the Attention op of ONNX Runtime's offline optimizer."""
    given = iter(weights)
    width = weights[0].shape[0]

    def linear(x: str) -> str:
        return g.node(
            "Add", g.node("MatMul", x, g.constant(next(given).T)), g.constant(next(given))
        )

    def by_head(x: str, order: list[int]) -> str:
        return g.node("Transpose", g.node("Reshape", x, g.constant([0, 0, heads, -1])), perm=order)

    def attend(x: str) -> str:
        if fused:
            parts = [next(given) for _ in range(6)]
            joined = [g.constant(np.concatenate(parts[first::2]).T) for first in (0, 1)]
            return g.node("ms.Attention", x, *joined, num_heads=heads)
        orders = ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        q, k, v = (by_head(linear(x), order) for order in orders)
        scale = g.constant(np.float32((width / heads) ** -0.5))
        mixed = g.node("MatMul", g.node("Softmax", g.node("Mul", g.node("MatMul", q, k), scale)), v)
        return g.node("Reshape", g.node("Transpose", mixed, perm=orders[0]), g.constant([0, 0, -1]))

    def normalize(x: str, skip: str) -> str:
        affine = [g.constant(next(given)) for _ in range(2)]
        return g.node("LayerNormalization", g.node("Add", x, skip), *affine)

    for _ in range(layers):
        x = normalize(linear(attend(x)), x)
        x = normalize(linear(g.node("ms.Gelu", linear(x))), x)
    return x


def encoder(
    layers: int, batch: int, tokens: int, width: int = MINILM_WIDTH, heads: int = MINILM_HEADS
) -> Workload:
    return Workload(
        f"{layers} MiniLM layer{'s' * (layers > 1)}, {batch}x{tokens} tokens",
        [(batch, tokens, width)],
        functools.partial(bert.in_andon, layers, heads),
        lambda *tensors, out: bert.in_pytorch(layers, heads, *tensors),
        [functools.partial(_onnx_encoder, layers, heads, fused) for fused in (False, True)],
        weights=bert.weight_shapes(layers, width),
    )
