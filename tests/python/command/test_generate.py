"""The text generators of examples/, against transformers."""

import itertools
import json
import runpy
import sys
import types
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers
from harness import BUILD, EXAMPLES, run

import andon

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SCRIPT = EXAMPLES / "generate.py"
sys.path.append(str(EXAMPLES))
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


def generated(path, prompt, count, device):
    graph = example.llama(example.load(path), andon.f32, len(prompt) + count, example.Sampling())
    model = andon.compile(graph, device=device)
    tokens = example.generate(model, example.empty_caches(model), prompt)
    return list(itertools.islice(tokens, count))


def convert_to_gguf(folder, path, kind):
    """As llama.cpp's converter does, with the matrices in the format `kind`."""
    config = transformers.AutoConfig.from_pretrained(folder)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    if Path(folder, "tokenizer.json").exists():
        bpe = json.loads(Path(folder, "tokenizer.json").read_bytes())["model"]
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("smollm")
        writer.add_token_list(sorted(bpe["vocab"], key=bpe["vocab"].get))
        writer.add_token_merges(bpe["merges"])
        writer.add_bos_token_id(config.bos_token_id)
        writer.add_eos_token_id(config.eos_token_id)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, tensor in andon.load_safetensors(Path(folder, "model.safetensors")).items():
        values = np.asarray(tensor.astype(andon.f32))
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            by_pair = values.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            values = by_pair.swapaxes(1, 2).reshape(values.shape)
        stored = gguf.GGMLQuantizationType[kind if values.ndim == 2 else "F32"]
        theirs = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(theirs, gguf.quantize(values, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture(scope="module")
def smollm(pretrained):
    return pretrained(SMOLLM, "config.json", "model.safetensors", "tokenizer.json")


@pytest.fixture(scope="module")
def smollm_gguf(smollm, tmp_path_factory):
    return convert_to_gguf(smollm, tmp_path_factory.mktemp("gguf") / "smollm.gguf", "Q8_0")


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


def test_a_gguf_file_gives_the_tokens_of_its_checkpoint(tiny, device, tmp_path):
    prompt, file = [5, 17, 200, 3, 99], convert_to_gguf(tiny, tmp_path / "tiny.gguf", "F32")
    assert generated(file, prompt, 20, device) == greedy_by_transformers(tiny, prompt, 20)


@pytest.mark.parametrize("kind", [None, "Q4_0"])
def test_a_token_takes_five_kernels_a_layer(tiny, kind, device, tmp_path):
    path = convert_to_gguf(tiny, tmp_path / "tiny.gguf", kind) if kind else tiny
    graph = example.llama(example.load(path), andon.f32, 64, example.Sampling())
    model = andon.compile(graph, device=device)
    tensors = [np.zeros(1, np.int64), np.array(0), *example.empty_caches(model)]
    inputs = {port.name: tensor for port, tensor in zip(model.inputs, tensors, strict=True)}
    skeletons = [kernel["skeleton"] for kernel in model.plan(inputs, {"past": 9})["kernels"]]
    first, second = (i for i, skeleton in enumerate(skeletons) if skeleton == "attention")
    assert skeletons[first:second] == ["attention", *["matvec"] * 4]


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


@pytest.mark.parametrize("is_gguf", [False, True])
def test_the_script_streams_text_and_its_saved_graph_runs_in_cpp(
    smollm, smollm_gguf, is_gguf, tmp_path
):
    prompt, graph = "The capital of France is", tmp_path / "model.andon"
    options = "--tokens", 4, "--device", "cpu", "--save", graph
    text = run(sys.executable, SCRIPT, smollm_gguf if is_gguf else smollm, prompt, *options).stdout
    assert text.startswith(f"{prompt} Paris")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=f"{smollm}/tokenizer.json")
    weights = smollm_gguf if is_gguf else f"{smollm}/model.safetensors"
    printed = run(BUILD / "bin/andon_generate", graph, weights, *tokenizer.encode(prompt)).stdout
    assert prompt + tokenizer.decode([int(word) for word in printed.split()]) + "\n" == text


# Prints how far generating raises the peak of resident memory, and the bytes of the caches.
# A tiny model runs first, so that the library's own code is resident before the measurement starts.
MEASURE_MEMORY = """
import math, pathlib, runpy, sys, types
import andon
sys.path.append(str(pathlib.Path(sys.argv[1]).parent))
example = types.SimpleNamespace(**runpy.run_path(sys.argv[1]))

def generate(folder):
    graph = example.llama(example.load(folder), andon.f32, 128, example.Sampling())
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


def test_generating_holds_no_copy_of_quantised_weights(tiny, smollm_gguf):
    # The first run fills the kernel cache, since LLVM's memory is large beside so small a file.
    run(sys.executable, "-c", MEASURE_MEMORY, SCRIPT, tiny, smollm_gguf)
    printed = run(sys.executable, "-c", MEASURE_MEMORY, SCRIPT, tiny, smollm_gguf).stdout
    growth, caches = map(int, printed.split())
    weights = smollm_gguf.stat().st_size
    print(f"{growth=} {weights=} {caches=}")
    assert growth - caches < 1.25 * weights
