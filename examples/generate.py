"""Streams text from a Llama-family checkpoint: a Hugging Face name, a folder or a GGUF file.

python examples/generate.py HuggingFaceTB/SmolLM2-135M-Instruct "The sea is salty because"
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from checkpoints import Checkpoint, gguf_name, load

import andon
from andon import Value

LONGEST_CHUNK = 512  # A longer prompt is read in several calls.


@dataclass
class Sampling:
    temperature: float = 0  # At 0 the likeliest token is always taken.
    top_k: int = 50
    top_p: float = 1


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
    model: Checkpoint, dtype: andon.DType, capacity: int, how: Sampling | None
) -> andon.Graph:
    """Reads `tokens` at the positions from `past` on, and gives the token that follows them.

    With no way of sampling, it gives the logits at every position.
    """
    half = len(model.frequencies)
    seq, past, depth = andon.Size.named("seq"), andon.Size.named("past"), 2 * half
    g = andon.Graph()
    tokens, seed = g.input("tokens", andon.i64, [seq]), g.input("seed", andon.i64, [])
    weights = {gguf_name(name): g.weight(name, tensor) for name, tensor in model.tensors.items()}

    def linear(x: Value, name: str) -> Value:
        y = x @ weights[f"{name}.weight"].astype(dtype).mT
        return y + weights[f"{name}.bias"].astype(dtype) if f"{name}.bias" in weights else y

    def norm(x: Value, name: str) -> Value:
        return andon.rms_norm(x, weights[f"{name}.weight"].astype(dtype), model.epsilon)

    def by_head(x: Value) -> Value:
        return andon.transpose(x.reshape(seq, -1, depth), [1, 0, 2])

    # The rotary embedding turns each pair of a head's elements by an angle of its own.
    pairs, axis = ([half, 2], -1) if model.pairs_are_adjacent else ([2, half], -2)
    frequencies = np.stack([model.frequencies] * 2, axis).ravel().astype(np.float32)
    angles = (g.arange(seq) + past).astype(andon.f32)[:, None] * g.constant(frequencies)
    cos, sin = andon.cos(angles).astype(dtype), andon.sin(angles).astype(dtype)

    def rotate(x: Value) -> Value:
        first, second = (andon.narrow(x.reshape(-1, seq, *pairs), axis, i, 1) for i in (0, 1))
        return x * cos + andon.concat([-second, first], axis).reshape(*x.shape) * sin

    def remember(name: str, new: Value) -> Value:
        """Appends to a cache that stays on the device, and gives all that it holds."""
        cache = g.input(name, dtype, [model.key_heads, capacity, depth])
        longer = andon.update_slice(cache, new, axis=1, start=past)
        g.update(cache, longer)
        return andon.narrow(longer, 1, 0, past + seq)

    x = weights["token_embd.weight"][tokens].astype(dtype)
    for i in range(model.layers):
        h = norm(x, f"blk.{i}.attn_norm")
        q, k, v = (by_head(linear(h, f"blk.{i}.attn_{part}")) for part in "qkv")
        keys, values = remember(f"keys{i}", rotate(k)), remember(f"values{i}", v)
        mixed = andon.attention(rotate(q), keys, values, causal=True, offset=past)
        mixed = andon.transpose(mixed, [1, 0, 2]).reshape(seq, model.heads * depth)
        x = x + linear(mixed, f"blk.{i}.attn_output")
        h = norm(x, f"blk.{i}.ffn_norm")
        h = andon.silu(linear(h, f"blk.{i}.ffn_gate")) * linear(h, f"blk.{i}.ffn_up")
        x = x + linear(h, f"blk.{i}.ffn_down")

    x = norm(x if how is None else andon.narrow(x, 0, seq - 1, 1), "output_norm")
    logits = linear(x, "output" if "output.weight" in weights else "token_embd").astype(andon.f32)
    if how is None:
        g.output("logits", logits)
    else:
        g.output("next", sample(logits[0], seed, how))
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


def main() -> None:
    from tokenizers.decoders import DecodeStream

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a Hugging Face name, a folder or a GGUF file")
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
    parser.add_argument("--precision", default="exact", help="i8 is faster on quantised weights")
    parser.add_argument("--save", metavar="FILE.andon", help="save the graph, for generate.cpp")
    given = parser.parse_args()
    if given.temperature < 0 or given.top_k < 0 or given.tokens < 1 or not 0 < given.top_p <= 1:
        parser.error("it needs --temperature and --top-k >= 0, --tokens >= 1 and --top-p in (0, 1]")

    checkpoint = load(given.model)
    tokenizer = checkpoint.tokenizer()
    prompt = tokenizer.encode(given.prompt).ids
    if not prompt:
        parser.error("the prompt has no tokens")
    how = Sampling(given.temperature, given.top_k, given.top_p)
    capacity = len(prompt) + given.tokens - 1
    graph = llama(checkpoint, getattr(andon, given.dtype), capacity, how)
    if given.save:
        graph.save(given.save)
    model = andon.compile(graph, device=given.device, precision=given.precision)
    model.prepare(seq=(1, 1), past=(0, capacity - 1))

    text = DecodeStream(skip_special_tokens=True)
    for token in prompt:
        print(text.step(tokenizer, token) or "", end="")
    for token in generate(model, empty_caches(model), prompt, given.seed):
        if token in checkpoint.end_tokens:
            break
        print(text.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    try:
        main()
    except (andon.Error, OSError, ValueError) as error:
        sys.exit(f"generate.py: {error}")
