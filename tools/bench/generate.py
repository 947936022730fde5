"""Times examples/generate.py's graph beside llama.cpp, on the same random weights in f16."""

import argparse
import itertools
import json
import runpy
import statistics
import subprocess
import tempfile
import time
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np

import andon

example = types.SimpleNamespace(
    **runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples/generate.py"))
)

# Layers, width, the width of the feed-forward part, query heads, key heads, vocabulary.
SHAPES = {
    "llama-3.2-1b": (16, 2048, 8192, 32, 8, 128256),
    "smollm2-135m": (30, 576, 1536, 9, 3, 49152),
}
TOKENS = 128  # As many as llama-bench times.
GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def random_model(shape: str) -> tuple[dict[str, Any], dict[str, Any]]:
    layers, width, inner, heads, groups, vocabulary = SHAPES[shape]
    config = {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_key_value_heads": groups,
        "rms_norm_eps": 1e-5,
    }
    # Drawing a billion numbers is slow, so a block repeats. Its prime length fits no row.
    block = (np.random.default_rng(0).standard_normal(4_000_037) * 0.02).astype(np.float16)
    starts = itertools.count(0, 1009)

    def matrix(rows: int, columns: int) -> Any:
        return np.resize(block[next(starts) :], (rows, columns))

    ones, narrow = np.ones(width, np.float32), width // heads * groups
    tensors = {"model.embed_tokens": matrix(vocabulary, width), "model.norm": ones}
    for i in range(layers):
        layer = {
            "input_layernorm": ones,
            "post_attention_layernorm": ones,
            "self_attn.q_proj": matrix(width, width),
            "self_attn.k_proj": matrix(narrow, width),
            "self_attn.v_proj": matrix(narrow, width),
            "self_attn.o_proj": matrix(width, width),
            "mlp.gate_proj": matrix(inner, width),
            "mlp.up_proj": matrix(inner, width),
            "mlp.down_proj": matrix(width, inner),
        }
        tensors |= {f"model.layers.{i}.{name}": tensor for name, tensor in layer.items()}
    return config, {f"{name}.weight": tensor for name, tensor in tensors.items()}


def write_gguf(path: Path, shape: str, tensors: dict[str, Any]) -> None:
    import gguf

    layers, width, inner, heads, groups, vocabulary = SHAPES[shape]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(131072)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(heads)
    writer.add_head_count_kv(groups)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_dimension_count(width // heads)
    writer.add_vocab_size(vocabulary)
    writer.add_tokenizer_model("no_vocab")
    for name, tensor in tensors.items():
        theirs = name
        for old, new in GGUF_NAMES.items():
            theirs = theirs.replace(old, new)
        writer.add_tensor(theirs, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_cpp(given: argparse.Namespace, tensors: dict[str, Any]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.gguf"
        write_gguf(path, given.shape, tensors)
        on_cpu = given.device == "cpu"
        command = [given.llama_bench, "-m", path, "-fa", 1, "-o", "json", "-t", given.threads]
        command += ["-ngl", 0 if on_cpu else 99]

        def rates(*options: Any) -> list[float]:
            printed = subprocess.check_output([str(word) for word in (*command, *options)])
            return [statistics.median(row["samples_ts"]) for row in json.loads(printed)]

        depths = ",".join(map(str, given.after))
        tokens = rates("-p", 0, "-n", TOKENS, "-d", depths, "-r", given.repeats)
        # Its first prompts on Vulkan run at a third of its speed.
        prompts = rates("-n", 0, "-p", "512,512", "-r", given.repeats if on_cpu else 30)
    rows = {f"tokens/s after {past}": rate for past, rate in zip(given.after, tokens, strict=True)}
    return rows | {"tokens/s of a prompt of 512": prompts[1]}


class Generator:
    def __init__(
        self, given: argparse.Namespace, graph: andon.Graph, guard: Literal["on", "off"]
    ) -> None:
        self.model = andon.compile(graph, device=given.device, threads=given.threads, guard=guard)
        self.caches = example.empty_caches(self.model)
        self.model.prepare(seq=1, past=(0, self.caches[0].shape[1] - 1))

    def seconds(self, past: int, count: int) -> tuple[list[float], list[int]]:
        """The time of each of `count` tokens that follow a prompt of `past`, and the tokens."""
        prompt = np.random.default_rng(1).integers(0, 1000, past).tolist()
        stream = example.generate(self.model, self.caches, prompt)
        tokens, times = [next(stream)], [time.perf_counter()]
        for token in itertools.islice(stream, count):
            times.append(time.perf_counter())
            tokens.append(token)
        return np.diff(times).tolist(), tokens

    def token_rate(self, past: int, repeats: int) -> float:
        runs = [self.seconds(past, TOKENS)[0] for _ in range(repeats)]
        return statistics.median(TOKENS / sum(seconds) for seconds in runs)

    def prompt_rate(self, repeats: int) -> float:
        times = []
        for _ in range(repeats + 1):
            start = time.perf_counter()
            self.seconds(512, 0)
            times.append(time.perf_counter() - start)
        return 512 / statistics.median(times[1:])

    def one_token(self, past: int) -> tuple[dict[str, Any], dict[str, int]]:
        tensors = [np.zeros(1, np.int64), np.array(0), *self.caches]
        names = [port.name for port in self.model.inputs]
        return dict(zip(names, tensors, strict=True)), {"past": past}


def ours(
    given: argparse.Namespace, config: dict[str, Any], tensors: dict[str, Any]
) -> Iterator[tuple[str, float]]:
    capacity = max(*given.after, 512) + max(given.tokens, TOKENS) + 1
    graph = example.llama(
        config, tensors, getattr(andon, given.dtype), capacity, example.Sampling()
    )
    guarded = Generator(given, graph, "on")
    for past in given.after:
        yield f"tokens/s after {past}", guarded.token_rate(past, given.repeats)
    yield "tokens/s of a prompt of 512", guarded.prompt_rate(given.repeats)
    first = given.after[0]
    inputs, sizes = guarded.one_token(first)
    kernels = guarded.model.plan(inputs, sizes)["kernels"]
    yield "kernels a layer", len(kernels) / config["num_hidden_layers"]
    if given.profile:
        print(guarded.model.profile(inputs, sizes=sizes, ceiling=False))
    if given.rates_only:
        return

    seconds, tokens = guarded.seconds(first, given.tokens)
    yield f"slowest of {given.tokens} over the median", max(seconds) / statistics.median(seconds)
    unguarded = Generator(given, graph, "off")
    if unguarded.seconds(first, given.tokens)[1] != tokens:
        raise SystemExit("the tokens differ with and without guards")
    pairs = [[each.token_rate(first, 1) for each in (unguarded, guarded)] for _ in range(5)]
    yield "guards' cost, %", statistics.median(100 * (off / on - 1) for off, on in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="llama-3.2-1b")
    parser.add_argument("--device", default="vulkan")
    parser.add_argument("--dtype", choices=["f32", "f16"], default="f16", help="to compute in")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--after", type=int, nargs="+", default=[512, 8000], help="context lengths")
    parser.add_argument("--tokens", type=int, default=1000, help="to find the slowest among")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--rates-only", action="store_true", help="omit the slowest token and the guards' cost"
    )
    parser.add_argument("--profile", action="store_true", help="print one token's kernels")
    parser.add_argument("--llama-bench", metavar="PATH", help="built for this device; needs gguf")
    given = parser.parse_args()

    config, tensors = random_model(given.shape)
    peer = llama_cpp(given, tensors) if given.llama_bench else {}
    print(f"{'':34}{'Andon':>10}{'llama.cpp':>11}")
    for name, figure in ours(given, config, tensors):  # On a CPU, all of them take minutes.
        beside = f"{peer[name]:11.1f}{figure / peer[name]:7.2f}x" if name in peer else ""
        print(f"{name:34}{figure:10.1f}{beside}", flush=True)


if __name__ == "__main__":
    main()
