"""A GGUF model's perplexity on a text, beside llama.cpp's on the same file and tokens."""

import argparse
import json
import re
import subprocess
from pathlib import Path
from typing import Literal

import numpy as np
from llama_example import example

import andon

CONTEXT = 512


def ours(given: argparse.Namespace, tokens: list[int], precision: Literal["exact", "i8"]) -> float:
    """By llama-perplexity's method: each chunk stands alone, and its second half is scored."""
    graph = example.llama(example.load(given.file), getattr(andon, given.dtype), CONTEXT, None)
    model = andon.compile(graph, device=given.device, precision=precision)
    caches, losses = example.empty_caches(model), []
    metadata = andon.load_gguf(given.file).metadata

    def logits(part: np.ndarray, past: int) -> np.ndarray:
        return np.asarray(model.run([part, np.array(0), *caches], sizes={"past": past})[0])

    for chunk in np.reshape(tokens[: given.chunks * CONTEXT], (-1, CONTEXT)):
        if metadata.get("tokenizer.ggml.add_bos_token"):
            chunk[0] = metadata["tokenizer.ggml.bos_token_id"]
        half = CONTEXT // 2
        logits(chunk[:half], 0)
        for past in range(half, CONTEXT - 1, given.step):
            end = min(past + given.step, CONTEXT - 1)
            scores = logits(chunk[past:end], past).astype(np.float64)
            most = scores.max(-1)
            totals = most + np.log(np.exp(scores - most[:, None]).sum(-1))
            losses.append(totals - scores[np.arange(end - past), chunk[past + 1 : end + 1]])
    return float(np.exp(np.concatenate(losses).mean()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a GGUF file")
    parser.add_argument("text", type=Path)
    parser.add_argument("--llama-cpp", type=Path, required=True, help="the folder of its programs")
    parser.add_argument("--chunks", type=int, default=8, help=f"of {CONTEXT} tokens")
    parser.add_argument("--step", type=int, default=CONTEXT, help="scored tokens in each call")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", choices=["f32", "f16"], default="f32", help="to compute in")
    given = parser.parse_args()

    def peer(program: str, *options: str) -> subprocess.CompletedProcess[str]:
        command = [given.llama_cpp / program, "-m", given.file, "-f", given.text, *options]
        return subprocess.run(command, capture_output=True, text=True, check=True)

    tokens = json.loads(peer("llama-tokenize", "--ids").stdout)
    if len(tokens) < given.chunks * CONTEXT:
        parser.error(f"the text has only {len(tokens)} tokens")
    log = peer("llama-perplexity", "-c", str(CONTEXT), "--chunks", str(given.chunks)).stderr
    [theirs] = map(float, re.findall(r"Final estimate: PPL = ([\d.]+)", log))
    print(f"{'llama.cpp':16}{theirs:8.3f}")
    for precision in ("exact", "i8"):
        figure = ours(given, tokens, precision)
        print(f"{'Andon, ' + precision:16}{figure:8.3f}{figure / theirs - 1:+8.2%}", flush=True)


if __name__ == "__main__":
    main()
