"""Times MiniLM under torch.compile beside eager PyTorch and Inductor, and a call from Python.

    ./dev bench torch_model [--json FILE] [--publish]

Both compilers freeze the weights, guards are on, and every result is checked against eager's. A
first call is timed in a process of its own: cold with empty caches, warm with those that the cold
one left.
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
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from report import Results, Row, add_output_options, write_outputs

import andon

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LENGTH = 128
BATCHES = (1, 8)
OPTIONS: dict[str, dict[str, Any]] = {"andon": {"freeze": True}, "inductor": {"freezing": True}}
GOALS = {"eager": 1.5, "inductor": 1.1}
CALL_GOAL_MICROSECONDS = 10
ROUNDS = 5
SECONDS_A_TURN = 0.4
# OpenMP's threads spin for 0.2 s after their last work, and would slow whoever runs next.
SETTLING_SECONDS = 0.25


def load_model() -> Any:
    transformers.logging.disable_progress_bar()
    return transformers.AutoModel.from_pretrained(MODEL).eval()


def make_batch(rows: int) -> dict[str, Any]:
    """Each row but the first ends in padding."""
    ids = torch.randint(1000, 30000, (rows, LENGTH), generator=torch.Generator().manual_seed(0))
    mask = torch.arange(LENGTH) < LENGTH - 8 * torch.arange(rows)[:, None]
    return {"input_ids": ids * mask, "attention_mask": mask.long()}


def compiled(model: Any, backend: str) -> Any:
    return torch.compile(model, backend=backend, dynamic=False, options=OPTIONS[backend])


def first_call(backend: str) -> float:
    model, batch = load_model(), make_batch(BATCHES[0])
    start = time.perf_counter()
    compiled(model, backend)(**batch)
    return time.perf_counter() - start


def first_call_rows() -> list[Row]:
    def in_new_process(backend: str) -> float:
        command = [sys.executable, __file__, "--first-call", backend]
        return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()[-1])

    rows = []
    for caches in ("cold", "warm"):
        ours, theirs = in_new_process("andon"), in_new_process("inductor")
        name = f"{BATCHES[0]}x{LENGTH}, {caches}"
        rows.append(Row("MiniLM's first call", name, "s", ours, theirs, "Inductor", goal=theirs))
    return rows


def median_seconds(calls: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """The rivals take turns, so that a slow spell of the machine falls on all of them."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            time.sleep(SETTLING_SECONDS)
            call()
            end = time.perf_counter() + SECONDS_A_TURN
            while time.perf_counter() < end:
                samples[name].append(timeit.timeit(call, number=1))
    return {name: statistics.median(times) for name, times in samples.items()}


def model_rows() -> list[Row]:
    model = load_model()
    runners = {"eager": model, **{backend: compiled(model, backend) for backend in OPTIONS}}
    rows = []
    for size in BATCHES:
        calls: dict[str, Callable[[], Any]] = {
            name: functools.partial(run, **make_batch(size)) for name, run in runners.items()
        }
        expected = calls["eager"]()[0]
        for call in calls.values():
            tolerance = 1e-4 * max(1, expected.abs().max().item())
            torch.testing.assert_close(call()[0], expected, rtol=0, atol=tolerance)
        taken = {name: seconds * 1e3 for name, seconds in median_seconds(calls).items()}
        peer = min(GOALS, key=taken.__getitem__)
        label = peer if peer == "eager" else peer.title()
        figures = taken["andon"], taken[peer]
        goal = taken[peer] / GOALS[peer]
        rows.append(Row("Frozen MiniLM", f"{size}x{LENGTH}", "ms", *figures, label, goal=goal))
    return rows


def call_rows() -> list[Row]:
    """Each figure is a whole call that adds 1 to four numbers, its new result included."""
    function = andon.jit(lambda x: x + 1, device="cpu")
    rows = []
    for library, x in (("NumPy", np.ones(4, np.float32)), ("PyTorch", torch.ones(4))):
        executable = andon.compile(function.graph(x), device="cpu")
        calls: dict[str, Callable[[], Any]] = {
            "by position": functools.partial(executable.run, [x]),
            "by name": functools.partial(executable, x=x),
            "@andon.jit": functools.partial(function, x),
        }
        for way, call in calls.items():
            taken = statistics.median(timeit.repeat(call, number=2000, repeat=9)) / 2000 * 1e6
            name = f"{library}, {way}"
            rows.append(Row("A call from Python", name, "µs", taken, goal=CALL_GOAL_MICROSECONDS))
    return rows


def machine() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{processor[1] if processor else 'An unknown processor'}, {torch.get_num_threads()} "
        f"threads; PyTorch {torch.__version__}, transformers {transformers.__version__}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_output_options(parser)
    parser.add_argument("--first-call", choices=OPTIONS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    if arguments.first_call:
        print(first_call(arguments.first_call))
        return

    results = Results("torch", machine(), "./dev bench torch_model --publish")
    with tempfile.TemporaryDirectory() as caches:
        os.environ["ANDON_CACHE_DIR"] = f"{caches}/andon"
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{caches}/inductor"
        for measure in (model_rows, first_call_rows, call_rows):
            rows = measure()
            print(rows[0].group, *rows, sep="\n  ", flush=True)
            results.rows += rows
    write_outputs(results, arguments)


if __name__ == "__main__":
    main()
