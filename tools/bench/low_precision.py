"""Times the CPU's products of bf16 and of bytes, and its attention in bf16, beside PyTorch.

    ./dev bench low_precision [--threads 1 16] [--only TEXT]

These are what AMX speeds up, and ANDON_AMX=0 shows by how much. PyTorch runs them in oneDNN, which
uses AMX too. It has no block formats, so beside those it multiplies their values in bf16. Guards
are on, and every result is checked against the peer's.
"""

import argparse
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from report import Results, Row, add_output_options, write_outputs
from vision import check, milliseconds, threads_text

import andon


@dataclass
class Job:
    graph: andon.Graph
    inputs: list[torch.Tensor]
    operations: int
    peer: Callable[[], torch.Tensor]
    tolerance: float
    goal: float = 0.8  # Of the peer's speed, where the processor has AMX.


def random_bf16(*shape: int) -> torch.Tensor:
    return torch.randn(*shape).bfloat16()


def product(m: int, n: int, k: int, transposed: bool = False) -> Job:
    a, b = random_bf16(m, k), random_bf16(n, k) if transposed else random_bf16(k, n)
    graph = andon.Graph()
    left, right = graph.input("a", andon.bf16, a.shape), graph.input("b", andon.bf16, b.shape)
    graph.output("y", left @ (right.mT if transposed else right))
    return Job(graph, [a, b], 2 * m * n * k, partial(torch.mm, a, b.T if transposed else b), 1e-2)


def layer(m: int, n: int, k: int) -> Job:
    x, w, bias = random_bf16(m, k), random_bf16(n, k) / k**0.5, random_bf16(n)
    graph = andon.Graph()
    y = graph.input("x", andon.bf16, x.shape) @ graph.weight("w", andon.Tensor(w)).mT
    graph.output("y", andon.gelu(y + graph.weight("bias", andon.Tensor(bias))))
    # This is the op that Inductor calls for a frozen layer, on a weight that is packed once.
    ops = torch.ops.mkldnn
    if not ops._is_mkldnn_bf16_supported():
        return Job(graph, [x], 2 * m * n * k, lambda: F.gelu(F.linear(x, w, bias)), 2e-2)
    packed = ops._reorder_linear_weight(w, m)
    peer = partial(ops._linear_pointwise, x, packed, bias, "gelu", [], "none")
    return Job(graph, [x], 2 * m * n * k, peer, 2e-2)


def attention(heads: int, length: int, depth: int, causal: bool = False) -> Job:
    tensors = [random_bf16(1, heads, length, depth) for _ in "qkv"]
    graph = andon.Graph()
    q, k, v = (graph.input(name, andon.bf16, tensors[0].shape) for name in "qkv")
    graph.output("y", andon.attention(q, k, v, causal=causal))
    operations = (2 if causal else 4) * heads * length * length * depth
    peer = partial(F.scaled_dot_product_attention, *tensors, is_causal=causal)
    return Job(graph, tensors, operations, peer, 2e-2)


def integer_product(m: int, n: int, k: int) -> Job:
    x, codes = (torch.randint(-128, 128, (rows, k), dtype=torch.int8) for rows in (m, n))
    graph = andon.Graph()
    w = graph.weight("w", andon.from_codes(codes.numpy(), np.ones(1, np.float32), bits=8))
    y = graph.input("x", andon.i8, x.shape).astype(andon.f32) @ w.mT
    graph.output("y", y.astype(andon.i32))
    return Job(graph, [x], 2 * m * n * k, partial(torch._int_mm, x, codes.T), 0)


def quantized_product(block_format: str, m: int, n: int, k: int) -> Job:
    graph = andon.Graph()
    x, w = random_bf16(m, k), andon.quantize(torch.randn(n, k).numpy(), block_format)
    graph.output(
        "y", graph.input("x", andon.bf16, x.shape) @ graph.weight("w", w).astype(andon.bf16).mT
    )
    peer = partial(F.linear, x, torch.from_dlpack(w.astype(andon.f32)).bfloat16())
    return Job(graph, [x], 2 * m * n * k, peer, 2e-2, goal=0)


JOBS: dict[str, Callable[[], Job]] = {
    "bf16 matmul 4096x4096x4096": partial(product, 4096, 4096, 4096),
    "bf16 matmul 4096x4096x4096, B as [n, k]": partial(product, 4096, 4096, 4096, True),
    "bf16 matmul 1000x999x1001": partial(product, 1000, 999, 1001),
    "bf16 matmul 256x256x256": partial(product, 256, 256, 256),
    "bf16 layer 512x3072x768 with bias and GELU": partial(layer, 512, 3072, 768),
    "bf16 attention 16x2048x64": partial(attention, 16, 2048, 64),
    "bf16 causal attention 16x2048x128": partial(attention, 16, 2048, 128, True),
    "exact i8 matmul 1024x4096x1024": partial(integer_product, 1024, 4096, 1024),
    "bf16 by q8_0, matmul 512x2048x2048": partial(quantized_product, "q8_0", 512, 2048, 2048),
    "bf16 by q4_0, matmul 512x2048x2048": partial(quantized_product, "q4_0", 512, 2048, 2048),
}


def first_output(executable: andon.Executable, inputs: list[torch.Tensor]) -> Any:
    return executable.run(inputs)[0]


def rows(name: str, job: Job, arguments: argparse.Namespace) -> Iterator[Row]:
    has_amx = "amx_bf16" in Path("/proc/cpuinfo").read_text(encoding="utf-8")
    for threads in arguments.threads:
        torch.set_num_threads(threads)
        executable = andon.compile(job.graph, device="cpu", threads=threads)
        ours = partial(first_output, executable, job.inputs)
        check(name, ours().float(), job.peer().float(), job.tolerance)
        times = milliseconds({"andon": ours, "peer": job.peer}, arguments.seconds, threads)
        rate, peer_rate = (job.operations / times[side] / 1e6 for side in ("andon", "peer"))
        goal = job.goal * peer_rate if has_amx and job.goal else None
        yield Row(threads_text(threads), name, "GFLOP/s", rate, peer_rate, "PyTorch", goal=goal)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, cores}))
    parser.add_argument("--only", default="", help="run the rows whose names hold this text")
    parser.add_argument("--seconds", type=float, default=0.2, help="for each turn")
    add_output_options(parser)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    machine = f"{andon.devices()[0].name}, beside PyTorch {version('torch')}."
    results = Results("low_precision", machine, "./dev bench low_precision")
    print(machine)
    for name, make in JOBS.items():
        for row in rows(name, make(), arguments) if arguments.only in name else ():
            print(f"{row.group:<11}{row}", flush=True)
            results.rows.append(row)
    write_outputs(results, arguments)


if __name__ == "__main__":
    main()
