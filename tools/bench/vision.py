"""Times convolutional networks and single convolutions beside their peers.

    ./dev bench vision [onnx] [cpu] [gpu] [gpu_networks] [--threads 1 2] [--kernels]

`onnx` runs three networks on the CPU beside ONNX Runtime. `cpu` and `gpu` run ten random
convolutions beside PyTorch, which calls oneDNN and cuDNN; each side has the image with its channels
last. `gpu_networks` runs ResNet-50 under torch.compile in f16, from host tensors to host tensors,
beside PyTorch on CUDA. Guards are on, and every result is checked against the peer's.
"""

import argparse
import copy
import io
import os
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from report import Results, Row, add_output_options, write_outputs
from vision_models import NETWORKS, SIDE, Convolution, network, random_convolutions

import andon

ROUNDS = 3
# Idle threads spin for a while after their last work, and would slow whoever runs next.
SETTLING_SECONDS = 0.03


def milliseconds(
    calls: Mapping[str, Callable[[], Any]], seconds: float, threads: int = 0
) -> dict[str, float]:
    """The calls take turns. Each figure is the median of its best turn."""
    # On one thread the CPU's time is the call's, and leaves out what other processes take.
    clock = time.thread_time if threads == 1 else time.perf_counter
    medians: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            time.sleep(SETTLING_SECONDS)
            times: list[float] = []
            while len(times) < 3 or sum(times) < seconds:
                start = clock()
                call()
                times.append(clock() - start)
            medians[name].append(statistics.median(times) * 1e3)
    return {name: min(each) for name, each in medians.items()}


def check(name: str, result: Any, expected: Any, tolerance: float) -> None:
    result, expected = (np.asarray(each, np.float32) for each in (result, expected))
    error = np.abs(result - expected).max() / max(1, np.abs(expected).max())
    if not error <= tolerance:
        raise SystemExit(f"{name}: the results differ by {error:.2g}")


def threads_text(threads: int) -> str:
    return f"{threads} thread{'s' * (threads > 1)}"


def onnx_rows(arguments: argparse.Namespace) -> Iterator[Row]:
    import onnx
    import onnxruntime

    for name in arguments.networks:
        x, file = torch.randn(1, 3, SIDE, SIDE), io.BytesIO()
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(network(name), (x,), file, input_names=["x"], dynamo=False)
        graph, inputs = andon.onnx.load(onnx.load_from_string(file.getvalue())), {"x": x.numpy()}
        for threads in arguments.threads:
            ours = andon.compile(graph, device="cpu", threads=threads)
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            # Its threads still spin within a call, but not on into Andon's turn.
            options.add_session_config_entry("session.force_spinning_stop", "1")
            peer = onnxruntime.InferenceSession(file.getvalue(), options, ["CPUExecutionProvider"])
            calls: dict[str, Callable[[], Any]] = {
                "andon": partial(ours, inputs),
                "peer": partial(peer.run, None, inputs),
            }
            check(name, calls["andon"]()[graph.outputs[0].name], calls["peer"]()[0], 1e-4)
            times = milliseconds(calls, arguments.seconds, threads)
            if arguments.kernels:
                print(ours.profile(inputs, ceiling=False))
            label, goal = f"{name}, {threads_text(threads)}", times["peer"]
            yield Row(
                "From ONNX, batch 1",
                label,
                "ms",
                times["andon"],
                times["peer"],
                "ONNX Runtime",
                goal=goal,
            )


def channels_last_graph(case: Convolution, dtype: andon.DType, w: torch.Tensor) -> andon.Graph:
    graph = andon.Graph()
    x = graph.input("x", dtype, [case.batch, case.side, case.side, case.channels])
    filters = graph.weight("w", andon.Tensor(w).astype(dtype))
    y = andon.conv(andon.transpose(x, [0, 3, 1, 2]), filters, **case.attributes)
    graph.output("y", andon.transpose(y, [0, 2, 3, 1]))
    return graph


def channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def cpu_rows(arguments: argparse.Namespace) -> Iterator[Row]:
    for threads in arguments.threads:
        torch.set_num_threads(threads)
        for case in random_convolutions(arguments.seed, batch=4):
            x, w = case.operands()
            ours = andon.compile(
                channels_last_graph(case, andon.f32, w), device="cpu", threads=threads
            )
            x, w = channels_last(x), channels_last(w)
            calls = {
                "andon": partial(ours.run, [x.permute(0, 2, 3, 1).numpy()]),
                "peer": partial(F.conv2d, x, w, **case.attributes),
            }
            check(str(case), calls["andon"]()[0], calls["peer"]().permute(0, 2, 3, 1), 1e-4)
            times = milliseconds(calls, arguments.seconds / 5, threads)
            group, goal = f"Convolutions, {threads_text(threads)}", times["peer"] / 0.7
            yield Row(group, str(case), "ms", times["andon"], times["peer"], "oneDNN", goal=goal)


def cuda_milliseconds(call: Callable[[], Any], repeats: int = 20) -> float:
    """The device's own time, with no launch between the calls."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(repeats):
            call()

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    return milliseconds({"peer": replay}, 0.01)["peer"] / repeats


def gpu_rows(arguments: argparse.Namespace) -> Iterator[Row]:
    for case in random_convolutions(arguments.seed, batch=32):
        x, w = case.operands()
        ours = andon.compile(channels_last_graph(case, andon.f16, w), device="vulkan")
        inputs = {"x": x.permute(0, 2, 3, 1).half().contiguous().numpy()}
        x, w = (channels_last(each.half().cuda()) for each in (x, w))
        peer = partial(F.conv2d, x, w, **case.attributes)
        check(str(case), ours(inputs)["y"], peer().permute(0, 2, 3, 1).cpu(), 4e-3)
        profile = ours.profile(inputs, min_seconds=0.05, ceiling=False)
        if arguments.kernels:
            print(profile)
        times = (
            sum(kernel["seconds"] for kernel in profile["kernels"]) * 1e3,
            cuda_milliseconds(peer),
        )
        yield Row("Convolutions in f16", str(case), "ms", *times, "cuDNN", goal=times[1] / 0.4)


def from_host(model: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    return model(x.cuda()).cpu()


def gpu_network_rows(arguments: argparse.Namespace) -> Iterator[Row]:
    model = network("ResNet-50").half()
    on_cuda = copy.deepcopy(model).cuda()
    peers: dict[str, Any] = {"eager": on_cuda}
    if arguments.inductor:
        peers["Inductor with CUDA graphs"] = torch.compile(
            copy.deepcopy(on_cuda), mode="reduce-overhead", dynamic=False
        )
    options: dict[str, Any] = {"device": "vulkan", "freeze": True, "fallback": False}
    ours = torch.compile(model, backend="andon", dynamic=False, options=options)
    for batch in arguments.batches:
        x = torch.randn(batch, 3, SIDE, SIDE).half()
        check(f"batch {batch}", ours(x), from_host(on_cuda, x), 2e-2)
        calls = {name: partial(from_host, peer, x) for name, peer in peers.items()}
        times = milliseconds({"andon": partial(ours, x), **calls}, arguments.seconds)
        for name in peers:
            label = f"batch {batch}, beside {name}"
            yield Row("ResNet-50 in f16", label, "ms", times["andon"], times[name], name)


PARTS = {"onnx": onnx_rows, "cpu": cpu_rows, "gpu": gpu_rows, "gpu_networks": gpu_network_rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("parts", nargs="*", default=["onnx", "cpu"], metavar="|".join(PARTS))
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, cores}))
    parser.add_argument("--networks", nargs="+", default=list(NETWORKS), choices=NETWORKS)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--seconds", type=float, default=0.5, help="for each turn")
    parser.add_argument("--seed", type=int, default=0, help="of the random convolutions")
    parser.add_argument("--kernels", action="store_true", help="also print each kernel's time")
    parser.add_argument("--inductor", action="store_true", help="one more peer, slow to compile")
    add_output_options(parser)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    names = " and ".join(d.name for d in andon.devices() if d.id == "cpu" or d.hardware_gpu)
    machine = f"{names}, beside PyTorch {version('torch')}."
    section = "vision" if {"onnx", "cpu"} & set(arguments.parts) else "vision_gpu"
    flags = [*arguments.parts, *["--inductor"] * arguments.inductor]
    results = Results(section, machine, f"./dev bench vision {' '.join(flags)}")
    print(machine)
    for part in arguments.parts:
        for row in PARTS[part](arguments):
            print(row, flush=True)
            results.rows.append(row)
    write_outputs(results, arguments)


if __name__ == "__main__":
    main()
