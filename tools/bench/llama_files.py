"""GGUF files of random weights, with the shapes and the mixes of formats that people ship."""

import itertools
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np


class Shape(NamedTuple):
    layers: int
    width: int
    inner: int  #: The width of the feed-forward part.
    heads: int
    key_heads: int
    vocabulary: int
    is_tied: bool  #: Whether the embedding is also the last product's matrix.


SHAPES = {
    "llama-3.2-1b": Shape(16, 2048, 8192, 32, 8, 128256, True),
    "llama-3.1-8b": Shape(32, 4096, 14336, 32, 8, 128256, False),
    "smollm2-135m": Shape(30, 576, 1536, 9, 3, 49152, True),
}
MIXES = ("f16", "q8_0", "q4_0", "q4_k_m")

# Drawing a billion numbers is slow, so a pool of blocks repeats. Its prime length fits no row.
_POOL_BLOCKS = {"F16": 4_000_037, "Q8_0": 125_003, "Q4_0": 125_003, "Q4_K": 15_629, "Q6_K": 15_629}


def _pool(kind: str) -> Any:
    """Rows of bytes, each a block whose values are centred, with a deviation of about 0.02."""
    random, count = np.random.default_rng(0), _POOL_BLOCKS[kind]
    size, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    if not kind.endswith("_K"):
        values = random.standard_normal((count, size), np.float32) * 0.02
        return gguf.quantize(values, gguf.GGMLQuantizationType[kind]).view(np.uint8)
    # The gguf package can't round to these, so their codes are drawn and their scales set.
    blocks = random.integers(0, 256, (count, block_bytes), np.uint8)
    if kind == "Q4_K":
        blocks[:, :4] = np.array([1e-4, 7.5e-4], np.float16).view(np.uint8)
        blocks[:, 4:16] = 0xAA  # Each group's scale and minimum are 42.
    else:
        blocks[:, -2:] = np.array([1.5e-5], np.float16).view(np.uint8)
    return blocks


def _format_of(name: str, layer: int, shape: Shape, mix: str) -> str:
    """What llama-quantize picks for a matrix whose rows are whole blocks."""
    if mix in ("f16", "q8_0"):
        return mix.upper()
    if name == ("token_embd" if shape.is_tied else "output"):
        return "Q6_K"
    if mix == "q4_0":
        return "Q4_0"
    eighth = shape.layers // 8
    is_finer = not eighth <= layer < 7 * shape.layers // 8 or (layer - eighth) % 3 == 2
    return "Q6_K" if is_finer and name in ("attn_v", "ffn_down") else "Q4_K"


def write_random_llama(path: Path, shape: Shape, mix: str) -> None:
    layers, width, inner, heads, key_heads, vocabulary, is_tied = shape
    if mix.startswith("q4") and (width % 256 or inner % 256):
        raise SystemExit(f"{mix} has blocks of 256, which don't divide this shape's rows")
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(131072)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_dimension_count(width // heads)
    writer.add_vocab_size(vocabulary)
    writer.add_tokenizer_model("no_vocab")

    pools: dict[str, Any] = {}
    starts = itertools.count(0, 13)

    def add_matrix(prefix: str, name: str, rows: int, columns: int, layer: int = 0) -> None:
        kind = _format_of(name, layer, shape, mix)
        if kind not in pools:
            pools[kind] = _pool(kind)
        stored = gguf.GGMLQuantizationType[kind]
        in_bytes = gguf.quants.quant_shape_to_byte_shape((rows, columns), stored)
        blocks = np.resize(pools[kind][next(starts) :], in_bytes)
        writer.add_tensor(f"{prefix}{name}.weight", blocks, raw_dtype=stored)

    ones, narrow = np.ones(width, np.float32), width // heads * key_heads
    for name in ["token_embd"] if is_tied else ["token_embd", "output"]:
        add_matrix("", name, vocabulary, width)
    writer.add_tensor("output_norm.weight", ones)
    for i in range(layers):
        writer.add_tensor(f"blk.{i}.attn_norm.weight", ones)
        writer.add_tensor(f"blk.{i}.ffn_norm.weight", ones)
        for name, rows, columns in [
            ("attn_q", width, width),
            ("attn_k", narrow, width),
            ("attn_v", narrow, width),
            ("attn_output", width, width),
            ("ffn_gate", inner, width),
            ("ffn_up", inner, width),
            ("ffn_down", width, inner),
        ]:
            add_matrix(f"blk.{i}.", name, rows, columns, i)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
