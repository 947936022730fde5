"""Streams text from a Llama-family checkpoint: a Hugging Face name, or a folder.

python examples/generate.py HuggingFaceTB/SmolLM2-135M-Instruct "The sea is salty because"
"""

import argparse
import json
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import andon
from andon import Value

LONGEST_CHUNK = 512  # A longer prompt is read in several calls.


@dataclass
class Sampling:
    temperature: float = 0  # At 0 the likeliest token is always taken.
    top_k: int = 50
    top_p: float = 1


def rotary_frequencies(config: Mapping[str, Any], depth: int) -> Any:
    rope = {**config, **(config.get("rope_parameters") or config.get("rope_scaling") or {})}
    frequencies = rope.get("rope_theta", 1e4) ** -(np.arange(0, depth, 2) / depth)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "llama3":  # Long waves are stretched, short ones kept, and those between blended.
        turns = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
        ends = [rope["low_freq_factor"], rope["high_freq_factor"]]
        frequencies = frequencies * np.interp(turns, ends, [1 / rope["factor"], 1])
    elif kind != "default":
        raise ValueError(f"the rotary embedding {kind!r} is not one that this example knows")
    return np.tile(frequencies, 2).astype(np.float32)


def sample(logits: Value, seed: Value, how: Sampling) -> Value:
    if how.temperature == 0:
        return andon.argmax(logits, keepdims=True)
    count = min(how.top_k or sys.maxsize, int(logits.shape[0]))
    best = andon.argsort(logits, descending=True, count=count)
    scores = andon.top_k(logits, count) / how.temperature
    chances = andon.softmax(scores)
    kept = andon.cumsum(chances) - chances < how.top_p
    # The largest of the scores plus Gumbel noise is a draw from their softmax.
    noise = -andon.log(-andon.log(andon.random_uniform(seed, [count])))
    return best[andon.argmax(andon.where(kept, scores + noise, -np.inf), keepdims=True)]


def llama(
    config: Mapping[str, Any], tensors: Mapping[str, Any], dtype: Any, capacity: int, how: Sampling
) -> andon.Graph:
    """Reads `tokens` at the positions from `past` on, and gives the token that follows them."""
    heads = config["num_attention_heads"]
    groups = config.get("num_key_value_heads", heads)
    depth = config.get("head_dim") or config["hidden_size"] // heads
    seq, past = andon.Size.named("seq"), andon.Size.named("past")
    g = andon.Graph()
    tokens, seed = g.input("tokens", andon.i64, [seq]), g.input("seed", andon.i64, [])
    weights = {name: g.weight(name, tensor) for name, tensor in tensors.items()}

    def linear(x: Value, name: str) -> Value:
        y = x @ weights[f"{name}.weight"].astype(dtype).mT
        return y + weights[f"{name}.bias"].astype(dtype) if f"{name}.bias" in weights else y

    def norm(x: Value, name: str) -> Value:
        return andon.rms_norm(x, weights[f"{name}.weight"].astype(dtype), config["rms_norm_eps"])

    def by_head(x: Value) -> Value:
        return andon.transpose(x.reshape(seq, -1, depth), [1, 0, 2])

    positions = (g.arange(seq) + past).astype(andon.f32)
    angles = positions[:, None] * g.constant(rotary_frequencies(config, depth))
    cos, sin = andon.cos(angles).astype(dtype), andon.sin(angles).astype(dtype)

    def rotate(x: Value) -> Value:
        return x * cos + andon.concat([-x[..., depth // 2 :], x[..., : depth // 2]], -1) * sin

    def remember(name: str, new: Value) -> Value:
        """Appends to a cache that stays on the device, and gives all that it holds."""
        cache = g.input(name, dtype, [groups, capacity, depth])
        longer = andon.update_slice(cache, new, axis=1, start=past)
        g.update(cache, longer)
        return andon.narrow(longer, 1, 0, past + seq)

    x = weights["model.embed_tokens.weight"][tokens].astype(dtype)
    for i in range(config["num_hidden_layers"]):
        layer = f"model.layers.{i}"
        h = norm(x, f"{layer}.input_layernorm")
        q, k, v = (by_head(linear(h, f"{layer}.self_attn.{part}_proj")) for part in "qkv")
        keys, values = remember(f"keys{i}", rotate(k)), remember(f"values{i}", v)
        mixed = andon.attention(rotate(q), keys, values, causal=True, offset=past)
        mixed = andon.transpose(mixed, [1, 0, 2]).reshape(seq, heads * depth)
        x = x + linear(mixed, f"{layer}.self_attn.o_proj")
        h = norm(x, f"{layer}.post_attention_layernorm")
        h = andon.silu(linear(h, f"{layer}.mlp.gate_proj")) * linear(h, f"{layer}.mlp.up_proj")
        x = x + linear(h, f"{layer}.mlp.down_proj")

    last = norm(andon.narrow(x, 0, seq - 1, 1), "model.norm")
    logits = linear(last, "lm_head" if "lm_head.weight" in weights else "model.embed_tokens")
    g.output("next", sample(logits[0].astype(andon.f32), seed, how))
    return g


def empty_caches(model: andon.Executable) -> list[andon.Tensor]:
    return [andon.Tensor.empty(port.dtype, port.shape, model.device) for port in model.inputs[2:]]


def generate(
    model: andon.Executable, caches: list[andon.Tensor], prompt: list[int], seed: int = 0
) -> Iterator[int]:
    """The tokens that follow `prompt`, until the caches are full."""
    waiting, past, token = np.array(prompt, np.int64), 0, np.empty(1, np.int64)
    while past + len(waiting) <= caches[0].shape[1]:
        chunk, waiting = waiting[:LONGEST_CHUNK], waiting[LONGEST_CHUNK:]
        draw = np.array((seed << 32) + past, np.int64)
        model.run([chunk, draw, *caches], [token], sizes={"past": past})
        past += len(chunk)
        if len(waiting) == 0:
            waiting = token.copy()
            yield int(token[0])


def checkpoint_folder(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.json", "model*.safetensors"]))


def load(folder: Path) -> tuple[dict[str, Any], dict[str, andon.Tensor]]:
    """The configuration, and the weights mapped into memory as they are stored."""
    config = json.loads((folder / "config.json").read_bytes())
    # Other families have the same tensors but other mathematics, and would give wrong text.
    windowed = config.get("sliding_window") and config.get("use_sliding_window", True)
    if config.get("model_type") not in ("llama", "mistral", "qwen2") or windowed:
        raise ValueError(f"{folder} holds a {config.get('model_type')} model that is not a Llama")
    index = folder / "model.safetensors.index.json"
    return config, andon.load_safetensors(index if index.exists() else folder / "model.safetensors")


def main() -> None:
    from tokenizers import Tokenizer
    from tokenizers.decoders import DecodeStream

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a Hugging Face name, or a folder")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=128, help="the most to generate")
    parser.add_argument("--temperature", type=float, default=0, help="0 is greedy")
    parser.add_argument("--top-k", type=int, default=50, help="0 keeps every token")
    parser.add_argument("--top-p", type=float, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--dtype", choices=["f32", "f16", "bf16"], default="f32", help="to compute in"
    )
    parser.add_argument("--save", metavar="FILE.andon", help="save the graph, for generate.cpp")
    given = parser.parse_args()
    if given.temperature < 0 or given.top_k < 0 or given.tokens < 1 or not 0 < given.top_p <= 1:
        parser.error("it needs --temperature and --top-k >= 0, --tokens >= 1 and --top-p in (0, 1]")

    folder = checkpoint_folder(given.model)
    config, tensors = load(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode(given.prompt).ids
    if not prompt:
        parser.error("the prompt has no tokens")
    how = Sampling(given.temperature, given.top_k, given.top_p)
    capacity = len(prompt) + given.tokens - 1
    graph = llama(config, tensors, getattr(andon, given.dtype), capacity, how)
    if given.save:
        graph.save(given.save)
    model = andon.compile(graph, device=given.device)
    model.prepare(seq=(1, 1), past=(0, capacity - 1))

    text, ends = DecodeStream(skip_special_tokens=True), np.ravel(config.get("eos_token_id", []))
    for token in prompt:
        print(text.step(tokenizer, token) or "", end="")
    for token in generate(model, empty_caches(model), prompt, given.seed):
        if token in ends:
            break
        print(text.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    try:
        main()
    except (andon.Error, OSError, ValueError) as error:
        sys.exit(f"generate.py: {error}")
