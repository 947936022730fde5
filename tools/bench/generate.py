"""Times examples/generate.py's graph beside llama.cpp, on the same GGUF file."""

import argparse
import itertools
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
from llama_example import example
from llama_files import MIXES, SHAPES, write_random_llama

import andon


def llama_cpp(given: argparse.Namespace, path: Path) -> dict[str, float]:
    on_cpu = given.device == "cpu"
    command = [given.llama_bench, "-m", path, "-fa", 1, "-o", "json", "-t", given.threads]
    command += ["-ngl", 0 if on_cpu else 99]

    def rates(*options: Any) -> list[float]:
        printed = subprocess.check_output([str(word) for word in (*command, *options)])
        return [statistics.median(row["samples_ts"]) for row in json.loads(printed)]

    depths = ",".join(map(str, given.after))
    tokens = rates("-p", 0, "-n", given.timed, "-d", depths, "-r", given.repeats)
    # Its first prompts on Vulkan run at a third of its speed.
    lengths, repeats = ("512", given.repeats) if on_cpu else ("512,512", 30)
    prompts = rates("-n", 0, "-p", lengths, "-r", repeats)
    rows = {f"tokens/s after {past}": rate for past, rate in zip(given.after, tokens, strict=True)}
    return rows | {"tokens/s of a prompt of 512": prompts[-1]}


class Generator:
    def __init__(
        self, given: argparse.Namespace, graph: andon.Graph, guard: Literal["on", "off"]
    ) -> None:
        self.timed = given.timed
        self.model = andon.compile(
            graph,
            device=given.device,
            threads=given.threads,
            precision=given.precision,
            guard=guard,
        )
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
        runs = [self.seconds(past, self.timed)[0] for _ in range(repeats)]
        return statistics.median(self.timed / sum(seconds) for seconds in runs)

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


def ours(given: argparse.Namespace, path: Path) -> Iterator[tuple[str, float]]:
    checkpoint = example.load(path)
    capacity = max(*given.after, 512) + max(given.tokens, given.timed) + 1
    graph = example.llama(checkpoint, getattr(andon, given.dtype), capacity, example.Sampling())
    guarded = Generator(given, graph, "on")
    for past in given.after:
        yield f"tokens/s after {past}", guarded.token_rate(past, given.repeats)
    yield "tokens/s of a prompt of 512", guarded.prompt_rate(given.repeats)
    first = given.after[0]
    inputs, sizes = guarded.one_token(first)
    kernels = guarded.model.plan(inputs, sizes)["kernels"]
    yield "kernels a layer", len(kernels) / checkpoint.layers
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
    parser.add_argument("--format", choices=MIXES, default="f16")
    parser.add_argument("--file", type=Path, help="a GGUF file; if it is missing, it is written")
    parser.add_argument("--precision", choices=["exact", "i8"], default="exact")
    parser.add_argument("--device", default="vulkan")
    parser.add_argument("--dtype", choices=["f32", "f16"], default="f16", help="to compute in")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--after", type=int, nargs="+", default=[512, 8000], help="context lengths")
    parser.add_argument("--tokens", type=int, default=1000, help="to find the slowest among")
    parser.add_argument("--timed", type=int, default=128, help="the tokens of one timing")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--rates-only", action="store_true", help="omit the slowest token and the guards' cost"
    )
    parser.add_argument("--profile", action="store_true", help="print one token's kernels")
    parser.add_argument("--llama-bench", metavar="PATH", help="built for this device")
    given = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        path = given.file or Path(folder) / "model.gguf"
        if not path.exists():
            write_random_llama(path, SHAPES[given.shape], given.format)
        peer = llama_cpp(given, path) if given.llama_bench else {}
        print(f"{'':34}{'Andon':>10}{'llama.cpp':>11}")
        for name, figure in ours(given, path):  # On a CPU, all of them take minutes.
            beside = f"{peer[name]:11.1f}{figure / peer[name]:7.2f}x" if name in peer else ""
            print(f"{name:34}{figure:10.1f}{beside}", flush=True)


if __name__ == "__main__":
    main()
