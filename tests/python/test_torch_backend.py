"""How the PyTorch backend behaves: sizes, weights, fallbacks, layouts and errors."""

import gc
import warnings
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_support import assert_matches, compiled

import andon
import andon.torch


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


class Affine(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x):
        return self.linear(x).relu()


def test_the_backend_is_found_by_its_entry_point():
    assert torch._dynamo.lookup_backend("andon") is andon.torch.backend


def test_symbolic_sizes_become_named_sizes():
    def function(x, n):
        rows = x.shape[0]
        return x[1:] * n / rows**0.5 + torch.arange(rows * rows).sum(), x[n:].sum(0)

    run = compiled(function, dynamic=True)
    with andon.torch.explaining() as explanation:
        for rows, n in [(7, 2), (9, 3), (40, 5), (9, -3), (12, -4)]:
            x = torch.randn(rows, 5)
            assert_matches(run(x, n), function(x, n))
    first, second, third = explanation.graphs[:3]
    assert first is second is third
    assert any(isinstance(size, andon.Size) for size in first.inputs[0].shape)


def test_a_float_argument_that_changes_is_followed():
    run = compiled(lambda x, scale: x * scale + 1)
    for scale in (0.5, 1.5, -2.25):
        assert run(torch.ones(3), scale).tolist() == [scale + 1] * 3


def test_a_size_that_depends_on_data_is_bound_when_it_is_known():
    def function(x):
        kept = x[x > 0]
        return kept.exp().sum() / kept.shape[0]

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        run = compiled(function, fallback=True)
        with pytest.warns(andon.torch.FallbackWarning, match="index"):
            run(torch.ones(9))
        x = torch.randn(9)
        assert_matches(run(x), function(x))


@torch.no_grad()
def test_results_follow_the_current_weights(device):
    model, x = Affine(), torch.randn(3, 8)
    run = compiled(model, device=device)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_matches(run(x), model(x))
        model.linear.weight.detach().numpy()[:] *= -2
        assert_matches(run(x), model(x))
        assert_matches(run(x[:2]), model(x[:2]))
    uploads = [each for each in caught if "uploads" in str(each.message)]
    assert len(uploads) == (device == "vulkan")


@torch.no_grad()
def test_frozen_weights_belong_to_their_module_and_go_with_it():
    first, second, x = Affine(), Affine(), torch.randn(3, 8)
    explanation = andon.torch.explain(first, x, options={"freeze": True})
    assert {port.name for port in explanation.graphs[0].weights} == {"linear.weight", "linear.bias"}

    def run(model):
        return torch.compile(model, backend="andon", options={"freeze": True})(x)

    assert_matches(run(second), second(x))
    assert_matches(run(first), first(x))
    first.load_state_dict(second.state_dict())
    assert_matches(run(first), second(x))

    third = Affine()
    memory = third.linear.weight.detach().numpy().copy()
    third.linear.weight = nn.Parameter(torch.from_numpy(memory))
    assert_matches(run(third), third(x))
    alive = weakref.ref(memory)
    del third, memory
    gc.collect()
    assert alive() is None


@torch.no_grad()
def test_weights_may_lie_at_any_address():
    model, x = Affine(), torch.randn(3, 8)
    shifted = torch.frombuffer(bytearray(257), dtype=torch.float32, offset=1)
    model.linear.weight.data = shifted.view(8, 8).copy_(model.linear.weight)
    assert_matches(compiled(model, freeze=True)(x), model(x))
    assert_matches(compiled(model)(x), model(x))


def test_freezing_spares_a_buffer_that_the_model_writes_and_all_of_training():
    model, twin, x = nn.BatchNorm1d(8), nn.BatchNorm1d(8), torch.randn(4, 8)
    run = compiled(model, freeze=True)
    with torch.no_grad():
        for _ in range(2):
            assert_matches(run(x), twin(x))
    assert_matches(model.state_dict(), twin.state_dict())
    with pytest.warns(UserWarning, match="'freeze' has no effect"):
        run(x)


def mixed(x, weight, index):
    y = F.conv1d(x.sin().double(), weight.double()).float().relu()
    noisy = y.scatter_reduce(2, index, y, "mean") + torch.rand_like(y)
    return F.dropout(noisy, 0.5).sum(-1), x.double().cos()


def test_other_ops_run_in_pytorch_with_one_warning_for_both_passes():
    arguments = (
        torch.randn(2, 3, 6),
        torch.randn(4, 3, 2).requires_grad_(),
        torch.zeros(2, 4, 5).long(),
    )

    def step(function):
        torch.manual_seed(1)
        results = function(*arguments)
        return results, torch.autograd.grad(results[0].sum(), arguments[1])

    with pytest.warns(andon.torch.FallbackWarning) as caught, andon.torch.explaining() as record:
        assert_matches(step(compiled(mixed, fallback=True)), step(mixed))
    [message] = [str(each.message) for each in caught if "Andon" in str(each.message)]
    for op in (
        "convolution (float64)",
        "convolution_backward (float64)",
        "scatter_reduce",
        "rand_like",
        "cos (float64)",
    ):
        assert op in message
    assert message.endswith(", ".join(record.fallbacks))


def test_a_fallback_can_be_made_an_error():
    with pytest.raises(Exception, match=r"FallbackError.*aten\.cumprod"):
        compiled(lambda x: x.cumprod(0) + 1)(torch.randn(3))


def test_explain_shows_kernels_and_fallbacks():
    with pytest.warns(andon.torch.FallbackWarning):
        explanation = andon.torch.explain(
            lambda x: (x @ x).relu().cumprod(0).softmax(-1), torch.eye(8)
        )
    assert explanation.skeletons == ["matmul", "reduce"]
    assert explanation.fallbacks == ["aten.cumprod"]
    assert all(word in str(explanation) for word in ("matmul", "softmax", "aten.cumprod"))


def test_layouts_aliases_and_mutations_are_as_in_eager():
    def function(x, total):
        total[1:].add_(x[0, 1:])
        y = x.T * 2
        return y, y[0], x[1]

    x, total = torch.randn(3, 4), torch.zeros(4)
    y, row, view = compiled(function)(x, total)
    assert_matches((y, total), (x.T * 2, torch.cat([torch.zeros(1), x[0, 1:]])))
    assert y.stride() == (1, 4)
    assert (row.data_ptr(), view.data_ptr()) == (y.data_ptr(), x[1].data_ptr())

    compiled(lambda x: x.T * 2)(x.requires_grad_()).mul_(3).sum().backward()
    assert (x.grad == 6).all()


def test_only_what_leaves_the_graph_is_guarded():
    x = torch.tensor([-1.0, 1.0, 1.0])
    assert compiled(lambda x: x.log()[1:])(x).tolist() == [0, 0]
    assert compiled(lambda x: x.log().expm1().nan_to_num())(x).tolist() == [0, 0, 0]


def test_it_follows_pytorchs_thread_count():
    run, before = compiled(lambda x: x + 1), torch.get_num_threads()
    try:
        with andon.torch.explaining() as explanation:
            for threads in (1, 2):
                torch.set_num_threads(threads)
                run(torch.ones(3))
    finally:
        torch.set_num_threads(before)
    assert [plan["threads"] for plan in explanation.plans] == [1, 2]


@pytest.mark.filterwarnings("ignore:Andon uploads")
@torch.no_grad()
def test_a_token_id_out_of_range_is_an_index_error(device):
    embedding = nn.Embedding(5, 4)
    run = compiled(embedding, device=device)
    for token in (5, -1, -6, 2**32 + 1):
        with pytest.raises(IndexError, match=str(token)):
            run(torch.tensor([0, token]))
    assert_matches(run(torch.tensor([0, 4])), embedding.weight[[0, 4]])


def test_each_part_of_an_index_is_checked():
    run = compiled(lambda x, i, j: x[i, j])
    with pytest.raises(IndexError):
        run(torch.ones(3, 4), torch.tensor([0]), torch.tensor([4]))


def test_a_wrong_device_or_option_is_named():
    with pytest.raises(Exception, match="argument 'tokens' is on meta"):
        compiled(lambda tokens: tokens + 1)(torch.ones(2, device="meta"))
    with pytest.raises(Exception, match="unknown option 'frieze'"):
        compiled(lambda x: x + 2, frieze=True)(torch.ones(2))


def test_autocast_matches_eager():
    model, x = Affine(), torch.randn(3, 8)
    with torch.autocast("cpu"), torch.no_grad():
        # One rounding to bf16 may differ.
        assert_matches(compiled(model)(x), model(x), 2**-7)


def test_the_environment_asks_for_a_dump_that_names_the_models_modules(tmp_path, monkeypatch):
    monkeypatch.setenv("ANDON_DUMP_DIR", str(tmp_path))
    with torch.no_grad():
        compiled(Affine())(torch.randn(3, 8))
    (folder,) = tmp_path.iterdir()
    assert "linear.weight" in (folder / "plan.txt").read_text()
    assert {".ll", ".s", ".andon", ".html"} <= {file.suffix for file in folder.iterdir()}
