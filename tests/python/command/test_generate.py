"""The text generators of examples/, against transformers."""

import itertools
import runpy
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from harness import BUILD, EXAMPLES, run

import andon

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SCRIPT = EXAMPLES / "generate.py"
example = types.SimpleNamespace(**runpy.run_path(str(SCRIPT)))


def greedy_by_transformers(folder, prompt, count):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens, cache, chosen = torch.tensor([prompt]), None, []
    with torch.no_grad():
        for _ in range(count):
            step = model(tokens, past_key_values=cache)
            tokens, cache = step.logits[:, -1:].argmax(-1), step.past_key_values
            chosen.append(tokens.item())
    return chosen


def generated(folder, prompt, count, device, how=None, seed=0):
    config, tensors = example.load(Path(folder))
    graph = example.llama(
        config, tensors, andon.f32, len(prompt) + count, how or example.Sampling()
    )
    model = andon.compile(graph, device=device)
    tokens = example.generate(model, example.empty_caches(model), prompt, seed)
    return list(itertools.islice(tokens, count))


@pytest.fixture(scope="module")
def smollm(pretrained):
    return pretrained(SMOLLM, "config.json", "model.safetensors", "tokenizer.json")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=300,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.3,
    )
    folder = tmp_path_factory.mktemp("tiny")
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return folder


def test_a_random_llama_gives_transformers_tokens(tiny, device):
    prompt = [5, 17, 200, 3, 99]
    assert generated(tiny, prompt, 20, device) == greedy_by_transformers(tiny, prompt, 20)


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.full)])
def test_smollm_gives_transformers_64_greedy_tokens(smollm, device):
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=f"{smollm}/tokenizer.json")
    prompt = tokenizer.encode("The sea is salty because")
    assert generated(smollm, prompt, 64, device) == greedy_by_transformers(smollm, prompt, 64)


def test_tokens_are_drawn_from_the_softmax_of_those_that_top_k_and_top_p_keep(device):
    graph = andon.Graph()
    logits, seed = graph.input("logits", andon.f32, [5]), graph.input("seed", andon.i64, [])
    graph.output("token", example.sample(logits, seed, example.Sampling(2, 4, 0.8)))
    model = andon.compile(graph, device=device)
    given = 2 * np.log(np.array([0.1, 0.4, 0.01, 0.3, 0.2], np.float32))
    drawn = [np.asarray(model.run([given, np.array(i)])[0])[0] for i in range(1000)]
    shares = np.bincount(drawn, minlength=5) / len(drawn)
    assert shares[0] == shares[2] == 0
    np.testing.assert_allclose(shares[[1, 3, 4]], np.array([4, 3, 2]) / 9, atol=0.06)


def test_the_script_streams_text_and_its_saved_graph_runs_in_cpp(smollm, tmp_path):
    prompt, graph = "The capital of France is", tmp_path / "model.andon"
    options = "--tokens", 4, "--device", "cpu", "--save", graph
    text = run(sys.executable, SCRIPT, smollm, prompt, *options).stdout
    assert text.startswith(f"{prompt} Paris")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=f"{smollm}/tokenizer.json")
    command = BUILD / "bin/andon_generate", graph, f"{smollm}/model.safetensors"
    printed = run(*command, *tokenizer.encode(prompt)).stdout
    assert prompt + tokenizer.decode([int(word) for word in printed.split()]) + "\n" == text


# Prints how far generating raises the peak of resident memory, and the bytes of the caches.
# A tiny model runs first, so that the library's own code is resident before the measurement starts.
MEASURE_MEMORY = """
import math, pathlib, runpy, sys, types
import andon
example = types.SimpleNamespace(**runpy.run_path(sys.argv[1]))

def generate(folder):
    config, tensors = example.load(pathlib.Path(folder))
    graph = example.llama(config, tensors, andon.f32, 128, example.Sampling())
    model = andon.compile(graph, device="cpu", threads=2)
    model.prepare(seq=1, past=(0, 127))
    caches = example.empty_caches(model)
    assert len(list(example.generate(model, caches, list(range(112))))) == 17
    return sum(4 * math.prod(cache.shape) for cache in caches)

def status(field):
    return 1024 * int(pathlib.Path("/proc/self/status").read_text().split(field)[1].split()[0])

generate(sys.argv[2])
before = status("VmRSS:")
caches = generate(sys.argv[3])
print(status("VmHWM:") - before, caches)
"""


def test_generating_holds_the_weights_once(tiny, smollm):
    printed = run(sys.executable, "-c", MEASURE_MEMORY, SCRIPT, tiny, smollm).stdout
    growth, caches = map(int, printed.split())
    weights = Path(smollm, "model.safetensors").stat().st_size
    print(f"{growth=} {weights=} {caches=}")
    assert growth < 1.2 * (weights + caches)
