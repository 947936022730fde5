"""The seeded shapes of the tuning benchmark: 40 graphs that cover every skeleton."""

import dataclasses
import math
import random
from collections.abc import Callable, Iterator
from typing import Any

import andon

Shape = tuple[int, ...]
# How many times longer than on the CPU a long axis is.
SCALES = {"tiny": 1 / 16, "cpu": 1.0, "gpu": 4.0}


@dataclasses.dataclass
class Case:
    family: str
    name: str
    dtype: andon.DType
    graph: Callable[..., andon.Value]  # Of the inputs, and then the weights.
    inputs: list[Shape]
    weights: list[Shape] = dataclasses.field(default_factory=list)
    indices: tuple[Shape, int] | None = None  # One more input: its shape, and the axis's length.
    quantization: str = ""  # Of the first weight.


def _text(*sizes: int) -> str:
    return "x".join(map(str, sizes))


def _linear(x: Any, w: Any) -> Any:
    return andon.matmul(x, andon.transpose(w))


class Shapes:
    def __init__(self, size: str, seed: int) -> None:
        self.scale = SCALES[size]
        self.random = random.Random(seed)
        # The type in which models run their products there.
        self.dense = andon.f16 if size == "gpu" else andon.f32

    def between(self, low: int, high: int, multiple: int = 1) -> int:
        """Each doubling is as likely as any other."""
        size = math.exp(self.random.uniform(math.log(low), math.log(high)))
        return max(1, round(size / multiple)) * multiple

    def long(self, low: int, high: int, multiple: int = 1) -> int:
        """The same, for an axis that grows with the device."""
        low, high = (max(2, round(end * self.scale)) for end in (low, high))
        return self.between(low, high, multiple)

    def all(self) -> list[Case]:
        families = (self.products, self.attention, self.rows, self.maps, self.others)
        return [case for family in families for case in family()]

    def product(self, family: str, m: int, n: int, k: int, epilogue: str, dtype: Any) -> Case:
        graphs: dict[str, tuple[Callable[..., Any], list[Shape], list[Shape]]] = {
            "": (andon.matmul, [(m, k), (k, n)], []),
            "weights": (_linear, [(m, k)], [(n, k)]),
            "bias, GELU": (lambda x, w, b: andon.gelu(_linear(x, w) + b), [(m, k)], [(n, k), (n,)]),
            "residual": (lambda x, r, w: _linear(x, w) + r, [(m, k), (m, n)], [(n, k)]),
            "norm": (lambda x, w: _linear(andon.rms_norm(x), w), [(m, k)], [(n, k)]),
        }
        name = f"{_text(m, n, k)} {epilogue}".strip()
        return Case(family, name, dtype, *graphs[epilogue])

    def products(self) -> Iterator[Case]:
        for epilogue, dtype in (("", andon.f32), ("bias, GELU", self.dense), ("", self.dense)):
            m, n, k = (self.long(16, 96) for _ in range(3))
            yield self.product("small products", m, n, k, epilogue, dtype)
        for i, epilogue in enumerate((["", "weights", "bias, GELU", "residual"] * 2)[:7]):
            # Models have round widths, and any number of rows.
            m = self.long(64, 768, 1 if i % 2 else 32)
            n, k = (self.long(192, 1024, 64 if i < 6 else 1) for _ in range(2))
            dtype = andon.f32 if i == 4 else self.dense
            yield self.product("mid-size products", m, n, k, epilogue, dtype)
        for m, epilogue, quantization in (
            (1, "norm", ""),
            (1, "weights", "q4_0"),
            (self.between(2, 8), "weights", ""),
            (self.between(9, 32), "residual", ""),
        ):
            n, k = (self.long(512, 2048, 64) for _ in range(2))
            case = self.product("skinny products", m, n, k, epilogue, self.dense)
            name = f"{case.name} {quantization}".strip()
            yield dataclasses.replace(case, name=name, quantization=quantization)
        for _ in range(2):
            batch = self.long(8, 48)
            m, n, k = (self.between(24, 64 if self.scale < 1 else 256, 8) for _ in range(3))
            inputs: list[Shape] = [(batch, m, k), (batch, k, n)]
            yield Case("batched products", _text(batch, m, n, k), self.dense, andon.matmul, inputs)

    def attention(self) -> Iterator[Case]:
        for depth, causal in ((64, False), (128, True), (64, True)):
            shape = (self.between(4, 16), self.long(128, 640, 1 if depth == 64 else 16), depth)
            yield Case(
                "attention",
                _text(*shape) + (" causal" if causal else ""),
                self.dense,
                lambda q, k, v, causal=causal: andon.attention(q, k, v, causal=causal),
                [shape] * 3,
            )
        for depth, groups in ((64, 8), (128, 4)):
            keys = (groups, self.long(512, 4096), depth)
            name = f"one query in 32 heads, keys {_text(*keys)}"
            yield Case("attention", name, self.dense, andon.attention, [(32, 1, depth), keys, keys])

    def rows(self) -> Iterator[Case]:
        def normalised(x: Any, residual: Any, gain: Any, bias: Any) -> Any:
            return andon.layer_norm(x + residual, gain, bias)

        def single(family: str, name: str, graph: Any, shape: Shape) -> Case:
            return Case(family, f"{name} {_text(*shape)}", andon.f32, graph, [shape])

        def matrix() -> Shape:
            return self.long(256, 2048), self.long(256, 2048)

        short = self.long(4096, 32768), self.between(8, 100)
        few = self.between(2, 16), self.long(16384, 65536)
        yield single("row programs", "softmax", andon.softmax, matrix())
        yield single("row programs", "softmax", andon.softmax, short)
        yield single("row programs", "log_softmax", andon.log_softmax, few)
        for dtype in (self.dense, andon.f32):
            shape = self.long(128, 2048), self.between(256, 4096, 128)
            name = f"residual and layer_norm {_text(*shape)}"
            yield Case("row programs", name, dtype, normalised, [shape] * 2, [shape[1:]] * 2)
        yield single("reductions", "sum of rows", lambda x: andon.sum(x, 1), matrix())
        yield single("reductions", "sum of columns", lambda x: andon.sum(x, 0), matrix())
        yield single("reductions", "max of all", andon.max, matrix())
        yield single("reductions", "cumsum", lambda x: andon.cumsum(x, 1), matrix())

    def maps(self) -> Iterator[Case]:
        def case(name: str, dtype: Any, graph: Any, *inputs: Shape) -> Case:
            family = "transposes and maps"
            return Case(family, f"{name} {_text(*inputs[0])}", dtype, graph, list(inputs))

        def matrix(multiple: int = 1) -> Shape:
            return self.long(256, 2048, multiple), self.long(256, 2048, multiple)

        yield case("transpose", andon.f32, andon.transpose, matrix())
        yield case("transpose", andon.f16, andon.transpose, matrix(64))
        image = (self.long(4, 16), self.between(16, 128, 8), *[self.between(14, 56)] * 2)
        yield case("channels last", andon.f32, lambda x: andon.transpose(x, [0, 2, 3, 1]), image)
        gated, biased = matrix(64), matrix()
        yield case("SwiGLU", self.dense, lambda a, b: andon.silu(a) * b, gated, gated)
        yield case("bias and ReLU", andon.f32, lambda x, b: andon.relu(x + b), biased, biased[1:])

    def others(self) -> Iterator[Case]:
        for taps, stride, depthwise in ((3, 1, False), (3, 2, False), (3, 1, True)):
            channels = self.between(32, 128, 16) if self.scale >= 1 else 8
            side = self.between(20, 56) if self.scale >= 1 else 10
            groups = channels if depthwise else 1
            image = (max(1, round(self.scale**2)), channels, side, side)

            def layer(x: Any, w: Any, b: Any, stride: int = stride, groups: int = groups) -> Any:
                return andon.relu(andon.conv(x, w, b, stride=stride, padding=1, groups=groups))

            filters = channels * stride
            weights = [(filters, channels // groups, taps, taps), (filters,)]
            name = f"{_text(*image)}, " + ("depthwise" if depthwise else f"stride {stride}")
            yield Case("convolutions", name, self.dense, layer, [image], weights)
        keys = self.long(8, 64), self.long(1024, 8192)
        yield Case(
            "sorts and scatters", f"argsort {_text(*keys)}", andon.f32, andon.argsort, [keys]
        )
        targets, sources = (self.between(2, 32), self.long(256, 4096)), self.long(4096, 16384)
        values = (targets[0], sources)
        yield Case(
            "sorts and scatters",
            f"scatter_add {_text(*values)} into {targets[1]}",
            andon.f32,
            lambda x, values, indices: andon.scatter_add(x, indices, values, 1),
            [targets, values],
            indices=(values, targets[1]),
        )
