"""Looks for cliffs: times ordinary small graphs beside the fastest of NumPy and eager PyTorch.

    ./dev bench ordinary [--device vulkan] [--only REGEX] [--json FILE] [--publish]

On the CPU each library has one thread. On Vulkan the peer is PyTorch on CUDA, and most inputs are
16 times as large. Data is random, guards are on, and every result is checked against PyTorch's in
f64. The JSON keeps every row; docs/performance.md gets a summary and the worst.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy reads it as it loads.

import argparse
import concurrent.futures
import contextlib
import ctypes
import dataclasses
import functools
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ordinary_graphs import Case, Catalogue, Input
from ordinary_peers import ANDON, NUMPY, PYTORCH, TORCH_TYPES, UnsupportedError
from report import Results, Row, add_output_options, publish
from timing import race

import andon

GPU_BATCH = 16
CLIFF = 1.3  # A graph that takes more than this many times its peer's time falls short.
WORST_ROWS = 8
# Of max|difference| / max|expected|. Other types must be equal.
TOLERANCE = {torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 2e-2}
METHOD = {
    "cpu": "Figures are the best times of a call from Python, on one thread. Andon is given its "
    "output, and the peers allocate theirs from memory that is already mapped.",
    "gpu": "Figures are median device times between two timestamps around one call, and most "
    f"inputs are {GPU_BATCH} times the CPU's.",
}


class WrongResultError(Exception):
    pass


def arranged(tensor: Any, spec: Input) -> Any:
    if spec.layout == "channels last":
        return tensor.contiguous(memory_format=torch.channels_last)
    return tensor.mT.contiguous().mT if spec.layout == "column-major" else tensor


def random(spec: Input, generator: torch.Generator) -> Any:
    dtype = TORCH_TYPES[spec.dtype]
    options: dict[str, Any] = {"generator": generator, "device": generator.device}
    if spec.values == "distinct":
        order = torch.rand(*spec.shape[:-1], spec.below, **options).argsort()
        tensor = order[..., : spec.shape[-1]].contiguous()
    elif dtype.is_floating_point:
        tensor = torch.randn(spec.shape, **options)
        tensor = tensor.abs() + 0.1 if spec.values == "positive" else tensor
    else:
        tensor = torch.randint(2 if dtype == torch.bool else spec.below, spec.shape, **options)
    return arranged(tensor.to(dtype), spec)


def check(who: str, result: Any, expected: Any, slack: float = 1) -> None:
    if result.shape != expected.shape:
        raise WrongResultError(f"{who} gives the shape {list(result.shape)}")
    if result.dtype not in TOLERANCE and not result.dtype.is_floating_point:
        if not torch.equal(result.long(), expected.long()):
            raise WrongResultError(f"{who} differs from PyTorch")
        return
    error = float((result.double() - expected).abs().max() / expected.abs().max())
    if not error <= slack * TOLERANCE.get(result.dtype, TOLERANCE[torch.float32]):
        raise WrongResultError(f"{who} differs from PyTorch by {error:.3g}")


def cuda_seconds(call: Callable[[], object], seconds: float) -> float:
    """The median time between two timestamps around one call, which is how Andon's is taken. A CUDA
    graph holds all three, so no launch from the host lies between them.
    """
    call()
    start, end = (torch.cuda.Event(enable_timing=True, external=True) for _ in range(2))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        graph.capture_begin()
        start.record()
        call()
        end.record()
        graph.capture_end()
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(samples) < 5 or time.perf_counter() < deadline:
        graph.replay()
        torch.cuda.synchronize()
        samples.append(start.elapsed_time(end) / 1e3)
    return statistics.median(samples)


@dataclasses.dataclass
class Trial:
    """One graph, compiled and checked, with its tensors."""

    case: Case
    tensors: list[Any]
    executable: andon.Executable
    inputs: list[andon.Tensor]
    output: andon.Tensor


class Bench:
    def __init__(self, device: str, seconds: float) -> None:
        self.device = device
        self.seconds = seconds
        self.kind = "cpu" if device == "cpu" else "gpu"
        self.peer_device = "cuda" if self.kind == "gpu" and torch.cuda.is_available() else "cpu"

    def to_andon(self, tensor: Any) -> andon.Tensor:
        """With the same strides."""
        if self.kind == "cpu":
            return andon.Tensor(tensor)
        order = sorted(range(tensor.ndim), key=lambda axis: -tensor.stride(axis))
        dense = andon.Tensor(tensor.permute(order).cpu()).to(self.device)
        return (
            dense.transpose([order.index(axis) for axis in range(tensor.ndim)]) if order else dense
        )

    def expected(self, case: Case, tensors: list[Any]) -> Any:
        wide = [each.double() if each.is_floating_point() else each for each in tensors]
        return case.function(PYTORCH, *wide)

    def prepare(self, case: Case) -> Trial:
        generator = torch.Generator(self.peer_device).manual_seed(0)
        tensors = [random(spec, generator) for spec in case.inputs]
        graph = andon.Graph()
        values = [graph.input(f"x{i}", x.dtype, x.shape) for i, x in enumerate(case.inputs)]
        graph.output("y", case.function(ANDON, *values))
        executable = andon.compile(graph, device=self.device, threads=1)
        dtype = TORCH_TYPES[graph.outputs[0].dtype.name]
        expected = self.expected(case, tensors)
        # On the CPU the result lies in memory as PyTorch's does, so that both do the same work.
        # `profile`, which times a GPU, always makes it row-major.
        layout = torch.preserve_format if self.kind == "cpu" else torch.contiguous_format
        output = self.to_andon(torch.full_like(expected, 77, dtype=dtype, memory_format=layout))
        inputs = [self.to_andon(tensor) for tensor in tensors]
        executable.run(inputs, [output])
        check("Andon", output.torch().to(self.peer_device), expected)
        return Trial(case, tensors, executable, inputs, output)

    def peers(self, trial: Trial) -> dict[str, Callable[[], object]]:
        function = trial.case.function
        calls: dict[str, Callable[[], object]] = {
            "PyTorch": functools.partial(function, PYTORCH, *trial.tensors)
        }
        if self.kind == "cpu" and all(spec.dtype != "bf16" for spec in trial.case.inputs):
            call = functools.partial(function, NUMPY, *[each.numpy() for each in trial.tensors])
            with contextlib.suppress(UnsupportedError):
                result = torch.from_numpy(np.array(call()))
                # NumPy adds long columns one element at a time, which loses digits.
                check("NumPy", result, self.expected(trial.case, trial.tensors), slack=10)
                calls["NumPy"] = call
        return calls

    def measure(self, group: str, trial: Trial) -> Row:
        executable, calls = trial.executable, self.peers(trial)
        named = {f"x{i}": tensor for i, tensor in enumerate(trial.inputs)}
        run = functools.partial(executable.run, trial.inputs, [trial.output])
        if self.peer_device == "cuda":
            times = {name: cuda_seconds(call, self.seconds) for name, call in calls.items()}
            ours = executable.profile(
                named, min_seconds=self.seconds, kernels=False, ceiling=False
            )["device_seconds"]
        else:
            times = race({"Andon": run, **calls}, self.seconds)
            ours = times.pop("Andon")
        theirs, peer = min((seconds * 1e6, name) for name, seconds in times.items())
        details = {"kernels": [kernel["method"] for kernel in executable.plan(named)["kernels"]]}
        name = trial.case.name
        return Row(group, name, "µs", ours * 1e6, theirs, peer, None, CLIFF * theirs, details)

    def describe_machine(self) -> str:
        probe = andon.Tensor.empty(andon.f32, [1], self.device).device
        device = next(each for each in andon.devices() if each.id == probe)
        numpy = f"NumPy {np.__version__} and " if self.kind == "cpu" else ""
        return f"{device.name}, beside {numpy}PyTorch {torch.__version__}. {METHOD[self.kind]}"


def keep_freed_memory() -> None:
    """The peers allocate their results. This spares them the page faults of fresh memory."""
    trim_threshold, mmap_max = -1, -4  # The numbers of glibc's options.
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 1 << 30)
    libc.mallopt(mmap_max, 0)


def speed(row: Row) -> float:
    return row.speed_beside(row.peer or row.andon)


def summary(results: Results) -> Results:
    """Each group's geometric mean, and the worst rows."""

    def mean(name: str, rows: list[Row]) -> Row:
        ours = statistics.geometric_mean(row.andon for row in rows)
        theirs = statistics.geometric_mean(row.peer or row.andon for row in rows)
        short = sum(not row.meets_goal for row in rows)
        name = f"{name}, {len(rows)} graphs" + (f", {short} over {CLIFF}x slower" if short else "")
        return Row("Geometric mean", name, "µs", ours, theirs, "the fastest on each")

    rows = [mean("All", results.rows)]
    rows += [mean(group, members) for group, members in results.groups().items()]
    worst = sorted(results.rows, key=speed)[:WORST_ROWS]
    rows += [dataclasses.replace(row, group="The worst") for row in worst]
    return dataclasses.replace(results, rows=rows)


def save(results: Results, path: Path) -> None:
    """The summary, for `./dev bench report`, with every row among the details of its first."""
    brief = summary(results)
    brief.rows[0].details["graphs"] = [dataclasses.asdict(row) for row in results.rows]
    brief.save(path)


def run(bench: Bench, cases: list[tuple[str, Case]], results: Results) -> int:
    """Gives the number of graphs that failed. Nothing compiles while a graph is timed."""
    failures = 0
    threads = len(os.sched_getaffinity(0))
    for first in range(0, len(cases), threads):
        with concurrent.futures.ThreadPoolExecutor(threads) as pool:
            jobs = [
                (group, case, pool.submit(bench.prepare, case))
                for group, case in cases[first : first + threads]
            ]
        for group, case, job in jobs:
            try:
                results.rows.append(bench.measure(group, job.result()))
                print(results.rows[-1], flush=True)
            except (andon.Error, WrongResultError) as error:
                print(f"{case.name}: FAILED: {error}", flush=True)
                failures += 1
        torch.cuda.empty_cache()  # Each CUDA graph has had memory of its own.
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description="Times ordinary graphs beside NumPy and PyTorch.")
    parser.add_argument(
        "--only", default="", metavar="REGEX", help="rows whose 'group: name' match"
    )
    add_output_options(parser)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=0.03, help="of calls for each figure")
    parser.add_argument("--batch", type=int, help="multiplies the first axis of most inputs")
    arguments = parser.parse_args()
    bench = Bench(arguments.device, arguments.seconds)
    if arguments.publish and (arguments.only or arguments.batch):
        parser.error("--publish needs a whole run at the usual sizes")
    if bench.kind == "gpu" and bench.peer_device != "cuda" and not arguments.batch:
        parser.error("the peer is PyTorch on CUDA; without it, --batch 1 checks the results")
    batch = arguments.batch or (GPU_BATCH if bench.kind == "gpu" else 1)
    cases = [
        (group, case)
        for group, members in Catalogue(batch).groups().items()
        for case in members
        if re.search(arguments.only, f"{group}: {case.name}")
    ]
    if not cases:
        parser.error(f"no row matches {arguments.only!r}")

    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    keep_freed_memory()
    print(machine := bench.describe_machine())
    option = "" if bench.kind == "cpu" else " --device vulkan"
    results = Results(f"ordinary_{bench.kind}", machine, f"./dev bench ordinary{option} --publish")
    failures = run(bench, cases, results)
    if not results.rows:
        return 1
    print("", *summary(results).rows, sep="\n")
    if arguments.json:
        save(results, arguments.json)
    if arguments.publish and not failures:
        publish(summary(results))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
