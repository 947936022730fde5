"""The ordinary graphs: what a user might write on the first day, over types and layouts.

A graph is a function of a library (see ordinary_peers.py) and of its inputs. Each method of
`Catalogue` gives one group. A graph is never removed for being slow.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Literal

Shape = tuple[int, ...]
Layout = Literal["", "column-major", "channels last"]


@dataclasses.dataclass(frozen=True)
class Input:
    """Floats are normal, and integers uniform, unless `values` says otherwise."""

    dtype: str
    shape: Shape
    layout: Layout = ""
    values: Literal["any", "positive", "distinct"] = "any"  # Distinct along the last axis.
    below: int = 100  # Of integers.

    def __str__(self) -> str:
        return f"{self.layout} {self.dtype}{list(self.shape)}".strip()

    def of(self, dtype: str) -> "Input":
        return dataclasses.replace(self, dtype=dtype)

    def laid_out(self, layout: Layout) -> "Input":
        return dataclasses.replace(self, layout=layout)


class Case:
    def __init__(self, title: str, function: Callable[..., Any], *inputs: Input) -> None:
        self.function = function
        self.inputs = inputs
        self.name = f"{title}, {' and '.join(dict.fromkeys(map(str, inputs)))}"


def f32(*shape: int) -> Input:
    return Input("f32", shape)


def indices(below: int, *shape: int) -> Input:
    return Input("i64", shape, below=below)


Cases = Iterator[Case]


class Catalogue:
    """`batch` multiplies the first axis of most inputs, since a GPU needs more work to be timed."""

    def __init__(self, batch: int) -> None:
        self.batch = batch
        self.matrix = f32(1024 * batch, 1024)
        self.columns = self.matrix.laid_out("column-major")
        self.positive = dataclasses.replace(self.matrix, values="positive")
        self.vector = f32(1_000_000 * batch)
        self.points = f32(200_000 * batch, 3)
        self.tokens = f32(8 * batch, 128, 768)
        self.images = f32(4 * batch, 64, 56, 56)
        self.pixels = self.images.laid_out("channels last")
        self.photos = Input("u8", (4 * batch, 224, 224, 3), below=256)
        self.logits = f32(1, 50257)

    def groups(self) -> dict[str, Cases]:
        return {
            "Elementwise": self.elementwise(),
            "Broadcasts": self.broadcasts(),
            "Casts": self.casts(),
            "Reductions": self.reductions(),
            "Norms and softmax": self.norms(),
            "Scans": self.scans(),
            "Sorts": self.sorts(),
            "Gathers": self.gathers(),
            "Scatters": self.scatters(),
            "Concats and pads": self.concats(),
            "Slices and transposes": self.views(),
            "Products": self.products(),
            "Pools": self.pools(),
        }

    def elementwise(self) -> Cases:
        x, mask = self.matrix, self.matrix.of("bool")
        for each in (x, x.of("f16"), x.of("bf16"), x.of("i64"), x.of("i8"), self.columns):
            yield Case("a + b", lambda _, a, b: a + b, each, each)
        yield Case("a + b", lambda _, a, b: a + b, x, self.columns)
        yield Case("a * b + c", lambda _, a, b, c: a * b + c, x, x, x)
        yield Case("a / b", lambda _, a, b: a / b, x, self.positive)
        yield Case("a > b", lambda _, a, b: a > b, x, x)
        yield Case("a & ~b", lambda _, a, b: a & ~b, mask, mask)
        yield Case("where", lambda xp, c, a, b: xp.where(c, a, b), mask, x, x)
        yield Case("x // 7", lambda _, x: x // 7, x.of("i32"))
        yield Case("x % 10", lambda _, x: x % 10, x.of("i64"))
        yield Case("x ** 2", lambda _, x: x**2, x)
        yield Case("x ** -2", lambda _, x: x**-2, self.positive)
        yield Case("x ** 0.5", lambda _, x: x**0.5, self.positive)
        yield Case("x ** 2.2", lambda _, x: x**2.2, self.positive)
        yield Case("2 ** x", lambda xp, x: xp.pow(2, x), x)
        yield Case("exp", lambda xp, x: xp.exp(x), x)
        yield Case("log", lambda xp, x: xp.log(x), self.positive)
        yield Case("sin", lambda xp, x: xp.sin(x), x)
        yield Case("tanh", lambda xp, x: xp.tanh(x), x)
        yield Case("sigmoid", lambda xp, x: xp.sigmoid(x), x)
        yield Case("gelu", lambda xp, x: xp.gelu(x), x)
        yield Case("silu(a) * b", lambda xp, a, b: xp.silu(a) * b, x.of("bf16"), x.of("bf16"))
        yield Case("relu", lambda xp, x: xp.relu(x), self.pixels)
        yield Case("clip", lambda xp, x: xp.clip(x, 16, 235), self.photos)

    def broadcasts(self) -> Cases:
        x, rows = self.matrix, self.matrix.shape[0]
        yield Case("x + row", lambda _, x, row: x + row, x, f32(1024))
        yield Case("x * column", lambda _, x, column: x * column, x, f32(rows, 1))
        yield Case("x - row", lambda _, x, row: x - row, self.points, f32(3))
        yield Case("column * row", lambda _, column, row: column * row, f32(rows, 1), f32(1024))
        for each in (self.images, self.pixels):
            yield Case("x * a + b", lambda _, x, a, b: x * a + b, each, *[f32(64, 1, 1)] * 2)
        yield Case("triu", lambda xp, x: xp.triu(x), f32(4 * self.batch, 512, 512))
        yield Case(
            "one-hot",
            lambda xp, labels, classes: xp.cast(labels[:, None] == classes, "f32"),
            indices(1000, rows),
            Input("i64", (1000,), values="distinct", below=1000),
        )

    def casts(self) -> Cases:
        def cast(source: str, target: str) -> Case:
            return Case(f"to {target}", lambda xp, x: xp.cast(x, target), self.matrix.of(source))

        for other in ("f16", "bf16", "i32", "i64", "bool"):
            yield cast("f32", other)
            yield cast(other, "f32")
        yield Case(
            "quantise",
            lambda xp, x: xp.cast(xp.clip(xp.round(x * 32), -128, 127), "i8"),
            self.matrix,
        )
        yield Case(
            "to planes of f32",
            lambda xp, x: xp.cast(xp.copy(xp.transpose(x, (0, 3, 1, 2))), "f32") / 255,
            self.photos,
        )

    def reductions(self) -> Cases:
        x, mask = self.matrix, self.matrix.of("bool")
        for each in (x, x.of("bf16"), x.of("i32"), mask):
            yield Case("sum", lambda xp, x: xp.sum(x), each)
        yield Case("sum(x.mT)", lambda xp, x: xp.sum(x.mT), x)
        for each in (x, x.of("f16"), self.columns, self.points):
            yield Case("sum of each row", lambda xp, x: xp.sum(x, 1), each)
        for each in (x, self.columns, self.points):
            yield Case("sum of each column", lambda xp, x: xp.sum(x, 0), each)
        for each in (self.images, self.pixels):
            yield Case("sum over C, H, W", lambda xp, x: xp.sum(x, (1, 2, 3)), each)
            yield Case("mean over N, H, W", lambda xp, x: xp.mean(x, (0, 2, 3)), each)
        yield Case("mean over the tokens", lambda xp, x: xp.mean(x, 1), self.tokens)
        yield Case("max", lambda xp, x: xp.max(x), self.photos)
        yield Case("max of each row", lambda xp, x: xp.max(x, 1), x)
        yield Case("min of each column", lambda xp, x: xp.min(x, 0), x)
        yield Case("var of each row", lambda xp, x: xp.var(x, 1), x)
        yield Case("std of each column", lambda xp, x: xp.std(x, 0), x)
        yield Case("any of each row", lambda xp, x: xp.any(x > 3, 1), x)
        yield Case("all(a == a)", lambda xp, a: xp.all(a == a), x)  # A test for NaN.
        yield Case("mean squared error", lambda xp, a, b: xp.mean((a - b) ** 2), x, x)
        for each in (self.logits, x, f32(100_000 * self.batch, 10)):
            yield Case("argmax of each row", lambda xp, x: xp.argmax(x, 1), each)
        yield Case("argmin of each column", lambda xp, x: xp.argmin(x, 0), x)
        yield Case("argmax", lambda xp, x: xp.argmax(x), self.vector)

    def norms(self) -> Cases:
        x, weight = self.matrix, f32(768)
        for each in (x, x.of("f16"), self.columns, self.logits, f32(100_000 * self.batch, 10)):
            yield Case("softmax", lambda xp, x: xp.softmax(x, -1), each)
        for each in (self.images, self.pixels):
            yield Case("softmax over C", lambda xp, x: xp.softmax(x, 1), each)
        yield Case("logsumexp", lambda xp, x: xp.logsumexp(x, 1), x)
        yield Case(
            "cross entropy",
            lambda xp, x, labels: -xp.mean(xp.take_along_axis(xp.log_softmax(x, 1), labels, 1)),
            x,
            indices(1024, x.shape[0], 1),
        )
        for dtype in ("f32", "bf16"):
            inputs = [each.of(dtype) for each in (self.tokens, weight, weight)]
            yield Case("layer norm", lambda xp, x, w, b: xp.layer_norm(x, w, b), *inputs)
        yield Case("RMS norm", lambda xp, x, w: xp.rms_norm(x, w), self.tokens, weight)
        for each in (x, self.points):
            yield Case("unit rows", lambda xp, x: x / xp.sqrt(xp.sum(x * x, 1, True)), each)
        yield Case("standardise columns", lambda xp, x: (x - xp.mean(x, 0)) / xp.std(x, 0), x)

    def scans(self) -> Cases:
        for each in (self.vector, self.vector.of("i64"), self.matrix):
            yield Case("cumsum along axis 0", lambda xp, x: xp.cumsum(x, 0), each)
        for each in (self.matrix, self.matrix.of("bool"), self.columns):
            yield Case("cumsum along axis 1", lambda xp, x: xp.cumsum(x, 1), each)

    def sorts(self) -> Cases:
        rows = f32(256 * self.batch, 1000)
        for each in (f32(1_000_000), Input("i32", (100_000,), below=1 << 30), rows):
            yield Case("sort", lambda xp, x: xp.sort(x), each)
        for each in (self.logits, rows, f32(10_000 * self.batch, 16)):
            yield Case("argsort", lambda xp, x: xp.argsort(x), each)
        yield Case("top 50", lambda xp, x: xp.top_k(x, 50), self.logits)
        yield Case("top 5", lambda xp, x: xp.top_k(x, 5), rows)
        yield Case("top 2", lambda xp, x: xp.top_k(x, 2), f32(4096 * self.batch, 8))

    def gathers(self) -> Cases:
        x, tokens = self.matrix, indices(8000, 8 * self.batch, 128)
        for dtype in ("f32", "f16"):
            table = Input(dtype, (8000, 768))
            yield Case("embedding", lambda xp, w, i: xp.take(w, i, 0), table, tokens)
        yield Case("take columns", lambda xp, x, i: xp.take(x, i, 1), x, indices(1024, 256))
        for each in (f32(100_000), f32(100_000, 3)):
            chosen = indices(100_000, 100_000 * self.batch)
            yield Case("take", lambda xp, x, i: xp.take(x, i, 0), each, chosen)
        yield Case(
            "take along rows",
            lambda xp, x, i: xp.take_along_axis(x, i, 1),
            x,
            indices(1024, x.shape[0], 256),
        )

    def scatters(self) -> Cases:
        x, rows, count = self.matrix, self.matrix.shape[0], 1_000_000
        order = Input("i64", (count,), values="distinct", below=count)
        yield Case("scatter", lambda xp, *of: xp.scatter(*of, 0), f32(count), order, f32(count))
        places = Input("i64", (rows, 64), values="distinct", below=1024)
        yield Case("scatter in rows", lambda xp, *of: xp.scatter(*of, 1), x, places, f32(rows, 64))
        yield Case(
            "sum by bin",
            lambda xp, *of: xp.add_rows(*of),
            f32(256),
            indices(256, count),
            f32(count),
        )
        edges = 10_000 * self.batch
        yield Case(
            "add rows",
            lambda xp, *of: xp.add_rows(*of),
            *(f32(2000, 128), indices(2000, edges), f32(edges, 128)),
        )
        yield Case(
            "update a slice",
            lambda xp, x, new: xp.update_slice(x, new, 1, 100),
            *(self.tokens.of("f16"), Input("f16", (8 * self.batch, 4, 768))),
        )

    def concats(self) -> Cases:
        def concat(count: int, piece: Input, axis: int) -> Case:
            title = f"concat of {count} along axis {axis}"
            return Case(title, lambda xp, *pieces: xp.concat(pieces, axis), *[piece] * count)

        piece = f32(256 * self.batch, 64)
        for count, axis in ((4, 0), (16, 0), (200, 0), (4, 1), (16, 1)):
            yield concat(count, piece, axis)
        for dtype in ("f32", "f16", "bool"):
            yield concat(2, Input(dtype, (512 * self.batch, 500)), 1)
        yield concat(2, self.pixels, 1)
        yield Case("stack of 32", lambda xp, *pieces: xp.stack(pieces, 0), *[piece] * 32)
        coordinate = f32(200_000 * self.batch)
        yield Case("stack of 3, last", lambda xp, *pieces: xp.stack(pieces, 1), *[coordinate] * 3)
        yield Case("roll", lambda xp, x: xp.concat([x[:, -5:], x[:, :-5]], 1), self.matrix)
        yield Case(
            "rotate halves",
            lambda xp, x: xp.concat([-x[..., 32:], x[..., :32]], -1),
            f32(12 * self.batch, 512, 64),
        )
        yield Case("pad with zeros", lambda xp, x: xp.pad(x, (1, 1, 1, 1)), self.images)
        yield Case("pad, reflected", lambda xp, x: xp.pad(x, (2, 2, 2, 2), "reflect"), self.images)

    def views(self) -> Cases:
        x = self.matrix
        yield Case("x[:, 100:900]", lambda xp, x: xp.copy(x[:, 100:900]), x)
        yield Case("x[::2, ::2]", lambda xp, x: xp.copy(x[::2, ::2]), x)
        yield Case("x[:, 0]", lambda xp, x: xp.copy(x[:, 0]), self.points)
        yield Case("x[1:] - x[:-1]", lambda _, x: x[1:] - x[:-1], self.vector)
        yield Case("flip", lambda xp, x: xp.flip(x, 1), x)
        yield Case("flip", lambda xp, x: xp.flip(x, 2), self.photos)
        for each in (x, x.of("f16"), x.of("u8"), self.points):
            yield Case("transpose", lambda xp, x: xp.copy(x.mT), each)
        yield Case("to planes", lambda xp, x: xp.copy(x), self.pixels)
        yield Case(
            "split heads",
            lambda xp, x: xp.copy(xp.transpose(x.reshape(-1, 128, 12, 64), (0, 2, 1, 3))),
            self.tokens,
        )

    def products(self) -> Cases:
        def product(a: Input, b: Input) -> Case:
            return Case("a @ b", lambda _, a, b: a @ b, a, b)

        n = self.batch
        yield product(f32(128, 128), f32(128, 128))
        yield product(f32(256, 256).laid_out("column-major"), f32(256, 256))
        yield product(self.matrix, f32(1024))
        yield product(self.vector, self.vector)
        yield product(self.points, f32(3, 3))
        yield product(f32(10_000 * n, 4, 4), f32(10_000 * n, 4, 4))
        yield product(f32(64 * n, 32, 32), f32(64 * n, 32, 32))
        yield product(Input("bf16", (12 * n, 128, 64)), Input("bf16", (12 * n, 64, 128)))
        yield Case("x.mT @ x", lambda _, x: x.mT @ x, f32(10_000 * n, 32))
        yield Case(
            "relu(x @ w + b)",
            lambda xp, x, w, b: xp.relu(x @ w + b),
            *(f32(64 * n, 784), f32(784, 128), f32(128)),
        )
        yield Case(
            "distances",
            lambda xp, a, b: xp.sqrt(xp.sum((a[:, None] - b) ** 2, 2)),
            *(f32(512 * n, 3), f32(512, 3)),
        )

    def pools(self) -> Cases:
        for each in (self.images, self.pixels):
            yield Case("max pool of 2", lambda xp, x: xp.max_pool(x, 2), each)
            yield Case("mean over H, W", lambda xp, x: xp.mean(x, (2, 3)), each)
        yield Case(
            "max pool of 3", lambda xp, x: xp.max_pool(x, 3, stride=2, padding=1), self.images
        )
        yield Case("average pool of 2", lambda xp, x: xp.avg_pool(x, 2), self.images)
        small = f32(self.batch, 64, 56, 56)
        yield Case("resize, nearest", lambda xp, x: xp.resize(x, (112, 112), "nearest"), small)
        yield Case("resize, linear", lambda xp, x: xp.resize(x, (112, 112), "linear"), small)
