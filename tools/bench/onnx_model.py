"""Times Xenova/all-MiniLM-L6-v2's ONNX file on the CPU, in Andon and in ONNX Runtime.

Each runtime has processes of its own, which take turns, so that neither's idle threads or memory
count against the other. Andon has guards on, and starts with an empty kernel cache. A time is the
median of the rounds' medians, and a peak is the highest of any round.
"""

import argparse
import json
import os
import platform
import pydoc_data.topics
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from report import Results, Row, add_output_options, write_outputs

MODEL = "Xenova/all-MiniLM-L6-v2"
SHAPES = [(1, 128), (8, 128)]
RUNTIMES = ("andon", "onnxruntime")
SPEED_GOAL, MEMORY_GOAL, TOLERANCE = 1.1, 1.5, 1e-4
QUANTIZED_SPEED_GOAL, LEAST_COSINE = 1.0, 0.995  # ONNX Runtime agrees with itself to 0.998 here.


def prepare(runtime: str, path: str, threads: int) -> Callable[[dict[str, Any]], Any]:
    if runtime == "andon":
        import andon.onnx

        executable = andon.compile(andon.onnx.load(path), device="cpu", threads=threads)
        return lambda inputs: executable(inputs)["last_hidden_state"]
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]


def proc_field(path: str, name: str) -> str:
    lines = Path(path).read_text().splitlines()
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), "")


def measure(runtime: str, path: str, threads: int, seconds: float, folder: Path) -> None:
    """Prints one round's figures, and leaves its results in `folder`."""
    run = prepare(runtime, path, threads)
    # On one thread the CPU's time is the call's, and leaves out what other processes take.
    clock = time.thread_time if threads == 1 else time.perf_counter
    medians = []
    for number, shape in enumerate(SHAPES):
        ids = np.resize(np.load(folder / "tokens.npy"), shape)
        mask, types = np.ones_like(ids), np.zeros_like(ids)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
        np.save(folder / f"{runtime}{number}.npy", run(inputs))
        times: list[float] = []
        while len(times) < 5 or sum(times) < seconds:
            start = clock()
            run(inputs)
            times.append(clock() - start)
        medians.append(statistics.median(times) * 1e3)
    # getrusage would start from the parent's peak.
    peak = int(proc_field("/proc/self/status", "VmHWM").split()[0]) / 1024
    print(json.dumps({"ms": medians, "peak": peak}))


def agree(got: Any, expected: Any, quantized: bool) -> bool:
    # A last digit can tip an activation over to the next code, so embeddings are compared.
    if quantized:
        got, expected = got.mean(1), expected.mean(1)
        norms = np.linalg.norm(got, axis=1) * np.linalg.norm(expected, axis=1)
        return bool(np.mean((got * expected).sum(1) / norms) >= LEAST_COSINE)
    return bool(np.abs(got - expected).max() <= TOLERANCE * max(1, np.abs(expected).max()))


def tokens_of_text() -> list[int]:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_truncation()
    return tokenizer.encode(pydoc_data.topics.topics["assignment"]).ids


def compare(path: str, threads: int, arguments: argparse.Namespace) -> list[Row]:
    rounds: dict[str, list[Any]] = {runtime: [] for runtime in RUNTIMES}
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/tokens.npy", tokens_of_text())
        for runtime in RUNTIMES * arguments.rounds:
            command = [sys.executable, __file__, "--child", runtime, path, folder]
            command += ["--threads", str(threads), "--seconds", str(arguments.seconds)]
            environment = {**os.environ, "ANDON_CACHE_DIR": f"{folder}/cache"}
            rounds[runtime].append(json.loads(subprocess.check_output(command, env=environment)))
        for number in range(len(SHAPES)):
            got, expected = (np.load(f"{folder}/{runtime}{number}.npy") for runtime in RUNTIMES)
            if not agree(got, expected, arguments.quantized):
                raise SystemExit(f"the results differ at {SHAPES[number]}")

    on = f"{threads} thread{'s' * (threads > 1)}"
    speed_goal = QUANTIZED_SPEED_GOAL if arguments.quantized else SPEED_GOAL
    rows = []
    for number, (batch, length) in enumerate(SHAPES):
        ours, theirs = (statistics.median(r["ms"][number] for r in rounds[n]) for n in RUNTIMES)
        name, goal = f"{batch}x{length} tokens, {on}", theirs / speed_goal
        rows.append(Row("One call", name, "ms", ours, theirs, "ONNX Runtime", goal=goal))
    ours, theirs = (max(r["peak"] for r in rounds[runtime]) for runtime in RUNTIMES)
    name, goal = f"both sizes, {on}", theirs * MEMORY_GOAL
    return [*rows, Row("Peak memory", name, "MiB", ours, theirs, "ONNX Runtime", goal=goal)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, cores}))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each size in each round")
    parser.add_argument("--quantized", action="store_true", help="time the int8 file instead")
    add_output_options(parser)
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        runtime, path, folder = arguments.child
        measure(runtime, path, arguments.threads[0], arguments.seconds, Path(folder))
        return

    from huggingface_hub import hf_hub_download

    suffix, option = ("_quantized", " --quantized") if arguments.quantized else ("", "")
    path = hf_hub_download(MODEL, f"onnx/model{suffix}.onnx")
    processor = proc_field("/proc/cpuinfo", "model name") or platform.machine()
    machine = (
        f"`{MODEL}` on {processor}, {cores} cores, beside ONNX Runtime {version('onnxruntime')}."
    )
    results = Results(f"onnx{suffix}", machine, f"./dev bench onnx_model{option} --publish")
    for threads in arguments.threads:
        results.rows += compare(path, threads, arguments)
    print(machine, *results.rows, sep="\n")
    write_outputs(results, arguments)


if __name__ == "__main__":
    main()
