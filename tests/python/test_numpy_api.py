"""The methods, functions and indexing that NumPy's users expect, against NumPy."""

import inspect
import random

import numpy as np
import pytest

import andon

RNG = np.random.default_rng(0)
X = RNG.standard_normal((2, 3, 4), np.float32)


def assert_like_numpy(expression, *arrays, device="reference", **options):
    """`expression` takes a namespace, NumPy's or Andon's, and then the arrays."""
    expected = expression(np, *arrays)
    result = andon.jit(lambda values: expression(andon, *values), device=device, **options)(arrays)
    several = isinstance(expected, list)
    for got, wanted in zip(
        *((result, expected) if several else ([result], [expected])), strict=True
    ):
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5, strict=True)


EXPRESSIONS = {
    "sums": lambda _, x: [x.sum(), x.sum(1), x.mean((0, 2), keepdims=True), x.cumsum(1)],
    "extremes": lambda _, x: [x.max(axis=-1), x.min(), x.argmax(1), x.argmin(), x.argsort()],
    "flat sorts": lambda n, x: [x.argsort(None), n.sort(x, None)],
    "truth": lambda _, x: [(x > 0).any(0), (x > -1).all(-1), (x > 0).argmin(-1)],
    "spread": lambda n, x: [x.var(), x.var(1, ddof=1), n.std(x, (0, 2), keepdims=True), x.std(0)],
    "rounding": lambda n, x: [(x * 3).round(), x.clip(-0.5, 1), +x, n.square(x)],
    "transposes": lambda n, x: [
        x.T,
        x[0].T,
        x.transpose(),
        x.transpose(1, 0, 2),
        x.transpose((0, 2, 1)),
    ],
    "axes": lambda n, x: [x.swapaxes(0, -1), n.moveaxis(x, 0, -1), n.moveaxis(x, (2, 0), (0, 1))],
    "ones": lambda n, x: [n.expand_dims(x, (0, -1)), x[:1, :, :1].squeeze(), n.squeeze(x[:1], 0)],
    "flat": lambda _, x: [x.flatten() * x.size, x.ravel()[: len(x)], x[0, 0, 0].T],
    "filled": lambda n, x: [n.zeros_like(x), n.ones_like(x, np.int32), n.full_like(x, 2.5)],
    "joined": lambda n, x: [
        n.stack([x, -x], -1),
        n.stack([x.sum(), x.max()]),
        n.concatenate([x, x], 1),
        n.concatenate([x, x[0]], None),
    ],
    "sections": lambda n, x: n.split(x, 2, -1) + n.split(x, np.int64(1)),
    "bounds": lambda n, x: n.split(x, [1, 3, 9], 2) + n.split(x, [2, -2], 1) + n.split(x, []),
    "triangles": lambda n, x: [n.tril(x), n.triu(x, 1), n.tril(x > 0, -1), n.triu(x, k=-9)],
    "arrays": lambda _, x: [x[[1, 0], [2, -1]], x[:, np.array([[0], [2]]), [1, 3]], x[[]]],
    "values": lambda _, x: x[x[:, 0, 0].argsort(), :, x[0, :2].argmin(-1)],
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_methods_and_functions(name, device):
    assert_like_numpy(EXPRESSIONS[name], X, device=device)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
def test_argmin_finds_the_lowest_integer(dtype):
    limits = np.iinfo(dtype)
    x = np.array([3, limits.max, limits.min, limits.min], dtype)
    assert_like_numpy(lambda n, x: n.argmin(x), x, device="cpu")


def test_the_spread_of_halves_keeps_its_range():
    x = np.array([1000, -1000, 3000], np.float16)
    result = andon.jit(lambda x: x.std(), device="cpu")(x)
    assert result == np.float16(x.astype(np.float32).std())


def test_random_keys_index_as_in_numpy():
    x = RNG.standard_normal((3, 4, 3, 5), np.float32)
    choices = [1, -1, None, slice(None), slice(None, None, -2), [2, -3], np.array([[0], [1], [2]])]
    draw = random.Random(0)
    for _ in range(300):
        key = draw.choices(choices, k=draw.randint(1, 4))
        if draw.random() < 0.4:
            key.insert(draw.randint(0, len(key)), ...)
        assert_like_numpy(lambda _, x, key=tuple(key): x[key], x)


def test_random_equations_sum_as_in_numpy():
    sizes = {"i": 2, "j": 3, "k": 4, "L": 2}
    draw = random.Random(0)
    for _ in range(300):
        terms, arrays = [], []
        for _ in range(draw.randint(1, 3)):
            labels = draw.choices(list(sizes), k=draw.randint(0, 4))
            own = {label: 1 if draw.random() < 0.1 else size for label, size in sizes.items()}
            shape = [own[label] for label in labels]
            if draw.random() < 0.3:
                at = draw.randint(0, len(labels))
                labels.insert(at, "...")
                shape[at:at] = draw.choice([[], [3], [2, 1], [2, 3]])
            terms.append("".join(labels))
            arrays.append(RNG.integers(-3, 4, shape).astype(np.float32))
        equation = ", ".join(terms)
        if draw.random() < 0.7:
            letters = sorted(set(equation) & set(sizes))
            kept = [*draw.sample(letters, draw.randint(0, len(letters))), "..."]
            equation += " -> " + "".join(draw.sample(kept, len(kept)))
        assert_like_numpy(lambda n, *xs, equation=equation: n.einsum(equation, *xs), *arrays)


def test_named_sizes_pass_through(device):
    def expression(n, x):
        square = n.einsum("id,jd->ij", x, x)
        return [n.tril(square), n.einsum("ii", square), n.stack(n.split(x, 2)).var(1, ddof=1)]

    for rows in 4, 6:
        x = RNG.standard_normal((rows, 3), np.float32)
        assert_like_numpy(expression, x, device=device, shapes={"values": ("rows", 3)})


def test_the_text_format_has_the_new_ops():
    text = """input x: f32[3, 3]
    input k: i64[]
    y = einsum(tril(x, k=k), triu(x, k=1), equation="ij,jk->ik")
    output y"""
    x = X[0, :, :3]
    y = andon.compile(andon.Graph.parse(text), device="reference")(x=x, k=np.array(-1))["y"]
    np.testing.assert_allclose(y, np.tril(x, -1) @ np.triu(x, 1), atol=1e-6)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        (lambda x: andon.einsum("ij,jk", x), "terms for 2 operands"),
        (lambda x: andon.einsum("ij", x), "doesn't fit"),
        (lambda x: andon.einsum("i1k", x), "only letters"),
        (lambda x: andon.einsum("ijk->z", x), "no operand has .* 'z'"),
        (lambda x: andon.einsum("ijk->ii", x), "'i' twice"),
        (lambda x: andon.einsum("iik", x), "'i' differ in size"),
        (lambda x: andon.einsum("ijk,kji", x, x), "gives 'k' the size"),
        (lambda x: andon.stack([x, x[0]]), "stack: shapes differ"),
        (lambda x: andon.stack([x], 4), "axis 4 is out of range"),
        (lambda x: andon.split(x, 2, 1), "no 2 equal sections"),
        (lambda x: andon.split(x, 0), "at least 1"),
        (lambda x: andon.tril(x[0, 0]), "takes matrices"),
        (lambda x: andon.take_nd(x, x.argmax(), x.argmax(), axes=[1, 0]), "increasing order"),
        (lambda x: x.astype(np.int32).var(), "takes floats"),
        (lambda x: x.squeeze(1), "is not 1"),
        (lambda x: x.swapaxes(0, 3), "out of range"),
        (lambda x: x[x > 0], "mask"),
        (lambda x: x[[0, 1], [0, 1, 2]], "don't broadcast"),
        (lambda x: x[[0], [3]], "3"),
    ],
)
def test_a_mistake_is_named(expression, words):
    with pytest.raises(andon.Error, match=words):
        andon.jit(expression, device="reference")(X)


def test_all_lists_every_public_name():
    public = {
        name
        for name, thing in vars(andon).items()
        if not name.startswith("_") and not inspect.ismodule(thing)
    }
    assert sorted(andon.__all__) == sorted(public - {"TYPE_CHECKING", "Any"})
