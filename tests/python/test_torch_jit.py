"""A `jit` function inside torch.compile."""

import collections

import numpy as np
import pytest
import torch

import andon
from andon.torch.jit import _run_in_pytorch, equivalents, mirror

OFFSETS = np.arange(4, dtype=np.float32)


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch._dynamo.reset()


@andon.jit(device="cpu")
def layer(params, x, scale=0.5):
    y = andon.gelu(x @ params["w"] * scale + OFFSETS).named("hidden")
    return {"y": y, "parts": [andon.softmax(y).T, y.argmax(-1)]}


@pytest.mark.parametrize("backend", ["andon", "aot_eager", "eager"])
def test_it_joins_the_graph_and_has_gradients(backend):
    def loss(w, x, scale):
        result = layer({"w": w}, x.sin(), scale=scale)
        return result["y"].sum() + result["parts"][0][0].sum()

    compiled = torch.compile(loss, backend=backend, fullgraph=True)
    w = torch.randn(3, 4, requires_grad=True)
    for rows, scale in (2, 0.5), (5, 0.25), (6, 2.0):
        x = torch.randn(rows, 3)
        y = torch.nn.functional.gelu(x.sin() @ w * scale + torch.from_numpy(OFFSETS))
        expected = y.sum() + y.softmax(-1)[:, 0].sum()
        result = compiled(w, x, scale)
        torch.testing.assert_close(result, expected)
        torch.testing.assert_close(torch.autograd.grad(result, w), torch.autograd.grad(expected, w))


def test_each_call_keeps_the_form_of_its_own_result():
    pair = collections.namedtuple("pair", "low high")
    bounds = andon.jit(lambda x: pair(x.min(), x.max()))
    named = andon.jit(lambda x: {"twice": x * 2})
    negated = andon.jit(lambda x: -x)
    model = torch.compile(
        lambda x: (bounds(x), named(x), negated(x)), backend="eager", fullgraph=True
    )
    x = torch.arange(3.0)
    results = model(x)
    torch.testing.assert_close(results, (pair(x[0], x[2]), {"twice": x * 2}, -x))
    assert results[0].high == 2


def test_its_ops_fuse_with_those_around_it():
    scaled = andon.jit(lambda x: andon.exp(x) * 2)
    explanation = andon.torch.explain(lambda x: scaled(x + 1).sum(-1), torch.randn(4, 8))
    assert [plan.skeletons for plan in explanation.plans] == [["reduce"]]


def test_a_guard_names_the_line_that_calls_it():
    logarithm = andon.jit(lambda x: andon.log(x))

    def model(x):
        return logarithm(x - 2)

    with pytest.raises(andon.GuardError) as caught:
        torch.compile(model, backend="andon")(torch.ones(3))
    assert caught.value.text == "return logarithm(x - 2)"


def test_arrays_break_the_graph_and_still_work():
    double = andon.jit(lambda x: x * 2, device="reference")
    result = torch.compile(lambda x: double(x), backend="eager")(OFFSETS)
    np.testing.assert_array_equal(result, OFFSETS * 2, strict=True)


@pytest.mark.filterwarnings("ignore:Error detected in")
def test_an_op_that_pytorch_lacks_runs_in_andon_and_refuses_a_gradient():
    noisy = andon.jit(lambda x, seed: x * andon.random_uniform(seed, x.shape), device="cpu")
    x, seed = torch.ones(5, requires_grad=True), torch.tensor(7)
    torch.compile(noisy, backend="aot_eager", fullgraph=True)(x, seed).sum().backward()
    assert torch.equal(x.grad, noisy(x.detach(), seed))

    put = andon.jit(lambda x, at: andon.scatter(x, at, 0, 0))
    with pytest.raises(RuntimeError, match="no autograd formula"):
        torch.compile(put, backend="aot_eager")(x, seed[None] - 6).sum().backward()


def every_equivalent(x, i):
    """`x` is f32[2, 4, 4], and `i` holds indices from -4 to 3 in the same shape."""
    a, g = andon, x.graph
    p, b, row, at = abs(x) + 0.5, x > 0, x[0, 0], i[0, 0]
    w = p[..., :3]
    unary = "neg abs floor ceil trunc round exp tanh erf sigmoid sin cos relu silu softplus gelu"
    unary += " isnan isinf guard softmax log_softmax cumsum sort argmax argmin transpose tril"
    binary = "add sub mul div pow mod floor_div maximum minimum eq ne lt le gt ge exp_sub normalize"
    results = [getattr(a, name)(x) for name in unary.split()]
    for name in binary.split():
        results += [getattr(a, name)(*pair) for pair in ((p, x), (p, 1.5), (2, p))]
    for reduce in a.sum, a.max, a.min, a.mean, a.var, a.logsumexp, a.any, a.all:
        results += [reduce(x), reduce(x, (0, -1), keepdims=True), reduce(x, ()), reduce(row[0])]
    return [
        *results,
        *(a.log(p), a.sqrt(p), a.rsqrt(p), a.gelu(x, True), x.clip(-1, row), x.var(1, ddof=1)),
        *(b & b.mT, b | ~b.mT, b.argmax(1), b.sum(0), a.where(b, 1, 2), a.where(b, i, 0)),
        *(i & 5, i | 2, ~i, i * 2.0, i // 0, i % 3, i << 1, i.sum(), i.astype("i8").cumsum(1)),
        *((x * 1e10).astype("i32"), x.astype("bool"), x.astype("f16") * 1e-9, i.astype("f32")),
        *(x[:, ::-2, 1:], x[:, 3:1], x[..., None, -1], x.T, a.broadcast_to(row, (3, 4))),
        *(x[:, i[0]], x.take(i), x[at % 2, :, at], x[:, at, at[0]], a.take_along_axis(x, i[:1], 1)),
        a.take_nd(x[None], at[0] * 0, at[0], axes=[1, 3]),
        *(a.concat([x, p], 1), a.stack([x, p], -1), *a.split(x, [1], 2), a.triu(x, at[0])),
        *(a.update_slice(x, p[:, :2], 1, 1), a.update_slice(x, p[:, :1], 1, at[0] % 2)),
        *(a.top_k(x, 2), a.sort(x, 1, True), x.argsort(), g.arange(4) + g.scalar(2, "i64")),
        *(x @ row, a.matmul(x, p, alpha=2), a.gemm(x, p, row, beta=3), a.einsum("bij,bkj", x, p)),
        *(a.layer_norm(x), a.layer_norm(x, p[0], row), a.rms_norm(x, row, 0.1), i @ i),
        *(a.conv(x, w, row[:2], stride=2, padding=1), a.conv(x, w, padding=[0, 1])),
        a.conv_transpose(x, w.transpose(1, 0, 2), stride=2, padding=1, output_padding=1),
        *(a.max_pool(x[None], 3, padding=1, ceil_mode=True), a.max_pool(x, 3, padding=2)),
        *(a.avg_pool(x, 3, padding=1, count_include_pad=False), a.avg_pool(x, 2, dilation=2)),
        *(a.pad(x, [1, -1], value=2), a.pad(x, [1, 2], "reflect"), a.pad(row, [1, 0], "circular")),
        *(a.resize(x, [7]), a.resize(x[None], [3, 9], "cubic", True), a.resize(x, [6], "linear")),
        *(a.resize(x, [5, 5], "linear"), a.resize(x, [3, 41])),
        a.attention(x, p, x, b, scale=0.3),
        a.attention(a.concat([x, p]), p, x, row, causal=True, offset=-1),
    ]


def test_each_equivalent_gives_what_andon_does(monkeypatch):
    used = set()

    def spy(op, *rest):
        used.add(op)
        return equivalents.equivalent(op, *rest)

    monkeypatch.setattr(mirror, "equivalent", spy)
    function = andon.jit(every_equivalent, device="reference", guard="off")
    arguments = torch.randn(2, 4, 4), torch.randint(-4, 4, (2, 4, 4), dtype=torch.int32)
    torch.testing.assert_close(
        _run_in_pytorch(function._token, arguments, {}), function(*arguments)
    )
    assert used >= {*equivalents._FOR_ANY_TYPE, *equivalents._FOR_FLOATS}
