"""What the GPU benchmark runs: each workload as an Andon graph and as PyTorch code."""

import dataclasses
import functools
import math
import random
from collections.abc import Callable, Iterator
from typing import Any, Literal

import bert
import torch
import torch.nn.functional as F

import andon

Shape = tuple[int, ...]
Function = Callable[..., Any]

PRODUCTS = "Products"
ATTENTION = "Attention"
MEMORY = "Bound by memory"
MIB_256 = 2**26  # Elements of f32.
TYPE_NAMES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


@dataclasses.dataclass(frozen=True)
class Workload:
    """`graph` takes Andon's values and `peer` PyTorch's tensors: the inputs, then the weights."""

    group: str
    name: str
    dtype: Any
    inputs: list[Shape]
    graph: Function
    peer: Function
    weights: list[Shape] = dataclasses.field(default_factory=list)
    flops: float = 0  # Without any, the figure is the bytes of the inputs and the output.
    passes: float = 1  # The least traffic, over those bytes. It lowers the ceiling.
    goal: float | None = None
    goal_beside: str = ""  # The goal is a multiple of this other row's figure.
    clock: Literal["device", "wall"] = "device"
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    names: dict[int, str] = dataclasses.field(default_factory=dict)  # For sizes of the inputs.
    # In place of PyTorch, the row is timed beside this, by its label.
    rival: tuple[str, "Workload"] | None = None


class Catalogue:
    """With `tiny`, sizes shrink until any device runs them at once; figures then mean nothing."""

    def __init__(self, seed: int, tiny: bool) -> None:
        self.seed = seed
        self.tiny = tiny

    def size(self, size: int) -> int:
        return 64 + size % 16 if self.tiny and size > 64 else size

    def matmul(self, dtype: Any, m: int, n: int, k: int, b_by_rows: bool = False) -> Workload:
        name = f"{TYPE_NAMES[dtype]} matmul {m}x{n}x{k}" + (", B as [n, k]" if b_by_rows else "")
        m, n, k = map(self.size, (m, n, k))

        def product(a: Any, b: Any) -> Any:
            return a @ (b.mT if b_by_rows else b)

        shapes: list[Shape] = [(m, k), (n, k) if b_by_rows else (k, n)]
        return Workload(PRODUCTS, name, dtype, shapes, product, product, flops=2 * m * n * k)

    def linear_gelu(self, m: int, n: int, k: int) -> Workload:
        plain = self.matmul(torch.float16, m, n, k, b_by_rows=True)
        return dataclasses.replace(
            plain,
            name=f"f16 {m}x{n}x{k} with bias and GELU",
            inputs=plain.inputs[:1],
            weights=[plain.inputs[1], (self.size(n),)],
            graph=lambda x, w, b: andon.gelu(x @ w.mT + b),
            peer=lambda x, w, b: F.gelu(F.linear(x, w, b)),
        )

    def rows(self, op: str, rows: int, length: int) -> Workload:
        name = f"{op.replace('_', ' ')}, {rows:,} x {length:,}"
        shape = (self.size(rows), self.size(length))
        if op == "layer_norm":
            return Workload(
                MEMORY,
                name,
                torch.float32,
                [shape],
                andon.layer_norm,
                lambda x, w, b: F.layer_norm(x, w.shape, w, b),
                weights=[shape[1:], shape[1:]],
            )
        peer = getattr(torch, op)
        return Workload(
            MEMORY, name, torch.float32, [shape], getattr(andon, op), lambda x: peer(x, -1)
        )

    def reduction(self, op: str, axis: int | None, rows: int, columns: int) -> Workload:
        along = {None: "all axes", 0: "the outer axis", 1: "the inner axis"}[axis]
        ours, theirs = getattr(andon, op), {"sum": torch.sum, "max": torch.amax}[op]
        return Workload(
            MEMORY,
            f"{op} along {along}, {rows:,} x {columns:,}",
            torch.float32,
            [(self.size(rows), self.size(columns))],
            lambda x: ours(x, axis=axis),
            lambda x: theirs(x, dim=(0, 1) if axis is None else axis),
        )

    def transpose(self, rows: int, columns: int) -> Workload:
        return Workload(
            MEMORY,
            f"transpose {rows:,} x {columns:,}",
            torch.float32,
            [(self.size(rows), self.size(columns))],
            andon.transpose,
            lambda x: x.mT.contiguous(),
        )

    def attention(
        self, heads: int, queries: int, keys: int, depth: int, causal: bool = False
    ) -> Workload:
        """Andon gets it in primitives, and PyTorch its fused kernel. Hidden scores are no work."""
        lengths = f"{keys:,}" if queries == keys else f"{queries:,} over {keys:,}"
        name = f"f16 {'causal ' * causal}attention, {heads} heads x {lengths}, depth {depth}"
        heads, queries, keys = (2 if self.tiny else heads), self.size(queries), self.size(keys)

        def primitives(q: andon.Value, k: andon.Value, v: andon.Value) -> andon.Value:
            scores = q @ k.mT * depth**-0.5
            if causal:
                place = q.graph.arange(keys)
                scores = andon.where(place[None, :] <= place[:, None], scores, -math.inf)
            return andon.softmax(scores) @ v

        return Workload(
            ATTENTION,
            name,
            torch.float16,
            [(1, heads, length, depth) for length in (queries, keys, keys)],
            primitives,
            lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=causal),
            flops=(2 if causal else 4) * heads * queries * keys * depth,
        )

    def encoder(self, layers: int, batch: int, tokens: int) -> Workload:
        name = f"f16 BERT-base encoder, {layers} layer{'s' * (layers > 1)}, {batch} x {tokens}"
        depth = 64
        layers, heads = (1, 2) if self.tiny else (layers, 12)
        width, tokens = heads * depth, self.size(tokens)
        return Workload(
            "Wall time",
            name,
            torch.float16,
            [(batch, tokens, width)],
            functools.partial(bert.in_andon, layers, heads),
            functools.partial(bert.in_pytorch, layers, heads),
            bert.weight_shapes(layers, width),
        )

    def all(self) -> list[Workload]:
        return [
            *self._wall_times(),
            *self._products(),
            *self._attention(),
            *self._memory(),
            *sorted(self._rivals(), key=lambda work: work.group, reverse=True),
            *self._random_shapes(),
        ]

    def _products(self) -> Iterator[Workload]:
        for dtype in (torch.float16, torch.bfloat16):
            for b_by_rows in (False, True):
                square = self.matmul(dtype, 4096, 4096, 4096, b_by_rows)
                odd = self.matmul(dtype, 4095, 4097, 4099, b_by_rows)
                yield dataclasses.replace(
                    square, goal=360 if dtype == torch.float16 and not b_by_rows else 260
                )
                yield dataclasses.replace(odd, goal=0.7, goal_beside=square.name)
        yield dataclasses.replace(self.linear_gelu(4096, 3072, 768), goal=280)
        # The products of a prompt of 512. The goals are 1.15x llama.cpp's kernels on an H100.
        for n, k, goal in ((2048, 2048, 155), (8192, 2048, 288), (2048, 8192, 231)):
            yield dataclasses.replace(self.matmul(torch.float16, 512, n, k, True), goal=goal)
        yield dataclasses.replace(self.matmul(torch.float32, 4096, 4096, 4096), goal=38)

    def _attention(self) -> Iterator[Workload]:
        for depth, goal in ((64, 310), (128, 330)):
            full = self.attention(32, 4096, 4096, depth)
            causal = self.attention(32, 4096, 4096, depth, causal=True)
            yield dataclasses.replace(full, goal=goal)
            yield dataclasses.replace(causal, goal=1.6 / 2, goal_beside=full.name)
            yield dataclasses.replace(
                full, name=f"{full.name}, KHR only", goal=100, options={"target": "vulkan-coopmat"}
            )
        scaled = self.attention(24, 3072, 3072, 128)
        yield dataclasses.replace(
            scaled,
            name=f"{scaled.name}, scaled by alpha",
            graph=lambda q, k, v: andon.softmax(andon.matmul(q, k.mT, alpha=128**-0.5)) @ v,
            goal=0.9 * 330,
        )

    def _memory(self) -> Iterator[Workload]:
        for op in ("softmax", "log_softmax", "layer_norm"):
            for length in (32, 128, 1000, 4096, 32000):
                yield dataclasses.replace(self.rows(op, MIB_256 // length, length), goal=2.5)
        yield dataclasses.replace(self.rows("softmax", 1, MIB_256), goal=1.6, passes=1.5)
        for op in ("sum", "max"):
            for axis in (1, 0, None):
                yield dataclasses.replace(self.reduction(op, axis, 8192, 8192), goal=2.4)
        yield dataclasses.replace(self.transpose(8192, 8192), goal=2.5)
        yield dataclasses.replace(self.transpose(8191, 8193), goal=2.4)
        for rows in (1, 8):
            for b_by_rows in (False, True):
                skinny = self.matmul(torch.float16, rows, 8192, 8192, b_by_rows)
                yield dataclasses.replace(skinny, group=MEMORY, flops=0, goal=2.2)
        yield dataclasses.replace(self.attention(32, 1, 8192, 128), group=MEMORY, flops=0, goal=1.5)

    def _wall_times(self) -> Iterator[Workload]:
        yield dataclasses.replace(self.encoder(12, 1, 128), clock="wall")
        tiny = self.rows("softmax", 4, 64)
        yield dataclasses.replace(
            tiny, group="Wall time", name=f"one kernel: {tiny.name}", clock="wall", goal=45
        )

    def _rivals(self) -> Iterator[Workload]:
        """Each goal is a multiple of the rival's time."""
        for work, size in (
            (self.matmul(torch.float16, 4096, 3072, 2048), 4096),
            (self.rows("softmax", 16384, 4096), 4096),
            (self.attention(32, 4096, 4096, 64), 4096),
            (self.encoder(1, 8, 512), 512),
        ):
            unguarded = dataclasses.replace(work, options={"guard": "off"})
            yield dataclasses.replace(
                work, group="Guards on, device time", rival=("guards off", unguarded), goal=1.03
            )
            yield dataclasses.replace(
                work,
                group="A named size, device time",
                names={self.size(size): "n"},
                rival=("constant sizes", work),
                goal=1.15,
            )

    def _random_shapes(self) -> Iterator[Workload]:
        draw = random.Random(self.seed)

        def between(low: int, high: int) -> int:
            return round(math.exp(draw.uniform(math.log(low), math.log(high))))

        def side() -> int:
            return between(1000, 6000)

        def matrix() -> tuple[int, int]:
            length = between(50, 50_000)
            return draw.randint(MIB_256 // 2, MIB_256) // length, length

        drawn = [
            *(
                self.matmul(dtype, side(), side(), side(), draw.random() < 0.5)
                for dtype in (torch.float16, torch.float16, torch.bfloat16, torch.float32)
            ),
            self.attention(
                draw.randint(8, 32),
                between(1000, 5000),
                between(1000, 5000),
                16 * draw.randint(3, 8),
            ),
        ]
        for work in drawn:
            yield dataclasses.replace(work, group=f"Random shapes from seed {self.seed}: products")
        for work in (
            self.rows("softmax", *matrix()),
            self.rows("log_softmax", *matrix()),
            self.rows("layer_norm", *matrix()),
            self.reduction("sum", 0, *matrix()),
            self.reduction("max", 1, *matrix()),
            self.transpose(*matrix()),
        ):
            yield dataclasses.replace(work, group=f"Random shapes from seed {self.seed}: memory")
