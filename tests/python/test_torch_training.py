"""Training through the PyTorch backend."""

import copy

import pytest
import torch
import training
from torch_support import assert_matches, compiled, padded_batch, results_of_two_ranks

import andon
import andon.torch

pytestmark = pytest.mark.filterwarnings("ignore::andon.torch.FallbackWarning")


@pytest.fixture
def model():
    torch.manual_seed(0)
    return training.Transformer()


def test_fifty_steps_match_eager(model):
    expected = training.train(copy.deepcopy(model))
    diagnoses = andon.statistics().diagnoses
    run = compiled(model, fallback=True)
    assert_matches(training.train(run), expected)
    assert expected[-1] < expected[0] / 4
    assert andon.statistics().diagnoses == diagnoses

    with andon.torch.explaining() as explanation:
        run(*training.batch(0)).backward()
    assert explanation.fallbacks == []
    assert explanation.plans[0].skeletons.count("attention") == len(model.layers)


@pytest.mark.parametrize("layer", [0, 1])
def test_a_nan_in_the_forward_pass_is_reported_in_its_layer(model, layer):
    model.layers[layer].gain.data[3] = -1
    with pytest.raises(andon.GuardError) as caught:
        compiled(model, fallback=True)(*training.batch(0))
    source = caught.value.report.origin.source
    assert (source.op, source.name, source.file) == ("sqrt", f"layers.{layer}", training.__file__)
    assert caught.value.text == "gain = self.gain.sqrt()"
    assert "backward" not in str(caught.value)


@pytest.mark.parametrize("layer", [0, 1])
def test_a_nan_in_the_backward_pass_is_reported_in_its_layer(model, layer):
    # The gradient of the root is then 0 / 0.
    for parameter in (model.layers[layer].gain, *model.layers[layer].down.parameters()):
        parameter.data[3] = 0
    loss = compiled(model, fallback=True)(*training.batch(0))
    with pytest.raises(andon.GuardError, match="backward pass") as caught:
        loss.backward()
    assert caught.value.report.kind == "NaN"
    assert caught.value.report.origin.source.name == f"layers.{layer}"
    assert caught.value.text == "gain = self.gain.sqrt()"


def test_a_nan_in_a_parameter_is_reported_by_its_name(model):
    model.layers[1].up.weight.data[2, 5] = torch.nan
    with pytest.raises(andon.GuardError, match=r"layers\.1\.up\.weight") as caught:
        compiled(model, fallback=True)(*training.batch(0))
    assert caught.value.report.origin.index == (2, 5)


def test_a_value_saved_for_the_backward_pass_may_be_infinite():
    def function(x):
        return torch.sigmoid(x.exp()).sum()

    x = torch.tensor([1.0, 100.0], requires_grad=True)
    assert_matches(compiled(function)(x), function(x))


def test_nothing_is_computed_again_from_an_argument_that_has_since_changed():
    def function(x, state):
        y = (x * (state * 2).sin()).sum() + (x * state.log_softmax(0)).sum()
        state.mul_(3)
        return y

    def gradient(run):
        x = torch.ones(5, requires_grad=True)
        return torch.autograd.grad(run(x, torch.arange(5.0)), x)

    assert_matches(gradient(compiled(function)), gradient(function))


def test_a_grad_scaler_skips_an_overflowing_step_under_the_action_log():
    weight = torch.ones(4, requires_grad=True)
    run = compiled(lambda weight: (weight.half() * 2).float().sum(), action="log")
    optimizer, scaler = torch.optim.SGD([weight], lr=0.25), torch.amp.GradScaler("cpu", 2.0**15)
    for expected in (1, 0.5):
        optimizer.zero_grad()
        scaler.scale(run(weight)).backward()
        scaler.step(optimizer)
        scaler.update()
        assert weight.tolist() == [expected] * 4


@pytest.mark.full
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_berts_gradients_match_with_dropout(attention):
    import transformers

    config = transformers.BertConfig(
        vocab_size=99,
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=4,
        intermediate_size=48,
        attn_implementation=attention,
    )
    torch.manual_seed(0)
    bert = transformers.BertForMaskedLM(config).train()
    ids, mask = padded_batch([9, 4], 99)

    def gradients(run):
        torch.manual_seed(1)
        loss = run(input_ids=ids, attention_mask=mask, labels=ids.masked_fill(mask == 0, -100)).loss
        return loss, torch.autograd.grad(loss, list(bert.parameters()))

    torch.compiler.reset()
    with andon.torch.explaining() as explanation:
        assert_matches(gradients(compiled(bert, fallback=True)), gradients(bert))
    assert explanation.fallbacks == ["aten.bernoulli"]
    assert len(explanation.plans) == 2  # One graph for each pass.


@pytest.mark.full
def test_two_processes_under_distributed_data_parallel_match_eager(tmp_path):
    first, second = results_of_two_ranks(training.__file__, tmp_path)
    for results in (first, second):
        assert_matches(results["losses"], results["eager"])
        assert results["graphs"] > 2
    assert not torch.equal(first["losses"], second["losses"])
    assert_matches(first["weights"], second["weights"], 0)
