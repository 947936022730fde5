"""Times the default schedules beside the tuned ones, over 40 seeded shapes.

    ./dev bench tuning --device cpu|vulkan [--threads N] [--candidates FILE] [--publish]
    ./dev bench tuning --merge FILE... [--publish]

Each shape is tuned afresh, in an empty cache. Then both executables are timed in turns, on other
data than the tuner's, and their results are compared. `--candidates` saves every schedule's
choices, model cost and time, for fitting cost models; `--merge` joins such files from shards.
"""

import argparse
import concurrent.futures
import dataclasses
import json
import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from report import Results, Row, add_output_options, write_outputs
from tuning_shapes import Case, Shape, Shapes

import andon

Record = dict[str, Any]
ROUNDS = 7
MEAN_GOAL, WORST_GOAL = 0.9, 0.75
# Of max|difference| / max|expected|.
TOLERANCE = {andon.f32: 1e-4, andon.f16: 1e-2}
METHOD = (
    "A row is the geometric mean of its shapes' times, with the default schedules and with those "
    "that the tuner chose. Both are timed again in turns, after the tuning and on other data."
)


class Subject:
    """One case, with its data and its untuned executable."""

    def __init__(self, case: Case, options: dict[str, Any]) -> None:
        self.case = case
        self.options = options
        self.random = np.random.default_rng(0)
        self.graph = andon.Graph()
        values = [self.graph.input(f"x{i}", case.dtype, s) for i, s in enumerate(case.inputs)]
        if case.indices:
            values.append(self.graph.input("indices", andon.i64, case.indices[0]))
        self.weights: dict[str, Any] = {}
        for i, shape in enumerate(case.weights):
            weight: Any = self.values(shape, float(np.prod(shape[1:])) ** -0.5)
            if i == 0 and case.quantization:
                weight = andon.quantize(weight, case.quantization)
            self.weights[f"w{i}"] = weight
            values.append(self.graph.weight(f"w{i}", case.dtype, shape))
        self.graph.output("y", case.graph(*values))
        self.default = andon.compile(self.graph, self.weights, **options)

    def values(self, shape: Shape, scale: float = 1) -> Any:
        values = self.random.standard_normal(shape, dtype=np.float32) * np.float32(scale)
        return values.astype(np.float16) if self.case.dtype == andon.f16 else values

    def inputs(self) -> dict[str, andon.Tensor]:
        arrays = {f"x{i}": self.values(shape) for i, shape in enumerate(self.case.inputs)}
        if self.case.indices:
            shape, length = self.case.indices
            arrays["indices"] = self.random.integers(length, size=shape)
        return {name: andon.Tensor(x).to(self.default.device) for name, x in arrays.items()}

    def measure(self, tune_seconds: float, seconds: float) -> Record:
        start = time.perf_counter()
        tuned = andon.compile(
            self.graph, self.weights, tune=True, tune_seconds=tune_seconds, **self.options
        )
        tuning_seconds = time.perf_counter() - start
        inputs = self.inputs()
        both = (self.default, tuned)
        expected, got = (np.from_dlpack(each(inputs)["y"].to("cpu")) for each in both)
        if got.tobytes() != expected.tobytes():
            difference = np.abs(got.astype(np.float32) - expected).max() / np.abs(expected).max()
            if not difference <= TOLERANCE[self.case.dtype]:
                raise SystemExit(f"{self.case.name}: the results differ by {difference:.3g}")

        clock = "seconds" if tuned.device == "cpu" else "device_seconds"
        rounds = [
            [each.profile(inputs, min_seconds=seconds, kernels=False)[clock] for each in both]
            for _ in range(ROUNDS)
        ]
        default_seconds = statistics.median(first for first, _ in rounds)
        return {
            "family": self.case.family,
            "name": f"{self.case.name}, {self.case.dtype.name}",
            "default_seconds": default_seconds,
            # The machine's speed drifts, so each time counts only beside its neighbour.
            "tuned_seconds": default_seconds * statistics.median(b / a for a, b in rounds),
            "tuning_seconds": tuning_seconds,
            "kernels": tuned.plan(inputs)["kernels"],
        }


def row_of(name: str, records: list[Record], goal: float | None = None) -> Row:
    default, tuned = (
        statistics.geometric_mean(record[key] for record in records) * 1e6
        for key in ("default_seconds", "tuned_seconds")
    )
    return Row("Defaults", name, "µs", default, tuned, "tuned", goal=goal and tuned / goal)


def remarks(record: Record) -> str:
    """What the tuner did with each kernel."""
    parts = []
    for kernel in record["kernels"]:
        tuning = kernel["tuning"]
        if tuning is None:
            parts.append(f"{kernel['skeleton']} NOT TUNED")
            continue
        schedules = tuning["schedules"]
        parts.append(f"{kernel['skeleton']} #{tuning['winner']} of {len(schedules)}")
        parts += [f"REFUSED: {each['refusal']}" for each in schedules if each["refusal"]]
        if tuning["untried"]:
            parts.append(f"{tuning['untried']} UNTRIED")
    return f"{'; '.join(parts)}; {record['tuning_seconds']:.1f} s"


def summary(sweep: Record) -> Results:
    records = sweep["shapes"]
    results = Results(sweep["section"], f"{sweep['machine']} {METHOD}", sweep["command"])
    for family in dict.fromkeys(record["family"] for record in records):
        results.rows.append(row_of(family, [each for each in records if each["family"] == family]))
    worst = min(records, key=lambda record: record["tuned_seconds"] / record["default_seconds"])
    results.rows.append(row_of(f"all {len(records)} shapes", records, MEAN_GOAL))
    results.rows.append(row_of(f"the worst: {worst['name']}", [worst], WORST_GOAL))
    return results


def run_sweep(arguments: argparse.Namespace) -> Record:
    on_cpu = arguments.device == "cpu"
    options = {"device": arguments.device, "threads": arguments.threads}
    size = "tiny" if arguments.tiny else "cpu" if on_cpu else "gpu"
    shard, shards = arguments.shard
    numbered = [
        (number, case)
        for number, case in list(enumerate(Shapes(size, arguments.seed).all()))[shard::shards]
        if re.search(arguments.only, f"{case.family}: {case.name}")
    ]
    if not numbered:
        raise SystemExit("no shape matches --only and --shard")
    if arguments.tiny and not on_cpu:  # So that the f16 kernels of a GPU are rehearsed too.
        numbered = [
            (n, dataclasses.replace(c, dtype=andon.f16) if n % 2 else c) for n, c in numbered
        ]
    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        subjects = list(pool.map(lambda item: Subject(item[1], options), numbered))

    device = next(each for each in andon.devices() if each.id == subjects[0].default.device)
    threads = arguments.threads or len(os.sched_getaffinity(0))
    sweep: Record = {
        "section": "tuning-cpu" if on_cpu else "tuning-gpu",
        "machine": device.name + (f", {threads} thread{'s' * (threads > 1)}." if on_cpu else "."),
        "command": f"./dev bench tuning --device {arguments.device}"
        + (f" --threads {threads}" if on_cpu else ""),
        "size": size,
        "seed": arguments.seed,
        "shapes": [],
    }
    for number, _ in numbered:
        record = subjects.pop(0).measure(arguments.tune_seconds, arguments.seconds)
        sweep["shapes"].append({"number": number, **record})
        print(f"{number:2} {row_of(record['name'], [record])}  {remarks(record)}", flush=True)
        if arguments.candidates:  # After each shape, so that a run that is cut short leaves it.
            arguments.candidates.write_text(json.dumps(sweep), encoding="utf-8")
    return sweep


def merge(files: list[Path]) -> Record:
    sweeps = [json.loads(file.read_text(encoding="utf-8")) for file in files]
    if any({**each, "shapes": []} != {**sweeps[0], "shapes": []} for each in sweeps):
        raise SystemExit("the files differ in their device, threads, size or seed")
    shapes = {shape["number"]: shape for each in sweeps for shape in each["shapes"]}
    return {**sweeps[0], "shapes": [shapes[number] for number in sorted(shapes)]}


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError(f"expected I/N with I below N, found {text!r}")
    return int(match[1]), int(match[2])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--device", default="cpu")
    add("--threads", type=int, default=0, help="by default every core")
    add("--seed", type=int, default=1, help="of the shapes")
    add("--only", default="", metavar="REGEX", help="the shapes whose 'family: name' it matches")
    add("--shard", type=parse_shard, default=(0, 1), metavar="I/N", help="every Nth shape, from I")
    add("--tune-seconds", type=float, default=30, help="the tuner's budget for each shape")
    add("--seconds", type=float, default=0.015, help="of calls, in each round of the comparison")
    add("--candidates", type=Path, metavar="FILE", help="save every schedule that was tried")
    add("--merge", type=Path, nargs="+", metavar="FILE", help="read these, and time nothing")
    add("--tiny", action="store_true", help="check the benchmark itself, on any device")
    add_output_options(parser)
    arguments = parser.parse_args()

    if arguments.merge:
        sweep = merge(arguments.merge)
        if arguments.candidates:
            arguments.candidates.write_text(json.dumps(sweep), encoding="utf-8")
    else:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["ANDON_CACHE_DIR"] = cache
            sweep = run_sweep(arguments)
    results = summary(sweep)
    print("\n".join(["", *map(str, results.rows)]))
    is_whole = len(sweep["shapes"]) == len(Shapes("cpu", 1).all()) and sweep["size"] != "tiny"
    if arguments.publish and not is_whole:
        parser.error("--publish needs every shape, at full size")
    write_outputs(results, arguments)
    return 0


if __name__ == "__main__":
    sys.exit(main())
