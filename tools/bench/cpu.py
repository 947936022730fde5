"""Times Andon on the CPU beside oneDNN, ONNX Runtime and PyTorch, and beside the core's ceilings.

    ./dev bench cpu [--only REGEX] [--publish]

Guards are on and results are checked. Each figure is the best call, from turns that the contestants
take in rotation. Everything is f32 on one thread unless its row says otherwise.
"""

import argparse
import functools
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import cpu_peers
import cpu_workloads as workloads
import onnxruntime
import torch
from cpu_peers import Call, native
from cpu_trial import Trial
from cpu_workloads import Workload
from report import Results, Row, add_output_options, write_outputs
from timing import race

import andon

MATMUL = "Matmul, m x n x k"
AVX2 = "Matmul held to AVX2"
PEAK_ROUNDS = 100_000

Measure = Callable[[str, str], Row]  # Of a group and a name.


class Benchmark:
    def __init__(self, seconds: float, seed: int) -> None:
        self.seconds = seconds
        self.seed = seed

    def catalogue(self) -> Iterator[tuple[str, str, Measure]]:
        def entry(
            group: str, work: Workload, how: Callable[..., Row], *rest: Any, **options: Any
        ) -> tuple[str, str, Measure]:
            return group, work.name, functools.partial(how, work, *rest, **options)

        square = workloads.matmul(1024, 1024, 1024)
        softmax = workloads.softmax("softmax", (4096, 1024), 1)
        attentions = [workloads.attention(12, 512, 64), workloads.attention(8, 2048, 64)]
        layer = workloads.encoder(1, 1, 128)
        for work in workloads.matmuls(self.seed):
            yield entry(MATMUL, work, self.beside_peak, 0.8, None)
        for work in (workloads.matmul(256, 256, 256), square):
            yield entry(AVX2, work, self.held_to_avx2)
        yield entry("bf16 matmul", square, self.in_bf16)
        for work in attentions:
            yield entry("Attention in primitives", work, self.beside_peak, None, 0.65)
        for work in workloads.row_programs():
            yield entry("Row programs", work, self.beside_memory, 1.2, 0.85)
        for op in ("sum", "max"):
            for axes in ((1,), (0,), (0, 1)):
                yield entry(
                    "Reductions", workloads.reduction(op, axes), self.beside_memory, None, 0.85
                )
        for shape in ((2048, 2048), (2047, 2049), (64, 256, 256)):
            yield entry("Transposes", workloads.transpose(*shape), self.beside_memory, None, 0.45)
        for batch, tokens in ((1, 16), (1, 128), (8, 128)):
            yield entry("Encoder", workloads.encoder(6, batch, tokens), self.beside_onnx_runtime)
        large = [square, workloads.matmul(2048, 2048, 2048), softmax, attentions[1]]
        for work in (*large, workloads.encoder(6, 8, 128)):
            yield entry(
                "Two threads", work, self.beside_itself, "one thread", 1 / 1.8, {"threads": 2}, {}
            )
        for work, size in (
            (workloads.matmul(1000, 768, 1024), 1000),
            (softmax, 1024),
            (attentions[0], 512),
            (layer, 128),
        ):
            yield entry(
                "Guards on", work, self.beside_itself, "guards off", 1.03, {}, {"guard": "off"}
            )
            yield entry(
                "A named size",
                work,
                self.beside_itself,
                "constant sizes",
                1.15,
                {"named": size},
                {},
            )
        yield "Latency", "a call of a tiny graph from C++", self.tiny_call
        yield "Latency", "compiling an encoder layer, cold", functools.partial(self.cold_compile, 1)
        yield "Latency", "the same on two threads", functools.partial(self.cold_compile, 2)
        yield "Latency", "a warm start of 12 layers, weights aside", self.warm_start
        yield "Latency", "planning 500 nodes for a new length", self.replan
        yield "Planning", "400 encoder layers, 57,000 nodes", self.deep_plan

    def _contest(self, trial: Trial, ceilings: list[Call]) -> tuple[dict[str, float], str, float]:
        """Gives all the times, the fastest peer, and the best time of the ceilings."""
        peers = trial.peers()
        limits = {f"ceiling {i}": call for i, call in enumerate(ceilings)}
        times = race({"Andon": trial.ours(), **peers, **limits}, self.seconds)
        fastest = min(peers, key=times.__getitem__)
        return times, fastest, min((times[name] for name in limits), default=0)

    def beside_peak(
        self, work: Workload, of_peer: float | None, of_peak: float | None, group: str, name: str
    ) -> Row:
        spin = functools.partial(native().multiply_adds, PEAK_ROUNDS)
        times, fastest, ceiling = self._contest(Trial(work), [spin])
        rates = {who: work.flops / times[who] / 1e9 for who in times if "ceiling" not in who}
        peak = spin() / ceiling / 1e9
        goal = of_peer * rates[fastest] if of_peer else (of_peak or 0) * peak
        return Row(
            group, name, "GFLOP/s", rates["Andon"], rates[fastest], fastest, peak, goal, rates
        )

    def beside_memory(
        self, work: Workload, of_peer: float | None, of_ceiling: float, group: str, name: str
    ) -> Row:
        """The ceiling is a copy of the input; for a reduction, a read. Either goal will do."""
        trial = Trial(work)
        source = trial.inputs[0]
        reduces = trial.out.size < source.size
        ceilings = [cpu_peers.read(source)] if reduces else cpu_peers.copies(source, trial.out)
        times, fastest, ceiling = self._contest(trial, ceilings)
        rates = {who: trial.bytes / seconds / 1e9 for who, seconds in times.items()}
        limit = trial.bytes / ceiling / 1e9
        goal = min(of_ceiling * limit, of_peer * rates[fastest]) if of_peer else of_ceiling * limit
        return Row(group, name, "GB/s", rates["Andon"], rates[fastest], fastest, limit, goal, rates)

    def beside_onnx_runtime(self, work: Workload, group: str, name: str) -> Row:
        trial = Trial(work)
        times = race({"Andon": trial.ours(), **trial.peers()}, 4 * self.seconds)
        times = {who: 1e3 * seconds for who, seconds in times.items()}
        peer = min(times["ONNX Runtime"], times["ONNX Runtime+"])
        return Row(group, name, "ms", times["Andon"], peer, "ONNX Runtime", None, peer / 1.1, times)

    def beside_itself(
        self,
        work: Workload,
        label: str,
        goal: float,
        ours: dict[str, Any],
        rival: dict[str, Any],
        group: str,
        name: str,
    ) -> Row:
        """The goal is a multiple of the rival's time."""
        trial = Trial(work)
        times = race({"ours": trial.ours(**ours), "rival": trial.ours(**rival)}, 4 * self.seconds)
        peer = 1e3 * times["rival"]
        return Row(group, name, "ms", 1e3 * times["ours"], peer, label, goal=goal * peer)

    def in_bf16(self, work: Workload, group: str, name: str) -> Row:
        """Only a processor with a bf16 dot product has a goal."""
        trial = Trial(work)
        times = race({"bf16": trial.ours_in_bf16(), "f32": trial.ours()}, 2 * self.seconds)
        ours, in_f32 = (work.flops / times[kind] / 1e9 for kind in ("bf16", "f32"))
        if re.search(r"\b(avx512_)?bf16\b", Path("/proc/cpuinfo").read_text(encoding="utf-8")):
            return Row(group, name, "GFLOP/s", ours, in_f32, "Andon's f32", goal=1.5 * in_f32)
        return Row(
            group,
            f"{name}; this core has no bf16 dot product",
            "GFLOP/s",
            ours,
            in_f32,
            "Andon's f32",
        )

    def held_to_avx2(self, work: Workload, group: str, name: str) -> Row:
        """oneDNN reads its limit once, so this takes a process of its own."""
        if os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2":
            trial = Trial(work)
            calls = {"Andon": trial.ours(target="x86-64-v3"), "oneDNN": trial.onednn()}
            ours, peer = (work.flops / t / 1e9 for t in race(calls, 2 * self.seconds).values())
            return Row(group, name, "GFLOP/s", ours, peer, "oneDNN", goal=0.8 * peer)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "row.json"
            only = re.escape(f"{group}: {name}")
            command = [
                sys.executable,
                __file__,
                "--only",
                only,
                "--json",
                str(path),
                "--seconds",
                str(self.seconds),
            ]
            environment = {**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2"}
            subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
            return Results.load(path).rows[0]

    def tiny_call(self, group: str, name: str) -> Row:
        seconds = native().tiny_call_seconds()
        if seconds < 0:
            raise SystemExit(f"{name}: wrong result")
        return Row(group, name, "µs", 1e6 * seconds, goal=1)

    def cold_compile(self, threads: int, group: str, name: str) -> Row:
        """With the first call, which packs the weights. Code is freed with its executable."""
        trial = Trial(workloads.encoder(1, 1, 128))
        with mock.patch.dict(os.environ, ANDON_CACHE_DIR="off"):
            seconds, compiled = _first_call(trial, trial.graph(), trial.inputs, threads)
        if compiled == 0:
            raise SystemExit(f"{name}: nothing was compiled")
        return Row(group, name, "ms", 1e3 * seconds, goal=400, details={"kernels": compiled})

    def warm_start(self, group: str, name: str) -> Row:
        """The weights are inputs, so none is packed, and the time of a later call is taken off."""
        trial = Trial(workloads.encoder(12, 1, 16))
        graph, inputs = trial.graph(weights_as_inputs=True), trial.inputs + trial.weights
        with (
            tempfile.TemporaryDirectory() as folder,
            mock.patch.dict(os.environ, ANDON_CACHE_DIR=folder),
        ):
            run = functools.partial(andon.compile(graph, device="cpu", threads=1).run, inputs)
            call = race({"call": run}, self.seconds)["call"]
            del run
            seconds, compiled = _first_call(trial, graph, inputs, 1)
        if compiled > 0:
            raise SystemExit(f"{name}: {compiled} kernels were compiled")
        return Row(group, name, "ms", 1e3 * (seconds - call), goal=100)

    def replan(self, group: str, name: str) -> Row:
        """The median of what the first call at a length takes beyond the second."""
        trial = Trial(workloads.encoder(4, 1, 100, width=16, heads=2))
        executable = andon.compile(trial.graph(named=100), device="cpu", threads=1)
        trial.check("Andon", executable.run(trial.inputs)[0])
        extra = []
        for length in range(40, 100):
            call = functools.partial(executable.run, [trial.inputs[0][:, :length]])
            extra.append(_seconds(call) - _seconds(call))
        return Row(group, name, "ms", 1e3 * statistics.median(extra), goal=2)

    def deep_plan(self, group: str, name: str) -> Row:
        """Beside ten plans of a tenth the size, which fit the caches. Quadratic is 0.1x."""

        def planner(layers: int) -> Call:
            trial = Trial(workloads.encoder(layers, 1, 100, width=16, heads=2))
            return functools.partial(trial.graph(weights_as_inputs=True).plan, device="cpu")

        times = race({"whole": planner(400), "tenth": planner(40)}, self.seconds)
        return Row(group, name, "s", times["whole"], 10 * times["tenth"], "ten plans of 40 layers")


def _seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _first_call(
    trial: Trial, graph: andon.Graph, inputs: list[Any], threads: int
) -> tuple[float, int]:
    """The best time from the graph to its first result, and the kernels compiled each time."""
    before = andon.statistics().kernels_compiled
    repeats = 5

    def start() -> None:
        andon.compile(graph, device="cpu", threads=threads).run(inputs, [trial.out])

    seconds = min(_seconds(start) for _ in range(repeats))
    trial.check("Andon", trial.out)
    return seconds, (andon.statistics().kernels_compiled - before) // repeats


def summaries(rows: list[Row]) -> Iterator[Row]:
    """The mean over the matmuls."""
    matmuls = [row for row in rows if row.group == MATMUL]
    if len(matmuls) > 1:
        ours = statistics.geometric_mean(row.andon for row in matmuls)
        peer = statistics.geometric_mean(row.peer or 0 for row in matmuls)
        name = f"matmul, geometric mean of {len(matmuls)}"
        yield Row("Summary", name, "GFLOP/s", ours, peer, "the fastest on each", goal=0.97 * peer)


def machine() -> str:
    device = andon.devices()[0]
    onednn = ".".join(map(str, native().onednn_version()[:3]))
    return (
        f"{device.name}, {len(os.sched_getaffinity(0))} cores, {device.driver}; oneDNN {onednn}, "
        f"ONNX Runtime {onnxruntime.__version__}, PyTorch {torch.__version__}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", metavar="REGEX", help='the rows whose "group: name" it matches')
    parser.add_argument("--seconds", type=float, default=0.35, help="for each contestant of a row")
    parser.add_argument("--seed", type=int, default=1, help="of the random shapes")
    add_output_options(parser)
    arguments = parser.parse_args()
    if arguments.publish and arguments.only:
        parser.error("--publish needs every row, so it can't go with --only")
    torch.set_num_threads(1)  # Through OpenMP, this holds oneDNN to one thread too.
    torch.set_grad_enabled(False)

    rows: list[Row] = []
    for group, name, measure in Benchmark(arguments.seconds, arguments.seed).catalogue():
        if not re.search(arguments.only or "", f"{group}: {name}", re.IGNORECASE):
            continue
        if not rows or rows[-1].group != group:
            print(f"# {group}")
        rows.append(row := measure(group, name))
        share = f"  {row.andon / row.ceiling:.0%} of {row.ceiling:.3g}" if row.ceiling else ""
        print(f"{row}{share}", flush=True)
    if not rows:
        parser.error(f"no row matches {arguments.only!r}")
    summary = list(summaries(rows))
    if summary:
        print("# Summary", *summary, sep="\n")
    results = Results("cpu", machine(), "./dev bench cpu --publish", summary + rows)
    write_outputs(results, arguments)


if __name__ == "__main__":
    main()
