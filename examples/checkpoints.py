"""Reads a Llama-family checkpoint for generate.py: Hugging Face's files, or a GGUF file."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import andon

# What Hugging Face calls each tensor of a layer, and what GGUF does.
LAYER_TENSORS = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
OTHER_TENSORS = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
}


@dataclass
class Checkpoint:
    path: Path
    tensors: Mapping[str, andon.Tensor]  # Mapped into memory, as they are stored.
    layers: int
    heads: int
    key_heads: int
    epsilon: float
    frequencies: Any  # Of the rotary embedding: one for each pair of a head's elements.
    pairs_are_adjacent: bool  # Otherwise they are half a head apart.
    end_tokens: list[int]

    def tokenizer(self) -> Any:
        if self.path.is_dir():
            from tokenizers import Tokenizer

            return Tokenizer.from_file(str(self.path / "tokenizer.json"))
        from transformers import AutoTokenizer

        folder, file = self.path.parent, self.path.name
        return AutoTokenizer.from_pretrained(folder, gguf_file=file).backend_tokenizer


def gguf_name(name: str) -> str:
    """GGUF's name for a tensor of either kind of checkpoint."""
    stem, _, kind = name.rpartition(".")
    if layer := re.fullmatch(r"model\.layers\.(\d+)\.(.+)", stem):
        return f"blk.{layer[1]}.{LAYER_TENSORS.get(layer[2], layer[2])}.{kind}"
    return f"{OTHER_TENSORS.get(stem, stem)}.{kind}"


def rotary_frequencies(base: float, depth: int) -> Any:
    return base ** -(np.arange(0, depth, 2) / depth)


def from_folder(folder: Path) -> Checkpoint:
    config = json.loads((folder / "config.json").read_bytes())
    # Other families have the same tensors but other mathematics, and would give wrong text.
    windowed = config.get("sliding_window") and config.get("use_sliding_window", True)
    if config.get("model_type") not in ("llama", "mistral", "qwen2") or windowed:
        raise ValueError(f"{folder} holds a {config.get('model_type')} model that is not a Llama")

    heads = config["num_attention_heads"]
    rope = {**config, **(config.get("rope_parameters") or config.get("rope_scaling") or {})}
    depth = config.get("head_dim") or config["hidden_size"] // heads
    frequencies = rotary_frequencies(rope.get("rope_theta", 1e4), depth)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "llama3":  # Long waves are stretched, short ones kept, and those between blended.
        turns = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
        ends = [rope["low_freq_factor"], rope["high_freq_factor"]]
        frequencies = frequencies * np.interp(turns, ends, [1 / rope["factor"], 1])
    elif kind != "default":
        raise ValueError(f"the rotary embedding {kind!r} is not one that this example knows")

    index = folder / "model.safetensors.index.json"
    return Checkpoint(
        folder,
        andon.load_safetensors(index if index.exists() else folder / "model.safetensors"),
        layers=config["num_hidden_layers"],
        heads=heads,
        key_heads=config.get("num_key_value_heads", heads),
        epsilon=config["rms_norm_eps"],
        frequencies=frequencies,
        pairs_are_adjacent=False,
        end_tokens=np.ravel(config.get("eos_token_id", [])).tolist(),
    )


def from_gguf(path: Path) -> Checkpoint:
    file = andon.load_gguf(path)
    family = file.metadata.get("general.architecture")
    config = {key.removeprefix(f"{family}."): value for key, value in file.metadata.items()}
    if family not in ("llama", "qwen2") or config.get("expert_count"):
        raise ValueError(f"{path} holds a {family} model that is not a Llama")
    if file.unsupported:
        formats = ", ".join(sorted(set(file.unsupported.values())))
        raise ValueError(f"{path} has tensors in formats that Andon lacks: {formats}")
    if (kind := config.get("rope.scaling.type", "none")) != "none":
        raise ValueError(f"the rotary embedding {kind!r} is not one that this example knows")

    heads = config["attention.head_count"]
    depth = config.get("attention.key_length", config["embedding_length"] // heads)
    if config.get("rope.dimension_count", depth) != depth:
        raise ValueError(f"{path} rotates only a part of each head, which this example doesn't")
    tensors = dict(file.tensors)
    stretches = np.asarray(tensors.pop("rope_freqs.weight", 1))
    ends = ["tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id"]
    return Checkpoint(
        path,
        tensors,
        layers=config["block_count"],
        heads=heads,
        key_heads=config.get("attention.head_count_kv", heads),
        epsilon=config["attention.layer_norm_rms_epsilon"],
        frequencies=rotary_frequencies(config.get("rope.freq_base", 1e4), depth) / stretches,
        pairs_are_adjacent=family == "llama",  # The converter reorders a Llama's Q and K.
        end_tokens=[config[key] for key in ends if key in config],
    )


def load(name: str | Path) -> Checkpoint:
    """`name` is a GGUF file, a folder, or a model's name at Hugging Face."""
    path = Path(name)
    if path.is_dir():
        return from_folder(path)
    if path.exists() or path.suffix == ".gguf":
        return from_gguf(path)
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "model*.safetensors"]
    return from_folder(Path(snapshot_download(str(name), allow_patterns=wanted)))
