"""The examples, against transformers and as an outside project builds them."""

import numpy as np
import pytest
import torch
import transformers
from harness import BUILD, EXAMPLES, MINILM, andon, run
from safetensors.torch import save_file
from transformers.models.llama import modeling_llama

SENTENCES = [
    "An andon is the cord that any worker may pull to stop the production line.",
    "The line stops.",
]


@pytest.fixture(scope="module")
def minilm(pretrained):
    """The model's folder, its first layer, and a function that embeds sentences for that layer."""
    files = "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"
    folder = pretrained("sentence-transformers/all-MiniLM-L6-v2", *files)
    model = transformers.AutoModel.from_pretrained(folder).requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def forward(sentences):
        tokens = tokenizer(sentences, padding=True, return_tensors="pt")
        return model(**tokens, output_hidden_states=True).hidden_states, tokens["attention_mask"]

    return f"{folder}/model.safetensors", model.encoder.layer[0], forward


def run_example(graph, weights, inputs, folder, *options):
    for name, tensor in inputs.items():
        np.save(folder / f"{name}.npy", tensor.numpy())
    named = [f"{name}={name}.npy" for name in inputs]
    andon("run", graph, *named, "--weights", weights, "-o", "out", *options, cwd=folder)
    return {file.stem: np.load(file) for file in (folder / "out").iterdir()}


def error(actual, expected):
    assert actual.shape == expected.shape
    return np.abs(actual - expected.numpy()).max() / max(1, expected.abs().max().item())


@pytest.mark.parametrize(
    ("target", "precision", "tolerance"),
    [("host", "exact", 1e-4), ("vulkan-plain", "exact", 1e-4), ("vulkan-coopmat", "f16", 1e-2)],
)
def test_minilm_attention_matches_transformers(minilm, tmp_path, target, precision, tolerance):
    weights, layer, forward = minilm
    hidden = forward(SENTENCES[:1])[0][0]
    options = "--target", target, "--precision", precision
    outputs = run_example(MINILM, weights, {"hidden": hidden}, tmp_path, *options)
    errors = {
        "context": error(outputs["context"], layer.attention.self(hidden)[0]),
        "y": error(outputs["y"], layer.attention(hidden)[0]),
    }
    print(target, errors)
    assert all(value <= tolerance for value in errors.values())


def test_the_bert_layer_matches_transformers_on_a_padded_batch(minilm, tmp_path):
    weights, _, forward = minilm
    states, mask = forward(SENTENCES)
    inputs = {"hidden": states[0], "mask": mask}
    outputs = run_example(
        EXAMPLES / "bert_layer.andon", weights, inputs, tmp_path, "--device", "cpu"
    )
    assert error(outputs["y"], states[1]) <= 1e-4


def test_the_llama_layer_matches_transformers(tmp_path):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        hidden_size=256,
        intermediate_size=704,
        num_attention_heads=8,
        num_key_value_heads=2,
        attn_implementation="eager",
    )
    layer = modeling_llama.LlamaDecoderLayer(config, 0).requires_grad_(False)
    for norm in layer.input_layernorm, layer.post_attention_layernorm:
        norm.weight.uniform_(1, 3)
    hidden = torch.randn(2, 21, 256)
    cos, sin = modeling_llama.LlamaRotaryEmbedding(config)(hidden, torch.arange(21)[None])
    causal = torch.full((1, 1, 21, 21), -torch.inf).triu(1)
    expected = layer(hidden, attention_mask=causal, position_embeddings=(cos, sin))

    save_file(layer.state_dict(), tmp_path / "layer.safetensors")
    inputs = {"hidden": hidden, "rotary_cos": cos[0], "rotary_sin": sin[0]}
    graph = EXAMPLES / "llama_layer.andon"
    outputs = run_example(graph, "layer.safetensors", inputs, tmp_path, "--device", "cpu")
    assert error(outputs["y"], expected) <= 1e-4


def test_the_demo_runs_on_both_backends_and_finds_its_planted_nan():
    printed = run(BUILD / "bin/andon_demo").stdout
    assert "=== cpu" in printed
    assert "=== vulkan:0" in printed
    assert printed.count("kernel 0: attention") == printed.count("largest difference") >= 2
    assert "[2, 100, 7]" in printed.split("guard: NaN")[1]


def test_the_c_example_runs_and_reads_a_guard_report():
    assert run(BUILD / "bin/andon_softmax_c").stdout.splitlines() == [
        "0.25 0.25 0.25 0.25",
        "0.50 0.50 0.00 0.00",
        "NaN made by softmax on line 2, in row 1",
    ]


def test_the_vulkan_example_is_clean_under_validation_and_reads_a_guard_report():
    printed = run(BUILD / "bin/andon_pipeline", "--validate").stdout.splitlines()
    assert printed[1:3] == ["frame 0: 0.00 1.00 2.00 3.00", "frame 1: 1.00 2.00 3.00 4.00"]
    assert printed[3] == "frame 2: guard: NaN in output 'weights' at [1, 0]"
    assert printed[-2:] == ["frame 3: 3.00 4.00 5.00 6.00", "validation messages: 0"]
