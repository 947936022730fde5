"""What is easily lost on the way from eager PyTorch: digits, strides, storage and weights."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_support import assert_matches, compiled

import andon
import andon.torch

pytestmark = pytest.mark.filterwarnings("ignore::andon.torch.FallbackWarning", "ignore:Andon upl")


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_stride=True)


def test_an_f64_scalar_keeps_its_digits(device):
    def function(i, number, tiny):
        filled = i.masked_fill(i > 1, number), i.clone().fill_(number), i.clone().copy_(number)
        return filled, i.int().masked_fill(i > 1, number), torch.logical_and(i, tiny)

    numbers = torch.tensor([1700000001, 1e-60], dtype=torch.float64)
    arguments = torch.arange(4), numbers[0].clone(), numbers[1].clone()
    assert_same(compiled(function, device=device)(*arguments), function(*arguments))


def test_a_range_of_floats_keeps_its_digits():
    def function(x, dtype=None):
        fractions = torch.arange(-1000, 1, 0.1, dtype=dtype)[-20:]
        return x + fractions, x + torch.arange(2.0**24 + 1, 2.0**24 + 61, 3, dtype=dtype)

    x = torch.zeros(20)
    fractions, whole = compiled(function)(x)
    assert_same(fractions, function(x)[0])
    # Eager's own vector code rounds these twice.
    assert_same(whole, function(x, torch.float64)[1].float())


def test_a_changing_integer_may_be_of_any_size(device):
    def function(now, x):
        return now - x, x < now, x.clamp(max=now + 1), torch.full_like(x, now), now * x.float()

    x = torch.arange(4) + 1_700_000_000_000_000_000
    run = compiled(function, device=device)
    for now in (*x.tolist()[1:], -(2**62)):
        assert_same(run(now, x), function(now, x))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_number_is_rounded_to_a_half_where_eager_rounds_it(dtype):
    def function(x, i):
        remainders = x % 1.3, x.fmod(1.3), 2.6 % x, x % torch.tensor(1.3), i % x
        sums = x - 1.3, 1.3 - x, x + -1.3, x - i
        return remainders, sums, x * 1.3, x / 1.3, x // 1.3, x == 1.3, x.clamp(max=1.3)

    arguments = torch.tensor([1.3, 2.6, 3.9, 2049], dtype=dtype), torch.tensor([257, 3, 4, 2049])
    assert_same(compiled(function)(*arguments), function(*arguments))


def test_an_op_that_reads_storage_sees_eagers():
    def function(x):
        def part(factor):
            return (x * factor)[:, 1:]

        return (
            torch.as_strided_copy(part(2), (2, 2), (4, 1)),
            part(3).as_strided((2, 2), (4, 1), 0) + 1,
            torch.as_strided_scatter(part(4), x[:2, :2], (2, 2), (4, 1), 1).clone(),
            torch.as_strided_copy((x.T * 5)[1:], (2, 2), (4, 1)),
            torch.view_as_complex((x * 6)[:, 2:]).abs(),
        )

    x = torch.arange(12.0).view(3, 4)
    assert_same(compiled(function, fallback=True)(x), function(x))


def test_storage_survives_a_graph_break():
    def function(x):
        part = (x * 2)[:, 1:]
        torch._dynamo.graph_break()
        return torch.as_strided_copy(part, (2, 2), (4, 1))

    x = torch.arange(12.0).view(3, 4)
    assert_same(torch.compile(function, backend="andon")(x), function(x))


@pytest.mark.parametrize("dynamic", [False, True])
def test_results_have_eagers_strides(dynamic):
    def function(x):
        padded = [
            F.pad(x, (1, 1, 1, 1), mode=mode) for mode in ("reflect", "replicate", "constant")
        ]
        return padded, (x * 2)[:, -1], (x + 1)[..., ::2], x.amax((2, 3), keepdim=True)

    run = compiled(function, dynamic, fallback=True)
    for batch in (2, 6) if dynamic else (2,):
        x = torch.randn(batch, 3, 4, 5).contiguous(memory_format=torch.channels_last)
        assert_same(run(x), function(x))


def test_dropout_draws_eagers_mask_in_any_layout():
    def function(x):
        return F.dropout(x.permute(2, 0, 1)), F.dropout(x[:, ::2].mT), F.dropout(x * 2)

    def seeded(function):
        torch.manual_seed(1)
        return function(x)

    x = torch.randn(3, 6, 5)
    assert_same(seeded(compiled(function, fallback=True)), seeded(function))


def test_only_the_mask_of_a_checkpoints_dropout_falls_back():
    def function(x):
        return checkpoint(lambda x: F.dropout(x.T.sin()).exp(), x, use_reentrant=False).sum()

    def step(function):
        torch.manual_seed(1)
        return torch.autograd.grad(function(x), x)

    x = torch.randn(4, 6, requires_grad=True)
    with andon.torch.explaining() as explanation:
        assert_matches(step(compiled(function, fallback=True)), step(function))
    assert explanation.fallbacks == ["aten.bernoulli"]
    assert len(explanation.plans) == 2


def test_a_result_can_be_resized(device):
    first, second = compiled(lambda x: (x + 1, x.T * 2), device=device)(torch.ones(2, 3))
    assert first.resize_(100)[:6].tolist() == second.resize_(100)[:6].tolist() == [2] * 6
    x = torch.ones(2, requires_grad=True)
    [gradient] = torch.autograd.grad(compiled(lambda x: (x * 3).sum(), device=device)(x), x)
    assert gradient.resize_(100)[:2].tolist() == [3, 3]


@pytest.mark.parametrize("change", ["fused AdamW", ".data"])
def test_frozen_weights_follow_a_write_that_pytorch_does_not_count(change, device):
    model, x = nn.Sequential(nn.Linear(32, 32), nn.LayerNorm(32)), torch.randn(40, 32)
    run = compiled(model, freeze=True, device=device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1, fused=True)
    for _ in range(2):
        with torch.no_grad():
            assert_matches(run(x), model(x))
        if change == ".data":
            for parameter in model.parameters():
                parameter.data.lerp_(torch.randn_like(parameter), 0.1)
        else:
            model(x).sin().sum().backward()
            optimizer.step()


def test_symbolic_sizes_bring_no_warning_about_pytorchs_internals():
    x = torch.randn(5, 3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_same(compiled(lambda x: x.T * 2, dynamic=True)(x), x.T * 2)
    assert not [each for each in caught if issubclass(each.category, FutureWarning)]
