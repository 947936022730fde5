"""Real models, whole, through the PyTorch backend."""

import pytest
import torch
import transformers
from torch_support import assert_matches, compiled, padded_batch

import andon
import andon.torch

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DISTILBERT = "distilbert/distilbert-base-uncased"
DISTILGPT2 = "distilbert/distilgpt2"
SMALL = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.fixture(autouse=True)
def _inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def check(model, run, **inputs):
    """Returns the fallbacks."""
    diagnoses = andon.statistics().diagnoses
    with andon.torch.explaining() as explanation:
        result = run(**inputs)
    assert_matches(result[0], model(**inputs)[0])
    assert len(explanation.plans) == 1
    assert explanation.skeletons.count("attention") == model.config.num_hidden_layers
    assert andon.statistics().diagnoses == diagnoses
    return explanation.fallbacks


@pytest.mark.parametrize(
    ("name", "attention", "device"),
    [
        (MINILM, "sdpa", "cpu"),
        (MINILM, "eager", "vulkan"),
        full(MINILM, "eager", "cpu"),
        full(MINILM, "sdpa", "vulkan"),
        full(DISTILBERT, "sdpa", "cpu"),
        full(DISTILBERT, "eager", "cpu"),
        full(DISTILGPT2, "sdpa", "cpu"),
        full(DISTILGPT2, "eager", "cpu"),
    ],
)
def test_a_pretrained_model_matches_with_each_attention_one_kernel(
    pretrained, name, attention, device
):
    kind = transformers.AutoModelForCausalLM if name == DISTILGPT2 else transformers.AutoModel
    model = kind.from_pretrained(pretrained(name), attn_implementation=attention)
    ids, mask = padded_batch([19, 7, 12], model.config.vocab_size)
    run = compiled(model, device=device, freeze=attention == "eager" or device == "vulkan")
    check(model, run, input_ids=ids, attention_mask=mask)


@pytest.mark.parametrize("attention", ["sdpa", full("eager")])
def test_a_llama_with_grouped_heads_matches_at_any_size(attention):
    config = transformers.LlamaConfig(
        **SMALL, num_key_value_heads=2, vocab_size=99, attn_implementation=attention
    )
    model = transformers.LlamaForCausalLM(config).eval()
    run = compiled(model)
    for lengths in ([9, 4], [3, 17, 11]):
        ids, mask = padded_batch(lengths, 99)
        mask = mask.flip(1)  # With padding on the left, some queries see no key.
        for tensor in (ids, mask):
            torch._dynamo.maybe_mark_dynamic(tensor, [0, 1])
        check(model, run, input_ids=ids, attention_mask=mask)


@pytest.mark.parametrize("attention", [full("sdpa"), "eager"])
def test_a_vit_matches_with_no_fallback(attention):
    config = transformers.ViTConfig(
        **SMALL, image_size=32, patch_size=8, attn_implementation=attention
    )
    model = transformers.ViTModel(config).eval()
    assert check(model, compiled(model), pixel_values=torch.randn(2, 3, 32, 32)) == []


def check_generation(model, prompt, **options):
    compiled_after = []

    def count(_ids, scores):
        compiled_after.append(andon.statistics().kernels_compiled)
        return scores

    def generate():
        return model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            min_new_tokens=64,
            max_new_tokens=64,
            do_sample=False,
            use_cache=True,
            pad_token_id=0,
            logits_processor=[count],
        )

    expected = generate()
    model.forward = compiled(model.forward, **options)
    compiled_after.clear()
    assert torch.equal(generate(), expected)
    assert len(compiled_after) == 64
    first_generation = compiled_after[-1]
    assert first_generation - compiled_after[3] <= 8
    assert torch.equal(generate(), expected)
    assert compiled_after[-1] == first_generation


def test_a_small_gpt2_generates_eagers_tokens_and_stops_compiling():
    config = transformers.GPT2Config(
        n_embd=32,
        n_layer=1,
        n_head=2,
        vocab_size=99,
        initializer_range=0.5,
        eos_token_id=1,
        bos_token_id=1,
    )
    check_generation(
        transformers.GPT2LMHeadModel(config).eval(), torch.tensor([[5, 8, 13, 21, 34]])
    )


@pytest.mark.full
def test_distilgpt2_generates_eagers_tokens_and_stops_compiling(pretrained):
    model = transformers.AutoModelForCausalLM.from_pretrained(pretrained(DISTILGPT2))
    check_generation(model, torch.tensor([[464, 3290, 318, 257, 845, 922]]), freeze=True)
