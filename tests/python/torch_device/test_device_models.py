"""Compiled models on the PyTorch device: training, guards, state and generation."""

import copy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import training
from torch_support import assert_matches, compiled, results_of_two_ranks

import andon
import andon.torch

STEPS = 50


def gpt2(**options):
    import transformers

    drops = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0} | options
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 24, "vocab_size": 37}
    config = transformers.GPT2Config(**sizes, **drops, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(config)
    model.loss_type = "ForCausalLM"  # Otherwise it logs a warning, which breaks the graph.
    return model


def llama():
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=37,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.2,
        eos_token_id=36,
    )
    return transformers.LlamaForCausalLM(config)


def resnet():
    import transformers

    sizes = {"embedding_size": 4, "hidden_sizes": [8], "depths": [1], "num_labels": 4}
    return transformers.ResNetForImageClassification(
        transformers.ResNetConfig(**sizes, problem_type="single_label_classification")
    )


def text(step):
    generator = torch.Generator().manual_seed(step)
    ids = (torch.randint(37, (2, 1), generator=generator) + torch.arange(24)) % 37
    return {"input_ids": ids, "labels": ids}


def images(step):
    generator = torch.Generator().manual_seed(step)
    labels = torch.randint(4, (8,), generator=generator)
    pixels = torch.randn(8, 3, 16, 16, generator=generator) + labels[:, None, None, None]
    return {"pixel_values": pixels, "labels": labels}


def on(device, batch):
    return {name: x.to(device) for name, x in batch.items()}


def take_step(run, optimiser, batch):
    optimiser.zero_grad()
    loss = run(**batch).loss
    loss.backward()
    optimiser.step()
    return loss.item()


@pytest.mark.parametrize(("make", "batch"), [(gpt2, text), (llama, text), (resnet, images)])
def test_fifty_steps_have_the_cpus_losses_and_copy_only_the_batch(gpu, make, batch):
    def train(model, run, device):
        if make is resnet:
            optimiser = torch.optim.SGD(model.parameters(), 0.05, momentum=0.5, fused=True)
        else:
            optimiser = torch.optim.AdamW(model.parameters(), 0.01, fused=True)
        losses = [take_step(run, optimiser, on(device, batch(i))) for i in range(STEPS - 1)]
        before = torch.andon.memory_stats()
        losses.append(take_step(run, optimiser, on(device, batch(STEPS))))
        return torch.tensor(losses), before, torch.andon.memory_stats()

    torch.manual_seed(0)
    model, fallbacks = make().train(), torch.andon.fallbacks()
    twin = copy.deepcopy(model)
    expected, _, _ = train(twin, twin, "cpu")
    losses, before, after = train(model.to(gpu), compiled(model), gpu)
    torch.testing.assert_close(losses, expected, rtol=0, atol=1e-3)
    assert expected[-5:].mean() < expected[0] / 2
    assert_matches([x.cpu() for x in model.buffers()], list(twin.buffers()), 1e-3)
    assert torch.andon.fallbacks() == fallbacks
    assert after.uploaded - before.uploaded <= sum(x.nbytes for x in batch(0).values()) + 64
    assert after.downloaded - before.downloaded == 4
    assert after.allocated == before.allocated


@pytest.mark.full
def test_a_model_trains_under_autocast_with_dropout(gpu):
    def train():
        torch.manual_seed(0)
        model.load_state_dict(initial)
        optimiser = torch.optim.AdamW(model.parameters(), 0.02)
        return [take_step(narrowed, optimiser, on(gpu, text(i))) for i in range(STEPS)]

    model = gpt2(attn_pdrop=0.1, embd_pdrop=0.1, resid_pdrop=0.1).train()
    initial, fallbacks = copy.deepcopy(model.state_dict()), torch.andon.fallbacks()
    narrowed = torch.autocast("andon", torch.bfloat16)(compiled(model.to(gpu)))
    losses = train()
    assert losses == train()
    assert losses[-1] < losses[0] / 2
    assert torch.andon.fallbacks() == fallbacks


@pytest.mark.full
@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU])
def test_recurrent_layers_run_eagerly(gpu, kind):
    def run(layer, x):
        y = layer(x)[0]
        return [each.cpu() for each in (y, *torch.autograd.grad(y.sum(), list(layer.parameters())))]

    layer, x = kind(3, 4), torch.randn(5, 2, 3)
    expected = run(layer, x)
    assert_matches(run(layer.to(gpu), x.to(gpu)), expected)


def test_the_backward_pass_draws_dropouts_mask_again(gpu):
    def function(x):
        return F.dropout(x, 0.5) + 2 * torch.utils.checkpoint.checkpoint(
            F.dropout, x, 0.5, use_reentrant=False
        )

    x, run = torch.ones(999).to(gpu).requires_grad_(), compiled(function)
    y = run(x)
    y.backward(torch.ones(999).to(gpu))
    assert_matches(x.grad.cpu(), y.detach().cpu(), 0)
    assert y.detach().cpu().unique().tolist() == [0, 2, 4, 6]  # The two masks are independent.
    assert not torch.equal(run(x).cpu(), y.cpu())


def test_a_nan_is_reported_in_its_layer_and_training_goes_on(gpu):
    torch.manual_seed(0)
    twin = training.Transformer()
    model = copy.deepcopy(twin).to(gpu)
    run, batch = compiled(model), [x.to(gpu) for x in training.batch(0)]

    model.layers[1].gain.data[3] = -1
    with pytest.raises(andon.GuardError) as caught:
        run(*batch)
    source = caught.value.report.origin.source
    assert (source.op, source.name, source.file) == ("sqrt", "layers.1", training.__file__)

    model.load_state_dict(twin.state_dict())
    for parameter in (model.layers[0].gain, *model.layers[0].down.parameters()):
        parameter.data[3] = 0  # The gradient of the root is then 0 / 0.
    loss = run(*batch)
    with pytest.raises(andon.GuardError, match="backward pass") as caught:
        loss.backward()
    assert caught.value.report.origin.source.name == "layers.0"
    assert all(x.grad is None for x in model.parameters())

    model.load_state_dict(twin.state_dict())
    run(*batch).backward()
    twin(*training.batch(0)).backward()
    assert_matches([x.grad.cpu() for x in model.parameters()], [x.grad for x in twin.parameters()])


def test_an_argument_is_updated_in_place_unless_the_call_is_stopped(gpu):
    def append(cache, count, rows):
        cache.index_copy_(0, count + torch.arange(2, device=count.device), rows.log())
        count.add_(2)
        return cache.sum(0)

    cache, count, run = torch.zeros(6, 3).to(gpu), torch.tensor(0).to(gpu), compiled(append)
    rows = torch.full((2, 3), torch.e).to(gpu)
    with andon.torch.explaining() as explanation:
        run(cache, count, rows)
    assert [[x.name for x in g.updates] for g in explanation.graphs] == [["cache", "count"]]
    with pytest.raises(andon.GuardError, match="log"):
        run(cache, count, torch.full((2, 3), -1.0).to(gpu))
    assert_matches(run(cache, count, rows).cpu(), torch.full((3,), 4.0))
    run(cache, count, rows)
    with pytest.raises(IndexError):
        run(cache, count, rows)
    assert_matches((cache.cpu(), count.cpu()), (torch.ones(6, 3), torch.tensor(6)))


@pytest.mark.filterwarnings("ignore::andon.torch.FallbackWarning")
def test_a_program_may_have_fallbacks_breaks_and_results_on_the_host(gpu):
    def function(x):
        y = x.exp().cumprod(1).T
        torch._dynamo.graph_break()
        return y + 1, y.sum(0).cpu()

    x = torch.rand(3, 4)
    there, here = torch.compile(function, backend="andon")(x.to(gpu))
    assert (there.device, here.is_cpu) == (gpu, True)
    assert_matches((there.cpu(), here), function(x))


def test_options_that_contradict_the_device_are_refused(gpu):
    for options in ({"device": "cpu"}, {"freeze": True, "weights": "q8_0"}):
        torch.compiler.reset()
        with pytest.raises(Exception, match=r"InputError: .*option '(device|weights)'"):
            compiled(lambda x: x + 1, **options)(torch.ones(2).to(gpu))


def generate_on_both(model, prompts, gpu, tokens):
    """The manual's recipe. Gives the device's tokens, the CPU's, and how often Dynamo compiled."""
    import transformers

    options = {"max_new_tokens": tokens, "do_sample": False, "pad_token_id": 0}
    expected = [model.generate(ids, **options) for ids in prompts]
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    options["compile_config"] = transformers.CompileConfig(backend="andon", mode=None)
    options["compile_config"]._compile_all_devices = True
    model.to(gpu)
    cache, actual = transformers.StaticCache(model.config, max_cache_len=64), []
    for ids in prompts:
        cache.reset()
        actual.append(model.generate(ids.to(gpu), past_key_values=cache, **options).cpu())
    return actual, expected, torch._dynamo.utils.counters["stats"]["unique_graphs"]


def test_generate_compiles_once_for_any_prompts(gpu):
    torch.manual_seed(0)
    prompts, fallbacks = (
        [torch.randint(1, 37, (1, n)) for n in (5, 9, 1, 30)],
        torch.andon.fallbacks(),
    )
    actual, expected, graphs = generate_on_both(llama().eval(), prompts, gpu, 6)
    assert_matches(actual, expected)
    assert graphs == 1
    assert torch.andon.fallbacks() == fallbacks


@pytest.mark.full
def test_a_real_model_generates_transformers_tokens_and_compiles_once(gpu, pretrained):
    import transformers

    files = "config.json", "model.safetensors", "tokenizer_config.json", "tokenizer.json"
    folder = pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", *files)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    texts = "The sea is salty because", "One, two,"
    prompts = [tokenizer(text, return_tensors="pt").input_ids for text in texts]
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    fallbacks = torch.andon.fallbacks()
    actual, expected, graphs = generate_on_both(model, prompts, gpu, 8)
    assert tokenizer.decode(expected[1][0]).startswith("One, two, three")
    assert_matches(actual, expected)
    assert graphs == 1
    assert torch.andon.fallbacks() == fallbacks


@pytest.mark.full
def test_the_benchmark_compares_with_its_peer_and_fills_its_part_of_the_page(tmp_path):
    root, results = Path(__file__).parents[3], tmp_path / "results.json"
    page = shutil.copy(root / "docs/performance.md", tmp_path)
    for script, *arguments in (
        ["torch_device.py", "--small", "--jobs", "op", "--json", results],
        ["report.py", results, "--page", page],
    ):
        subprocess.run([sys.executable, root / "tools/bench" / script, *arguments], check=True)
    part = Path(page).read_text().split("torch_device -->")[1]
    assert "| one eager op" in part
    assert "GPT-2" not in part


@pytest.mark.full
def test_distilbert_is_fine_tuned_saved_and_loaded_on_the_cpu(gpu, pretrained, tmp_path):
    import transformers

    files = "config.json", "model.safetensors", "tokenizer_config.json", "tokenizer.json"
    folder = pretrained("distilbert/distilbert-base-uncased", *files)
    classifier = transformers.AutoModelForSequenceClassification
    sentences = ["a joy to watch", "dull and slow", "truly wonderful", "an awful mess"]
    batch = transformers.AutoTokenizer.from_pretrained(folder)(
        sentences, padding=True, return_tensors="pt"
    )
    batch = {"input_ids": batch.input_ids, "attention_mask": batch.attention_mask}
    labels = torch.tensor([1, 0, 1, 0])
    torch.manual_seed(0)
    model = classifier.from_pretrained(folder).to(gpu).train()
    run, optimiser = compiled(model), torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    fallbacks = torch.andon.fallbacks()
    losses = [take_step(run, optimiser, on(gpu, batch | {"labels": labels})) for _ in range(6)]
    assert losses[-1] < losses[0] / 2
    assert torch.andon.fallbacks() == fallbacks
    model.save_pretrained(tmp_path)
    loaded = classifier.from_pretrained(tmp_path).eval()
    assert_matches(dict(loaded.state_dict()), on("cpu", model.state_dict()), 0)
    assert_matches(loaded(**batch).logits.argmax(-1), labels)


@pytest.mark.full
def test_two_processes_under_distributed_data_parallel_match_the_cpu(tmp_path):
    first, second = results_of_two_ranks(training.__file__, tmp_path, "vulkan")
    for results in (first, second):
        assert_matches(results["losses"], results["eager"], 1e-3)
    assert not torch.equal(first["losses"], second["losses"])
    assert_matches(first["weights"], second["weights"], 0)
