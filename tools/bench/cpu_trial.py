"""One workload with its data: its contestants, the check of their results, and their times."""

import functools
import math
from typing import Any, cast

import cpu_peers
import numpy as np
import torch
from cpu_peers import Array, Call
from cpu_workloads import Shape, Workload

import andon

TOLERANCE = 1e-4


def aligned(shape: Shape) -> Array:
    """On a cache line, as PyTorch's tensors are. NumPy asks for huge pages, which help all."""
    memory = np.zeros(math.prod(shape) + 16, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)


class Trial:
    """Every contestant reads the same inputs and writes the same output, and is checked once."""

    def __init__(self, work: Workload) -> None:
        self.work = work
        draw = np.random.default_rng(0)

        def filled(shape: Shape, scale: float) -> Array:
            array = aligned(shape)
            draw.standard_normal(dtype=np.float32, out=array)
            array *= scale
            return array

        self.inputs = [filled(shape, 1) for shape in work.inputs]
        self.weights = [filled(s, s[-1] ** -0.5 if len(s) > 1 else 1) for s in work.weights]
        self._tensors = [torch.from_numpy(array) for array in self.inputs + self.weights]
        self.out = aligned(cast(Shape, self.graph().outputs[0].shape))
        result = torch.empty(self.out.shape)
        self.expected = work.pytorch(*self._tensors, out=result).numpy()

    @property
    def bytes(self) -> int:
        return sum(array.nbytes for array in [*self.inputs, self.out])

    def graph(
        self, named: int = 0, dtype: Any = andon.f32, weights_as_inputs: bool = False
    ) -> andon.Graph:
        """Each size of an input that equals `named` gets a name."""
        graph = andon.Graph()
        values = [
            graph.input(f"x{i}", dtype, ["n" if size == named else size for size in array.shape])
            for i, array in enumerate(self.inputs)
        ]
        for i, array in enumerate(self.weights):
            name = f"w{i}"
            as_input = weights_as_inputs
            values.append(
                graph.input(name, dtype, array.shape) if as_input else graph.weight(name, array)
            )
        graph.output("y", self.work.graph(*values))
        return graph

    def check(self, who: str, result: Array, tolerance: float = TOLERANCE) -> None:
        error = np.abs(result - self.expected).max() / max(1, np.abs(self.expected).max())
        if not error <= tolerance:
            raise SystemExit(f"{self.work.name}: {who} differs from PyTorch by {error:.3g}")

    def _checked(self, who: str, call: Call) -> Call:
        self.out.fill(np.nan)
        call()
        self.check(who, self.out)
        return call

    def ours(self, named: int = 0, **options: Any) -> Call:
        executable = andon.compile(self.graph(named), **{"device": "cpu", "threads": 1, **options})
        inputs = [andon.Tensor(array) for array in self.inputs]
        call = functools.partial(executable.run, inputs, [andon.Tensor(self.out)])
        return self._checked("Andon", call)

    def ours_in_bf16(self) -> Call:
        executable = andon.compile(self.graph(dtype=andon.bf16), device="cpu", threads=1)
        inputs = [torch.from_numpy(array).bfloat16() for array in self.inputs]
        (out,) = executable.run(inputs)
        self.check("Andon", out.float().numpy(), 1e-2)
        return functools.partial(executable.run, inputs, [out])

    def onednn(self) -> Call:
        a, b = self.inputs
        call = cpu_peers.onednn_matmul(a, b, self.out, bool(self.work.b_by_rows))
        return self._checked("oneDNN", call)

    def peers(self) -> dict[str, Call]:
        """A second spelling for one peer has a `+` after its name."""
        out = torch.from_numpy(self.out)
        calls: dict[str, Call] = {
            "PyTorch": functools.partial(self.work.pytorch, *self._tensors, out=out)
        }
        for i, build in enumerate(self.work.onnx):
            call = cpu_peers.onnx_runtime(build, self.inputs, self.weights, self.out)
            calls["ONNX Runtime" + "+" * i] = self._checked("ONNX Runtime", call)
        if self.work.b_by_rows is not None:
            calls["oneDNN"] = self.onednn()
        return calls
