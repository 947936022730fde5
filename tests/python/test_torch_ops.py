"""The ops that the PyTorch backend covers, each against eager PyTorch.

Tracing is slow, so each table is compiled as one function. A failure names its entry.
"""

import math

import pytest
import torch
import torch.nn.functional as F
from torch_support import assert_matches, compiled

aten = torch.ops.aten
INF = math.inf

UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh erf exp exp2 expm1 floor isinf isnan
log log10 log1p log2 logical_not neg reciprocal relu round rsqrt sigmoid sign sinh sqrt tanh
trunc""".split()  # noqa: SIM905
BINARY = """add sub mul div atan2 maximum minimum eq ne lt le gt ge logical_and logical_or
logical_xor""".split()  # noqa: SIM905

REAL = {
    "sin, tan": lambda x, y: (x.sin(), (x / 4).tan()),
    "pow": lambda x, y: (x**2, x**3, x.abs() ** -0.5, 2**x, x.abs() ** y),
    "alpha": lambda x, y: (torch.add(x, y, alpha=2), torch.sub(x, 3, alpha=0.5), 1 - x),
    "rounded division": lambda x, y: (x.div(y, rounding_mode="trunc"), x // y, x % y, x.fmod(y)),
    "clamp": lambda x, y: (x.clamp(-0.5, 0.5), x.clamp(max=y), x.clamp_min(0), F.hardtanh(x)),
    "activations": lambda x, y: (F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.elu(x, 2)),
    "decomposed": lambda x, y: (F.leaky_relu(x), F.softplus(x), F.mish(x), x.lerp(y, 0.3)),
    "where": lambda x, y: (torch.where(x > 0, x, 2), x.masked_fill(y > 0, -INF), x.tril(1)),
    "casts": lambda x, y: (x.long(), x.bool(), x.half() * 3, x.bfloat16() + y, x.half() > 0.1),
    "fills": lambda x, y: (torch.full_like(x, 2), x.new_zeros(3), torch.ones(2), torch.eye(3)),
    "ranges": lambda x, y: (x[0, 0] + torch.arange(5), x[0, 0] + torch.arange(1, 0, -0.2)),
    "constant": lambda x, y: x[0, 0, :2] * torch.tensor([2.0, 3.0]),
}
INTEGER = {
    "arithmetic": lambda i, j: (i + j, i - 2, i * j, -i, i.abs(), i.sign(), i / j, i * 0.5, i**2),
    "division": lambda i, j: (i // j, i % j, i.fmod(j), i.div(j, rounding_mode="trunc")),
    "bits": lambda i, j: (i & j, i | 3, i ^ j, ~i, i.int() + j, i.int() & 1),
    "compared with a fraction": lambda i, j: (i > 0.5, i == 2.5, i.floor(), i.isnan()),
    "bools": lambda i, j: (
        (i > 0) + (j > 0),
        (i > 0) * (j > 0),
        (i > 0) ^ (j > 0),
        (i > 0) > (j > 0),
    ),
    "reductions": lambda i, j: (i.sum(), (i > 0).sum(1), i.amax(0), i.argmin(1), i.prod(-1)),
    "truth": lambda i, j: (i.any(1), i.all(), (i > 0).cumsum(-1), (i > 0).amax(0), i.int().sum()),
    "product": lambda i, j: (i @ j.mT, i[0] @ j[0, 0]),
}
BYTES = {
    "wrapping": lambda i, j: (i + j, i - 200, i * j, -i, i.abs(), ~i, i**2, i * -1, i.sign()),
    "division": lambda i, j: (i // j, i % j, i.fmod(j), i.div(j, rounding_mode="trunc"), i / j),
    "shifts": lambda i, j: (i << 3, i >> 3, i >> (j & 15), i << (j & 15)),
    "comparisons": lambda i, j: (i > j, i == -1, i < 300, i > 0.5, i.maximum(j)),
    "casts": lambda i, j: (i.float(), i.char(), i.byte(), (i * -0.9).byte(), i.int() + j.byte()),
    "reductions": lambda i, j: (i.sum(1), i.amax(0), i.argmin(1), i.cumsum(0), i.sort(1)),
    "narrow sums": lambda i, j: (i.sum(dtype=i.dtype), i @ j.mT),
}
MOVING = {
    "reshape": lambda x, y: (x.reshape(4, -1), x.mT.flatten(), x[None].squeeze(), x.unsqueeze(-1)),
    "permute": lambda x, y: (
        x.permute(2, 0, 1),
        x[0].t(),
        x.transpose(0, -1),
        x[:1].expand(2, 4, 5),
    ),
    "slice": lambda x, y: (x[1:], x[:, -3:-1], x[..., 1::2], x[:, 9:], x[:, -9:2], x[-1, :, 2]),
    "split": lambda x, y: (x.split(2, -1), x.split([1, 2]), x.unbind(1), x.chunk(2, 1)),
    "windows": lambda x, y: (x.diagonal(1, 1, 2), x.diagonal(-1, 2, 0), x.unfold(1, 2, 2)),
    "as_strided": lambda x, y: (x + 1).as_strided((3, 3), (7, 2), 4),
    "flip, repeat": lambda x, y: (x.flip(0, 2), x.repeat(2, 1, 2, 1), x.roll(2, 1)),
    "cat": lambda x, y: (
        torch.cat([x, y], 1),
        torch.cat([torch.empty(0), x], -2),
        torch.stack([x, y]),
    ),
    "pad": lambda x, y: (F.pad(x, (1, 2, -1, 1), value=3), F.pad(x, (2, 1), mode="reflect")),
    "slice_scatter": lambda x, y: (
        x.slice_scatter(y[:, 1:3], 1, 1, 3),
        x.slice_scatter(y[..., :2], 2, 1, None, 2),
        x.select_scatter(y[0], 0, -1),
    ),
}
REDUCING = {
    "sum, mean": lambda x, y: (
        x.sum(),
        x.sum((0, 2), True),
        x.mean(1),
        x.mean(),
        x[0, 0, 0].sum(0),
    ),
    "extremes": lambda x, y: (x.amax(1), x.amin(), x.max(), *x.max(1), *x.min(-1, True)),
    "arg": lambda x, y: (x.argmax(), x.argmin(0), x.argmax(2, True), x.argmax(keepdim=True)),
    "spread": lambda x, y: (x.var(1), x.std(), x.var(2, correction=0), x.norm(dim=-1), x.prod(2)),
    "cumsum": lambda x, y: (x.cumsum(0), x.cumsum(-1), x.half().cumsum(1, dtype=torch.float32)),
    "softmax": lambda x, y: (x.softmax(1), x.log_softmax(-1), x.logsumexp(-1)),
    "norms": lambda x, y: (
        F.layer_norm(x, x.shape[1:], y[0], y[1]),
        F.layer_norm(x, x.shape[2:]),
        F.rms_norm(x, x.shape[2:], y[0, 0]),
        F.group_norm(x, 2),
        F.batch_norm(x, y[0, :, 0], y[1, :, 0].abs()),
    ),
    "products": lambda x, y: (
        x @ y.mT,
        F.linear(x, y[0], y[0, :, 0]),
        torch.addmm(x[0, :, :1], x[0], y[0].T, beta=0.5, alpha=2),
        torch.baddbmm(x[..., :1] * math.nan, x, y.mT, beta=0),
        x[0] @ y[0, 0],
        x[0, 0] @ y[0, 0],
    ),
    "attention": lambda x, y: (
        F.scaled_dot_product_attention(x[None], y[None], y[None], is_causal=True),
        F.scaled_dot_product_attention(x[None], y[None, :1], y[None, :1], enable_gqa=True),
        F.scaled_dot_product_attention(x, y, y, x[..., :1].expand(-1, -1, y.shape[1]) > 0),
        aten._scaled_dot_product_flash_attention_for_cpu(x[None], y[None], y[None], 0.0, True),
    ),
}
GATHERING = {
    "embedding": lambda x, i: F.embedding(i, x[0]),
    "gather": lambda x, i: (x.gather(1, i[None]), x.index_select(2, i[0]), x.take(i - 3)),
    "one index": lambda x, i: (x[:, i], x[..., -i]),
    "several": lambda x, i: (x[i, -i], x[:, i[:, :1], i[0]], x[i, :, i], x[i, i, i]),
    "loss": lambda x, i: F.cross_entropy(x[0, :3], i[0], ignore_index=1),
}


def check(table, *arguments, tolerance=1e-5, dynamic=False, **options):
    def everything(*arguments):
        return {name: function(*arguments) for name, function in table.items()}

    def computed(*arguments):
        # A bare view would be left to PyTorch, and so test nothing.
        return torch.utils._pytree.tree_map(torch.clone, everything(*arguments))

    torch.compiler.reset()
    run = compiled(computed, dynamic, **options)
    assert_matches(run(*arguments), everything(*arguments), tolerance)


def reals(*shape):
    return torch.randn(2, *shape, generator=torch.Generator().manual_seed(1)).unbind()


def test_real_functions_match_in_relative_terms_and_at_special_values():
    magnitudes = torch.tensor(
        [0, 1e-20, 1e-6, 1e-3, 0.3, 0.5, 0.51, 0.999, 1, 1.5, 2.5, 30, 89, 1e30]
    )
    x = torch.cat([magnitudes, -magnitudes, torch.tensor([INF, -INF, math.nan])])

    def everything(x):
        # Where the argument of a cosine is huge, its rounding decides the result.
        unary = {
            name: getattr(torch, name)(x.clamp(-99, 99) if name == "cos" else x) for name in UNARY
        }
        return unary | {name: getattr(torch, name)(x[:, None], x) for name in BINARY}

    results = compiled(everything, guard="off")(x)
    # In f32, PyTorch's own cosh and sinh overflow at 89, where the true values don't.
    for name, expected in everything(x.double()).items():
        torch.testing.assert_close(
            results[name],
            expected.float() if expected.is_floating_point() else expected,
            rtol=1e-5,
            atol=1e-37,
            equal_nan=True,
            msg=lambda text, name=name: f"{name}: {text}",
        )


def test_log2_is_exact_at_the_powers_of_two(device):
    exponents = torch.arange(-126.0, 128.0)
    powers = exponents.double().exp2().float()
    assert torch.equal(compiled(lambda x: x.log2(), device=device)(powers), exponents)


def test_an_integer_division_by_zero_gives_zero():
    def divide(i, j):
        return torch.stack([i // j, i % j, i.fmod(j), i.div(j, rounding_mode="trunc")])

    assert not compiled(divide)(torch.tensor([7, -7]), torch.tensor([0, 0])).any()


def test_elementwise_ops_match():
    check(REAL, *reals(3, 4, 5))


def test_integer_and_bool_ops_match():
    i = torch.arange(-12, 12).reshape(2, 3, 4)
    check(INTEGER, i, torch.where(i.flip(0) == 0, 5, i.flip(0)))


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8])
def test_byte_ops_match(dtype):
    i = torch.arange(256).reshape(16, 16).to(dtype)
    check(BYTES, i, torch.where(i.mT == 0, 5, i.mT))


@pytest.mark.filterwarnings("ignore:indexing with dtype torch.uint8")
def test_an_index_of_uint8_is_a_mask():
    def put(x, mask):
        return x.index_put([mask], torch.tensor(9.0))

    x, mask = torch.arange(4.0), torch.tensor([2, 0, 0, 1], dtype=torch.uint8)
    assert compiled(put)(x, mask).tolist() == [9, 1, 2, 9]


def test_views_and_copies_match():
    check(MOVING, *(each.clone() for each in reals(3, 4, 5)))


def test_reductions_and_products_match():
    check(REDUCING, *reals(3, 4, 5))


def test_gathers_match():
    check(GATHERING, reals(3, 4, 5)[0], torch.tensor([[0, 2, 1], [2, 2, 0]]))


@pytest.mark.full
def test_ops_match_with_symbolic_sizes():
    fixed = ("as_strided", "spread", "split", "norms")
    table = {name: each for name, each in (MOVING | REDUCING).items() if name not in fixed}
    check(table, *(each.clone() for each in reals(3, 4, 5)), dynamic=True)


@pytest.mark.full
def test_ops_match_on_vulkan():
    check(REAL | REDUCING, *reals(3, 4, 5), tolerance=1e-4, device="vulkan")


def test_gradients_match():
    def loss(x, y, i):
        q, k = x[None], y[None, :1]
        parts = [
            F.scaled_dot_product_attention(q, k, k * 2, is_causal=True, enable_gqa=True),
            F.scaled_dot_product_attention(q, q, q, x[..., :1] > 0),
            F.gelu(F.layer_norm(x, (5,), y[0, 0], y[0, 1]))[:, 1::2, -1],
            F.cross_entropy(x[0, :3], i, y[0, 0].detach().abs(), ignore_index=1),
            torch.cat([x.softmax(1), F.silu(y).relu()]).amax(1),
        ]
        return sum(part.square().sum() for part in parts)

    x, y = (each.clone().requires_grad_() for each in reals(3, 4, 5))
    i = torch.tensor([0, 1, 4])
    expected = torch.autograd.grad(loss(x, y, i), (x, y))
    assert_matches(torch.autograd.grad(compiled(loss)(x, y, i), (x, y)), expected, 1e-5)
